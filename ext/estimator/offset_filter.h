/* Tracks the offset between two hosts' oscillators, window after window. */
#ifndef HUYGENS_OFFSET_FILTER_H
#define HUYGENS_OFFSET_FILTER_H

#include "kalman.h"
#include "long_window.h"
#include "min_delay.h"
#include "sample_filter.h"

/* The peer's oscillator less ours, at one reading of ours. */
struct offset {
    int64_t ns;
    double slope_ppb, variance_ns2, slope_variance_ppb2;
};

struct offset_filter {
    margin_fitter *fit;
    struct sample_filter samples;
    struct wander wander;
    struct filter_bank bank; /* if it is tracking; from the origin */
    struct min_delay floor;  /* if it has one */
    bool is_tracking, has_floor, has_stepped;
    bool is_impossible; /* the last window showed a round trip that took less than no time */
    bool is_queued;     /* the last window had too few pure pairs, or noisy ones */
    int64_t origin_ns, origin_offset_ns, windows;
    double skew_ns, skew_variance_ns2; /* what an asymmetric path adds to the measured offset */
    struct long_window long_window;
};

void offset_filter_init(struct offset_filter *filter);
/* Forgets the offset, as when a clock has jumped, but not what is known of the path. */
void offset_filter_restart(struct offset_filter *filter);
void offset_filter_update(struct offset_filter *filter, const struct pairs pairs[SIDES]);
/* Only while it is tracking. */
struct offset offset_filter_at(const struct offset_filter *filter, int64_t local_ns);

#endif
