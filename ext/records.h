/* What the probe thread hands over, and the step that puts its stamps on the oscillator. */
#ifndef HUYGENS_RECORDS_H
#define HUYGENS_RECORDS_H

#include <stddef.h>
#include <stdint.h>

#include "clocks.h"

#define PROBE_SIZE 32

enum record_kind {
    RECORD_SENT,    /* time_ns was read just before the send */
    RECORD_STAMPED, /* time_ns is the kernel's transmit stamp */
    RECORD_ARRIVED, /* time_ns is the kernel's receive stamp */
    RECORD_CLOCKS,  /* data starts with the system clock's reading at time_ns, and the bracket's width */
    RECORD_NIC_STAMPED,
    RECORD_NIC_ARRIVED, /* it comes straight after the same probe's RECORD_ARRIVED */
};

struct record {
    int64_t time_ns; /* CLOCK_MONOTONIC_RAW; 0 if unknown */
    int64_t kind;
    uint8_t data[PROBE_SIZE];
};

/* Turns the kernel's stamps from system time to oscillator time. Each round ends with a RECORD_CLOCKS
 * that is newer than its stamps. */
void records_to_raw(struct bracket_ring *ring, struct record *records, size_t count);

#endif
