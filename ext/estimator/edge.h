/* Turns a link's coded pairs into the edge that is reported: an estimate, and the evidence for the bound. */
#ifndef HUYGENS_EDGE_H
#define HUYGENS_EDGE_H

#include "offset_filter.h"

/* As estimator.Edge. */
struct edge {
    int64_t offset_ns;
    double slope_ppb, sigma_ns, slope_sigma_ppb;
    double delay_ns[SIDES], age_s[SIDES];
};

struct edge_estimator {
    double max_drift;
    /* One probe each way, which cannot have arrived before it left. */
    struct bounding_probe {
        bool is_known;
        int64_t local_ns, transit_ns;
    } bounding[SIDES];
    struct offset_filter filter;
};

void edge_init(struct edge_estimator *estimator, double max_drift);
void edge_restart(struct edge_estimator *estimator);

/* Closes a window. Returns whether there is an edge.
 * `uncertainty_ns`: how much shorter than it was the stamps can make a delay seem.
 * `has_user_stamps`: one end stamps before its system call, which adds to one direction only. */
bool edge_update(struct edge_estimator *estimator, int64_t now_ns, const struct pairs pairs[SIDES],
                 int64_t uncertainty_ns, bool has_user_stamps, struct edge *edge);

#endif
