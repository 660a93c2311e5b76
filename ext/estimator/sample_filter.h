/* Chooses the probes of a window that say most about the offset, and lays them out for the SVM. */
#ifndef HUYGENS_SAMPLE_FILTER_H
#define HUYGENS_SAMPLE_FILTER_H

#include "purity.h"
#include "svm.h"
#include "tuning.h"
#include "tx_latency.h"

/* The offset that is expected, from an origin on our clock. */
struct prediction {
    int64_t origin_ns, offset_ns;
    double slope_ppb;
};

/* Each direction's points, less the prediction. */
struct window {
    struct point points[SIDES][KEPT_TRAINS];
    size_t counts[SIDES];
    bool is_paired;    /* each point is a pure pair; else a single packet */
    bool has_quickest; /* queues or noise hide the floor */
    struct point quickest[SIDES][LONG_WINDOW_POINTS]; /* single packets, as they are */
};

/* The points near each boundary. */
struct unqueued {
    struct point points[SIDES][KEPT_TRAINS];
    size_t counts[SIDES];
    double variance_ns2; /* that a few points, close together by luck, do not show */
    double queued_ns2;   /* if a boundary rests on so few that they may all have queued: by about how much */
};

/* Starts as zeros. The simulator skips a stage to show its effect. */
struct sample_filter {
    bool skips_purity, skips_tx_latency;
    struct purity purities[SIDES];
    struct tx_latency tx_latency;
    double pure_share; /* of the last window's pairs */
};

/* Takes MIN_PAIRS or more each way. `is_known`: the prediction's slope can be trusted. */
void sample_filter_select(struct sample_filter *filter, const struct pairs pairs[SIDES],
                          struct prediction prediction, bool is_known, struct window *window);

/* Takes out a further slope. Both packets of a pair can wait equally long by chance, which shows only then. */
void sample_filter_drop_queued(const struct sample_filter *filter, const struct window *window, double slope_ppb,
                               struct unqueued *near);

/* Only the span that both directions cover says anything about the slope. */
double window_overlap_s(const struct window *window);

#endif
