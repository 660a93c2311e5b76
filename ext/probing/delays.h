/* One-way delays of probes, and their statistics. Every function takes one value or more. */
#ifndef HUYGENS_DELAYS_H
#define HUYGENS_DELAYS_H

#include "numbers.h"
#include "probe.h"

struct delay_summary {
    struct probe quickest;
    int64_t least_ns, first_arrived_ns, last_arrived_ns;
};

/* In the time that the two lines give. */
struct delay_summary delays_measure(const struct numbered_probe *probes, size_t count, struct line sender,
                                    struct line receiver, int64_t *delays_ns);

/* The probe with the median delay. `scratch` has room for all. */
struct probe delays_middle(const struct numbered_probe *probes, size_t count, int64_t *scratch);

/* The value with this rank. It reorders them. */
int64_t delays_select(int64_t *delays_ns, size_t count, size_t rank);

/* Adds each to the first bucket whose edge it does not exceed, or else to the one after the last edge.
 * Returns their sum, with negative ones as zero. */
int64_t delays_count(const int64_t *delays_ns, size_t count, const int64_t *edges_ns, size_t edges, int64_t *buckets);

#endif
