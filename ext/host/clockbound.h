/* Writes the shared-memory segments that ClockBound's clients read. See docs/reference/formats.md. */
#ifndef HUYGENS_CLOCKBOUND_H
#define HUYGENS_CLOCKBOUND_H

#include <stddef.h>
#include <stdint.h>

struct clock_bound {
    int64_t as_of_ns, void_after_ns; /* on CLOCK_MONOTONIC_COARSE */
    int64_t bound_ns;
    uint32_t drift_ppb;
    int32_t status;
};

/* In bytes. The version is 1 or 2. */
size_t clockbound_size(int version);

/* The memory is aligned to 8 bytes. It may be new, or left half written by a writer that died. */
void clockbound_write(void *memory, int version, struct clock_bound bound);

#endif
