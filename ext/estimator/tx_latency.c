#include "tx_latency.h"

#include "numbers.h"
#include "order.h"
#include "tuning.h"

/* Zero unless the value stands out from its noise, and nearly all of it once it does (a garrote). */
static double significant(double value, double variance)
{
    double noise = square(LATENCY_SIGMAS) * variance;

    return square(value) > noise ? value - noise / value : 0;
}

/* Returns the median gap of the quick ones. */
static double find_quick(struct samples *samples, bool drops_slow)
{
    size_t quick = MIN(MAX((size_t)ceil(QUICK_SHARE * (double)samples->count), MIN_LATENCY_PAIRS), samples->count);
    struct ranked gaps[KEPT_TRAINS];
    bool is_quick[KEPT_TRAINS] = {0};

    for (size_t i = 0; i < samples->count; i++)
        gaps[i] = (struct ranked){samples->at[i].gap_ns, i};
    sort_ranked(gaps, samples->count);
    if (drops_slow) {
        for (size_t i = 0; i < quick; i++)
            is_quick[gaps[i].index] = true;
        for (size_t i = 0, kept = 0; i < samples->count; i++)
            if (is_quick[i])
                samples->at[kept++] = samples->at[i];
        samples->count = quick;
    }
    return fmax(gaps[quick / 2].key, 1);
}

void tx_latency_note_gaps(struct tx_latency *latency, struct samples sides[SIDES], bool drops_slow)
{
    double residuals_ns[SIDES];

    latency->windows = MIN(latency->windows + 1, LATENCY_WINDOWS);
    for (enum side side = 0; side < SIDES; side++) {
        double gap_ns = find_quick(&sides[side], drops_slow), usual_ns = latency->usual_gap_ns[side];

        residuals_ns[side] = (usual_ns ? fmin(gap_ns, MAX_GAP_RATIO * usual_ns) : gap_ns) - usual_ns;
        latency->usual_gap_ns[side] += residuals_ns[side] / latency->windows;
    }
    latency->scatter_ns2 +=
        (square(residuals_ns[OUTBOUND] - residuals_ns[INBOUND]) - latency->scatter_ns2) / latency->windows;
}

static void add_window(struct regression *sums, const struct sample *const *near, size_t count)
{
    const double kept = 1 - 1.0 / LATENCY_WINDOWS;
    double gap_ns = 0, delay_ns = 0;

    for (size_t i = 0; i < count; i++) {
        gap_ns += near[i]->gap_ns / (double)count;
        delay_ns += near[i]->delay_ns / (double)count;
    }
    *sums = (struct regression){sums->slope, kept * sums->freedom + (double)count - 1, kept * sums->gaps_ns2,
                                kept * sums->both_ns2, kept * sums->delays_ns2};
    for (size_t i = 0; i < count; i++) {
        sums->gaps_ns2 += square(near[i]->gap_ns - gap_ns);
        sums->both_ns2 += (near[i]->gap_ns - gap_ns) * (near[i]->delay_ns - delay_ns);
        sums->delays_ns2 += square(near[i]->delay_ns - delay_ns);
    }
    if (sums->gaps_ns2 > 0 && sums->freedom > 2 * MIN_LATENCY_PAIRS) {
        double unexplained_ns2 = fmax(sums->delays_ns2 - square(sums->both_ns2) / sums->gaps_ns2, 0);

        sums->slope = clamp(
            significant(sums->both_ns2 / sums->gaps_ns2, unexplained_ns2 / sums->freedom / sums->gaps_ns2), 0, 1);
    }
}

void tx_latency_learn(struct tx_latency *latency, enum side side, const struct samples *samples, double band_ns)
{
    struct regression *sums = &latency->regressions[side];
    const struct sample *near[KEPT_TRAINS], *end = samples->at + samples->count;
    double least_ns = INFINITY, shortest_ns = INFINITY;
    size_t count = 0;

    for (const struct sample *each = samples->at; each < end; each++) {
        least_ns = fmin(least_ns, each->delay_ns - sums->slope * each->gap_ns);
        shortest_ns = fmin(shortest_ns, each->gap_ns);
    }
    for (const struct sample *each = samples->at; each < end; each++)
        if (each->delay_ns - sums->slope * each->gap_ns < least_ns + band_ns &&
            each->gap_ns < MAX_GAP_RATIO * shortest_ns)
            near[count++] = each;
    if (count >= MIN_LATENCY_PAIRS)
        add_window(sums, near, count);
}

/* Two hosts whose usual gaps cannot be told apart are held to one. A lasting difference is left alone: it may
 * come from work before the stamp, such as a firewall's, which delays nothing. */
void tx_latency_correct(const struct tx_latency *latency, enum side side, struct samples *samples)
{
    double ours_ns = latency->usual_gap_ns[OUTBOUND], theirs_ns = latency->usual_gap_ns[INBOUND];
    double apart_ns =
        significant(ours_ns - theirs_ns, CORRELATED_WINDOWS * latency->scatter_ns2 / MAX(latency->windows, 1));
    double usual_ns = (ours_ns + theirs_ns + sign_of(side) * apart_ns) / 2;

    /* Where the sender was interrupted, the gap says nothing: correct too little rather than too much. */
    for (struct sample *each = samples->at; each < samples->at + samples->count; each++)
        if (each->gap_ns < MAX_GAP_RATIO * usual_ns)
            each->delay_ns -= latency->regressions[side].slope * (each->gap_ns - usual_ns);
}
