#include "min_delay.h"

#include "numbers.h"
#include "tuning.h"

_Static_assert(FLOOR_WINDOWS <= RECENT_VALUES, "a history is too short");

static void summarise(struct min_delay *floor)
{
    struct recent sorted = recent_sorted(floor->accepted_ns);

    floor->level_ns = sorted.values[sorted.count / 8];
    floor->middle_ns = sorted.values[(sorted.count - 1) / 2];
    floor->spread_ns = sorted.values[sorted.count / 2] - sorted.values[0];
    floor->gate_ns = fmax(MIN_GATE_NS, GATE_PER_SPREAD * floor->spread_ns);
}

void min_delay_start(struct min_delay *floor, double first_ns)
{
    *floor = (struct min_delay){.accepted_ns = {1, {first_ns}}, .changes_ns = {1, {0}}, .last_ns = first_ns};
    summarise(floor);
}

double min_delay_detour_ns(const struct min_delay *floor)
{
    return floor->is_detour ? floor->level_ns - floor->base_ns : 0;
}

bool min_delay_accept(struct min_delay *floor, double floor_ns)
{
    bool is_back_at_base = floor->is_detour && floor_ns - floor->base_ns < min_delay_detour_ns(floor) / 2;

    recent_add(&floor->changes_ns, fabs(floor_ns - floor->last_ns), FLOOR_WINDOWS);
    floor->last_ns = floor_ns;
    if (fabs(floor_ns - floor->level_ns) > floor->gate_ns || is_back_at_base) {
        recent_add(&floor->rejected_ns, floor_ns, FLOOR_WINDOWS);
        return false;
    }
    floor->rejected_ns.count = 0;
    recent_add(&floor->accepted_ns, floor_ns, FLOOR_WINDOWS);
    summarise(floor);
    return true;
}

static struct recent new_floors(const struct min_delay *floor)
{
    struct recent sorted = recent_sorted(floor->rejected_ns), fall = {0};
    struct recent rise = recent_last(&floor->rejected_ns, RISE_WINDOWS), sorted_rise = recent_sorted(rise);

    for (size_t i = 0; i < floor->rejected_ns.count; i++)
        if (floor->rejected_ns.values[i] < floor->level_ns)
            recent_add(&fall, floor->rejected_ns.values[i], FLOOR_WINDOWS);
    /* A detour that has ended, or changed, is measured anew from the level before it. */
    if (fall.count >= FALL_WINDOWS)
        return floor->is_detour ? (struct recent){1, {fmin(floor->base_ns, sorted.values[0])}} : fall;
    if (rise.count == RISE_WINDOWS && sorted_rise.values[RISE_WINDOWS - 1] - sorted_rise.values[0] <= floor->gate_ns)
        return rise;
    if (sorted.count == FLOOR_WINDOWS &&
        sorted.values[FLOOR_WINDOWS / 2] - sorted.values[0] <= STEADY_SHARE * (sorted.values[0] - floor->level_ns))
        return floor->rejected_ns;
    return (struct recent){0};
}

bool min_delay_move(struct min_delay *floor)
{
    struct recent floors = new_floors(floor);

    if (!floors.count)
        return false;
    if (!floor->is_detour)
        floor->base_ns = floor->level_ns;
    floor->accepted_ns = floors;
    floor->rejected_ns.count = 0;
    summarise(floor);
    floor->is_detour = floor->level_ns > floor->base_ns + MIN_GATE_NS;
    return true;
}

/* How much the floor changes from one window to the next, beyond what hosts' speeds explain. The two
 * directions then change apart, and so the offset changes as much. */
static double noise_ns(const struct min_delay *floor)
{
    struct recent all = recent_sorted(floor->changes_ns);
    struct recent last = recent_sorted(recent_last(&floor->changes_ns, QUIET_WINDOWS));

    return fmax(fmin(all.values[all.count * 3 / 4], last.values[last.count - 1]) - MIN_GATE_NS, 0);
}

/* Hosts' changing speeds move both directions alike, so the usual spread is ignored. A queue biases the
 * offset the same way in every window, which averaging does not fix. */
double min_delay_variance_ns2(const struct min_delay *floor, double floor_ns)
{
    double residual_ns = fmax(fabs(floor_ns - floor->middle_ns) - USUAL_SPREADS * floor->spread_ns, 0);
    double weight = floor_ns - floor->level_ns > floor->gate_ns ? FLOOR_WINDOWS : 0.5;

    return weight * square(residual_ns) + square(noise_ns(floor));
}

/* A floor that was seen several times had no queue. */
double min_delay_queued_ns2(const struct min_delay *floor, double floor_ns, double guess_ns2)
{
    struct recent lowest = recent_sorted(floor->accepted_ns);

    lowest.count = MIN(lowest.count, CONFIRMING_WINDOWS);
    recent_add(&lowest, floor_ns, RECENT_VALUES);
    lowest = recent_sorted(lowest);
    if (lowest.count >= CONFIRMING_WINDOWS)
        guess_ns2 = fmin(guess_ns2, square(lowest.values[CONFIRMING_WINDOWS - 1] - lowest.values[0]) / 4);
    return guess_ns2 + square(floor_ns - lowest.values[0]) / 2;
}
