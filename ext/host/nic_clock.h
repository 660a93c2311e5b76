/* Relates a NIC's clock to the system clock. The NIC's may have any epoch, and others may steer it. */
#ifndef HUYGENS_NIC_CLOCK_H
#define HUYGENS_NIC_CLOCK_H

#include <stdbool.h>
#include <stdint.h>

#include "clocks.h"

/* The kernel's ways to read both clocks, best first. */
enum nic_method { NIC_PRECISE, NIC_EXTENDED, NIC_BASIC, NIC_METHODS };

struct nic_clock {
    unsigned interface;
    int fd; /* of /dev/ptpN */
    enum nic_method method;
    struct bracket_ring ring; /* converts NIC time to system time: raw_ns is the system clock, system_ns the NIC's */
};

/* The best method that the driver has, or -1 with errno set. */
int nic_clock_method(int fd);

/* Reads both clocks, and returns how long that took: the NIC's reading lies somewhere within it.
 * Negative if the NIC gave none. */
int64_t nic_clock_read(struct nic_clock *clock);

#endif
