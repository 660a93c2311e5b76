/* What the probe thread hands over, and its sorting by session and by stream. */
#ifndef HUYGENS_RECORDS_H
#define HUYGENS_RECORDS_H

#include <stdbool.h>

#include "probe.h"

enum record_kind {
    RECORD_SENT,    /* time_ns was read just before the send */
    RECORD_STAMPED, /* time_ns is the kernel's transmit stamp */
    RECORD_ARRIVED, /* time_ns is the kernel's receive stamp */
    RECORD_CLOCKS,  /* ends a round. data starts with the system clock at time_ns, and the bracket's width */
    RECORD_NIC_STAMPED,
    RECORD_NIC_ARRIVED, /* it comes straight after the same probe's RECORD_ARRIVED */
};

struct record {
    int64_t time_ns; /* CLOCK_MONOTONIC_RAW; 0 if unknown */
    int64_t kind;
    uint8_t data[PROBE_SIZE];
};

/* Both kinds of sorted record start with this. */
struct sort_key {
    int64_t group, order;
};

/* Its group is twice its session's number, and one more if it is a flow probe. */
struct arrival {
    struct sort_key key;
    int64_t sequence, software_ns, nic_ns;
    int64_t round; /* that collected it */
    uint8_t tag[TAG_SIZE];
};

/* Its group is its stream. */
struct departure {
    struct sort_key key;
    int64_t sequence, time_ns, kind;
};

/* Each needs room for `count` items, and returns how many there are. A group's stay in the order they came.
 * `rounds` is the number of the last round in the records. */
size_t sort_arrivals(const struct record *records, size_t count, int64_t rounds, struct arrival *arrivals);
size_t sort_departures(const struct record *records, size_t count, struct departure *departures);

#endif
