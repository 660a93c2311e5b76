/* Reads the two clocks, and turns system-clock stamps into oscillator time. */
#ifndef HUYGENS_CLOCKS_H
#define HUYGENS_CLOCKS_H

#include <stdbool.h>
#include <stdint.h>

#define NS_PER_S INT64_C(1000000000)

/* One instant on CLOCK_MONOTONIC_RAW and CLOCK_REALTIME. */
struct bracket {
    int64_t raw_ns, system_ns;
    int64_t width_ns; /* between the raw readings on either side of the system reading */
};

/* At one bracket a probe round, this covers stamps that are over two seconds late. */
#define RING_LENGTH 128

/* A ring buffer of the latest brackets. Zero-initialise it. */
struct bracket_ring {
    struct bracket brackets[RING_LENGTH];
    bool steady[RING_LENGTH]; /* the system clock kept its rate since the bracket before */
    uint64_t count;
    double last_rate, steady_rate;
};

/* A time namespace shifts CLOCK_MONOTONIC_RAW. Once this has found by how much, readings are the host's. */
void clock_find_namespace(void);

int64_t clock_raw_ns(void);
struct bracket clock_bracket(void);

/* Programs started from now on cannot set a clock, even as root. */
void clock_withhold_setting(void);

void bracket_ring_add(struct bracket_ring *ring, struct bracket bracket);

/* The oscillator's reading at a system-clock stamp; 0 if a step or a change of rate hides it. */
int64_t bracket_ring_to_raw(const struct bracket_ring *ring, int64_t system_ns);

#endif
