#include "purity.h"

#include "numbers.h"
#include "tuning.h"

_Static_assert(NOISE_PAIRS <= RECENT_VALUES && NOISE_WINDOWS <= RECENT_VALUES, "a history is too short");

/* How much the pair's gap on arrival differs from its gap on sending. */
static double stretch_ns(const struct sample *sample)
{
    return fabs(sample->second_ns - sample->first_ns);
}

/* A queue changes the gap, and so does noise. The quickest pairs met no queue, so they measure the noise. */
void purity_learn(struct purity *purity, const struct samples *samples)
{
    struct ranked quickest[KEPT_TRAINS];
    struct recent stretches = {.count = MIN(samples->count, NOISE_PAIRS)};

    for (size_t i = 0; i < samples->count; i++)
        quickest[i] = (struct ranked){fmin(samples->at[i].first_ns, samples->at[i].second_ns), i};
    sort_ranked(quickest, samples->count);
    for (size_t i = 0; i < stretches.count; i++)
        stretches.values[i] = stretch_ns(&samples->at[quickest[i].index]);
    double noise_ns = recent_median(&stretches);

    /* Under heavy load even those met a queue with one packet. Then the closest delays tell. */
    if (samples->count >= CLUSTER_POINTS)
        noise_ns = fmin(noise_ns, NOISE_PER_SPREAD * (quickest[CLUSTER_POINTS - 1].key - quickest[0].key));
    recent_add(&purity->noises_ns, noise_ns, NOISE_WINDOWS);
    purity->noise_ns = recent_median(&purity->noises_ns);
    purity->guard_ns = fmax(MIN_GUARD_NS, GUARD_PER_NOISE * purity->noise_ns);
    purity->band_ns = BAND_PER_GUARD * purity->guard_ns;
}

bool purity_passes(const struct purity *purity, const struct sample *sample)
{
    return stretch_ns(sample) <= purity->guard_ns;
}
