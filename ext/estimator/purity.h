/* Tells which coded pairs crossed the network without meeting a queue. */
#ifndef HUYGENS_PURITY_H
#define HUYGENS_PURITY_H

#include <stdbool.h>

#include "order.h"
#include "sample.h"

/* One direction's guard band, which follows the timestamp noise. Starts as zeros. */
struct purity {
    struct recent noises_ns;
    double noise_ns, guard_ns;
    double band_ns; /* how far above the quickest a delay may lie without having queued */
};

/* Takes a window of one sample or more. */
void purity_learn(struct purity *purity, const struct samples *samples);
bool purity_passes(const struct purity *purity, const struct sample *sample);

#endif
