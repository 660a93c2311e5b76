#include "sample_filter.h"

#include "numbers.h"

_Static_assert(LONG_WINDOW_POINTS <= MIN_PAIRS, "a window may have too few points");

/* Both directions go against our own clock: mixing two would cost offset times frequency. */
static void lay_out(const struct pairs *pairs, enum side side, struct prediction prediction, struct samples *samples)
{
    int64_t offset_ns = side == OUTBOUND ? prediction.offset_ns : -prediction.offset_ns;

    samples->count = pairs->count;
    for (size_t i = 0; i < pairs->count; i++) {
        const struct pair *pair = &pairs->at[i];
        int64_t local_ns = side == OUTBOUND ? pair->second.sent_ns : pair->second.arrived_ns;
        double time_s = seconds(local_ns - prediction.origin_ns);
        double drift_ns = sign_of(side) * prediction.slope_ppb * time_s;

        samples->at[i] = (struct sample){.time_s = time_s,
                                         .gap_ns = (double)(pair->second.sent_ns - pair->first.sent_ns),
                                         .lead_ns = (double)(transit_ns(pair->lead) - offset_ns) - drift_ns,
                                         .first_ns = (double)(transit_ns(pair->first) - offset_ns) - drift_ns,
                                         .second_ns = (double)(transit_ns(pair->second) - offset_ns) - drift_ns};
    }
}

/* Returns whether they are enough to fit. */
static bool take_pure(const struct sample_filter *filter, enum side side, const struct samples *all,
                      struct samples *pure)
{
    pure->count = 0;
    for (const struct sample *each = all->at; each < all->at + all->count; each++) {
        if (filter->skips_purity || purity_passes(&filter->purities[side], each)) {
            pure->at[pure->count] = *each;
            pure->at[pure->count++].delay_ns = (each->first_ns + each->second_ns) / 2;
        }
    }
    return (double)pure->count >= fmax(MIN_PURE_PAIRS, MIN_PURE_SHARE * (double)all->count);
}

/* A NIC that moderates its interrupts holds every pair, but not the probe before it. */
static bool are_pairs_held(const struct samples *samples)
{
    size_t held = 0;

    for (const struct sample *each = samples->at; each < samples->at + samples->count; each++)
        held += each->lead_ns < fmin(each->first_ns, each->second_ns);
    return (double)held > HELD_SHARE * (double)samples->count;
}

/* One probe stands for each train. The lead is slower to send, so if one direction must use it, both do. */
static void take_singles(struct samples sides[SIDES])
{
    bool uses_lead = are_pairs_held(&sides[OUTBOUND]) || are_pairs_held(&sides[INBOUND]);

    for (enum side side = 0; side < SIDES; side++)
        for (struct sample *each = sides[side].at; each < sides[side].at + sides[side].count; each++)
            each->delay_ns = uses_lead ? each->lead_ns : fmin(each->lead_ns, fmin(each->first_ns, each->second_ns));
}

static struct point point_of(const struct sample *sample, enum side side)
{
    return (struct point){sample->time_s, sign_of(side) * sample->delay_ns};
}

static void take_quickest(const struct samples *samples, enum side side, struct point *quickest)
{
    struct ranked delays[KEPT_TRAINS];

    for (size_t i = 0; i < samples->count; i++)
        delays[i] = (struct ranked){samples->at[i].delay_ns, i};
    sort_ranked(delays, samples->count);
    for (size_t i = 0; i < LONG_WINDOW_POINTS; i++)
        quickest[i] = point_of(&samples->at[delays[i].index], side);
}

void sample_filter_select(struct sample_filter *filter, const struct pairs pairs[SIDES],
                          struct prediction prediction, bool is_known, struct window *window)
{
    struct samples all[SIDES], pure[SIDES];
    double noise_ns = 0;

    window->is_paired = true;
    for (enum side side = 0; side < SIDES; side++) {
        lay_out(&pairs[side], side, prediction, &all[side]);
        purity_learn(&filter->purities[side], &all[side]);
        window->is_paired &= take_pure(filter, side, &all[side], &pure[side]);
        noise_ns = fmax(noise_ns, filter->purities[side].noise_ns);
    }
    filter->pure_share =
        (double)(pure[OUTBOUND].count + pure[INBOUND].count) / (double)(all[OUTBOUND].count + all[INBOUND].count);
    window->has_quickest = !window->is_paired || noise_ns > MAX_STAMP_NOISE_NS;
    if (window->has_quickest) {
        take_singles(all);
        for (enum side side = 0; side < SIDES; side++)
            take_quickest(&all[side], side, window->quickest[side]);
    }
    /* Under heavy load one packet gets through unqueued far more often than two in a row do. */
    struct samples *used = window->is_paired ? pure : all;

    tx_latency_note_gaps(&filter->tx_latency, used, window->is_paired);
    for (enum side side = 0; side < SIDES; side++) {
        if (is_known)
            tx_latency_learn(&filter->tx_latency, side, &used[side], filter->purities[side].band_ns);
        if (!filter->skips_tx_latency)
            tx_latency_correct(&filter->tx_latency, side, &used[side]);
        window->counts[side] = used[side].count;
        for (size_t i = 0; i < used[side].count; i++)
            window->points[side][i] = point_of(&used[side].at[i], side);
    }
}

void sample_filter_drop_queued(const struct sample_filter *filter, const struct window *window, double slope_ppb,
                               struct unqueued *near)
{
    /* Single packets have a long tail. Unequal bands would keep more of it in one direction. */
    double single_band_ns = fmin(filter->purities[OUTBOUND].band_ns, filter->purities[INBOUND].band_ns);

    near->variance_ns2 = near->queued_ns2 = 0;
    for (enum side side = 0; side < SIDES; side++) {
        const struct purity *purity = &filter->purities[side];
        const struct point *points = window->points[side];
        size_t count = window->counts[side], kept = 0;
        double delays_ns[KEPT_TRAINS], sorted_ns[KEPT_TRAINS];

        for (size_t i = 0; i < count; i++)
            sorted_ns[i] = delays_ns[i] = sign_of(side) * (points[i].offset_ns - slope_ppb * points[i].time_s);
        sort_values(sorted_ns, count);
        double limit_ns = window->is_paired ? sorted_ns[count / 8] + purity->band_ns : sorted_ns[0] + single_band_ns;

        for (size_t i = 0; i < count; i++)
            if (!(delays_ns[i] > limit_ns)) /* which keeps one, whatever the values */
                near->points[side][kept++] = (struct point){points[i].time_s, sign_of(side) * delays_ns[i]};
        near->counts[side] = kept;
        near->variance_ns2 += square(purity->noise_ns) / (6 * (double)kept);
        if (kept < CLUSTER_POINTS)
            near->queued_ns2 += square((sorted_ns[MIN(count, CLUSTER_POINTS) - 1] - sorted_ns[0]) / 4);
    }
}

double window_overlap_s(const struct window *window)
{
    const struct point *above = window->points[OUTBOUND], *below = window->points[INBOUND];

    return fmin(above[window->counts[OUTBOUND] - 1].time_s, below[window->counts[INBOUND] - 1].time_s) -
           fmax(above[0].time_s, below[0].time_s);
}
