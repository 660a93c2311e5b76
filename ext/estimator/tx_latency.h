/* Takes the sender's changing speed out of software timestamps.
 *
 * The kernel's work between a stamp and the wire takes longer when the core is slow: cold, clocked down or
 * shared. The same slowness stretches the gap between a pair's two sends, which one clock measures exactly.
 * So delay is regressed on that gap, and restated as if the sender had kept its usual speed. Stamps that do
 * not depend on the gap, such as a NIC's, show no such slope and are left as they are. */
#ifndef HUYGENS_TX_LATENCY_H
#define HUYGENS_TX_LATENCY_H

#include <stdbool.h>

#include "sample.h"
#include "svm.h"

/* Delay against gap, within windows only, so that the clocks play no part. */
struct regression {
    double slope, freedom, gaps_ns2, both_ns2, delays_ns2;
};

/* Starts as zeros. */
struct tx_latency {
    struct regression regressions[SIDES];
    double usual_gap_ns[SIDES], scatter_ns2;
    int windows;
};

/* Learns the usual gaps from a window, and may drop the pairs that were slow to send. */
void tx_latency_note_gaps(struct tx_latency *latency, struct samples sides[SIDES], bool drops_slow);

/* A pair more than `band_ns` slower than the quickest met a queue, and is left out. */
void tx_latency_learn(struct tx_latency *latency, enum side side, const struct samples *samples, double band_ns);

/* Takes out of each delay what is due to the sender's speed. */
void tx_latency_correct(const struct tx_latency *latency, enum side side, struct samples *samples);

#endif
