/* Follows an offset and its frequency with Kalman filters that differ in how much wander they expect.
 *
 * This is the interacting multiple model estimator: the slow filter averages noise for many seconds, and the
 * fast ones take over within a window or two when an oscillator really moves. */
#ifndef HUYGENS_KALMAN_H
#define HUYGENS_KALMAN_H

#include "tuning.h"

struct estimate {
    double offset_ns, slope_ppb, variance_ns2, covariance, slope_variance_ppb2;
};

/* How often each filter has been the best for two oscillators. It outlasts a restart of the filters. */
struct wander {
    double priors[FILTERS], ppb2_per_s;
    int windows;
};

struct filter_bank {
    double time_s, probabilities[FILTERS];
    struct estimate filters[FILTERS];
};

struct estimate estimate_after(struct estimate estimate, double elapsed_s, double wander_ppb2_per_s);

void wander_init(struct wander *wander);

void bank_start(struct filter_bank *bank, double time_s, struct estimate first, const struct wander *wander);
struct estimate bank_at(const struct filter_bank *bank, double time_s);
double bank_widest_variance_ns2(const struct filter_bank *bank, double time_s);
void bank_update(struct filter_bank *bank, struct wander *wander, double time_s, double offset_ns,
                 double variance_ns2);
/* The offset may have stepped by about this much, which says nothing about the frequency. */
void bank_release_offset(struct filter_bank *bank, double variance_ns2);
/* Moves the origin, so that the floats stay small. */
void bank_shift(struct filter_bank *bank, double elapsed_s, double offset_ns);

#endif
