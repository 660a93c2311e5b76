#include "edge.h"

#include "numbers.h"

void edge_init(struct edge_estimator *estimator, double max_drift)
{
    offset_filter_init(&estimator->filter);
    estimator->max_drift = max_drift;
    edge_restart(estimator);
}

void edge_restart(struct edge_estimator *estimator)
{
    offset_filter_restart(&estimator->filter);
    estimator->bounding[OUTBOUND].is_known = estimator->bounding[INBOUND].is_known = false;
}

/* `growth` is how fast a probe's bound widens with its age. */
static void keep_tighter(struct bounding_probe *best, struct probe probe, enum side side, double growth)
{
    struct bounding_probe other = {true, side == OUTBOUND ? probe.sent_ns : probe.arrived_ns, transit_ns(probe)};

    if (!best->is_known ||
        (double)(other.transit_ns - best->transit_ns) < growth * (double)(other.local_ns - best->local_ns))
        *best = other;
}

/* Keeps the probe that gives the tightest bound now: quick, but also recent. Returns whether there is one. */
static bool find_bounding(struct bounding_probe *best, int64_t now_ns, const struct pairs *pairs, enum side side,
                          double growth)
{
    if (pairs->count && now_ns - best->local_ns > KEPT_EVIDENCE_NS)
        best->is_known = false;
    for (const struct pair *each = pairs->at; each < pairs->at + pairs->count; each++) {
        keep_tighter(best, each->second, side, growth);
        keep_tighter(best, each->lead, side, growth);
    }
    return best->is_known && fabs((double)(now_ns - best->local_ns)) <= OLDEST_EVIDENCE_NS;
}

static bool is_plausible(double figure)
{
    return fabs(figure) < MAX_EDGE_FIGURE;
}

bool edge_update(struct edge_estimator *estimator, int64_t now_ns, const struct pairs pairs[SIDES],
                 int64_t uncertainty_ns, bool has_user_stamps, struct edge *edge)
{
    struct offset_filter *filter = &estimator->filter;
    bool is_bounded = true;

    offset_filter_update(filter, pairs);
    if (!filter->is_tracking)
        return false;
    struct offset offset = offset_filter_at(filter, now_ns);

    edge->offset_ns = offset.ns;
    edge->slope_ppb = offset.slope_ppb;
    edge->sigma_ns = sqrt(offset.variance_ns2 + (has_user_stamps ? square(filter->floor.level_ns / 2) : 0));
    edge->slope_sigma_ppb = sqrt(offset.slope_variance_ppb2);
    if (!is_plausible(edge->slope_ppb) || !is_plausible(edge->sigma_ns) || !is_plausible(edge->slope_sigma_ppb)) {
        edge_restart(estimator);
        return false;
    }
    for (enum side side = 0; side < SIDES; side++) {
        struct bounding_probe *probe = &estimator->bounding[side];
        double slope_ppb = sign_of(side) * offset.slope_ppb;

        is_bounded &= find_bounding(probe, now_ns, &pairs[side], side, estimator->max_drift + slope_ppb / 1e9);
        edge->age_s[side] = seconds(now_ns - probe->local_ns);
        edge->delay_ns[side] = (double)(probe->transit_ns - (side == OUTBOUND ? offset.ns : -offset.ns)) +
                               slope_ppb * edge->age_s[side] + (double)uncertainty_ns;
    }
    return is_bounded;
}
