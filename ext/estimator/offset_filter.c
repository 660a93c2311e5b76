#include "offset_filter.h"

#include "numbers.h"

/* A window's offset from the origin. */
struct measurement {
    double offset_ns, variance_ns2;
};

void offset_filter_init(struct offset_filter *filter)
{
    *filter = (struct offset_filter){.fit = svm_fit};
    wander_init(&filter->wander);
}

void offset_filter_restart(struct offset_filter *filter)
{
    filter->is_tracking = false;
    filter->long_window.count = 0;
}

struct offset offset_filter_at(const struct offset_filter *filter, int64_t local_ns)
{
    struct estimate estimate = bank_at(&filter->bank, seconds(local_ns - filter->origin_ns));

    return (struct offset){filter->origin_offset_ns + round_ns(estimate.offset_ns), estimate.slope_ppb,
                           estimate.variance_ns2 + filter->skew_variance_ns2, estimate.slope_variance_ppb2};
}

/* Puts the origin at a window's first outbound probe, and returns what is expected there. */
static struct estimate move_origin(struct offset_filter *filter, struct probe first)
{
    double elapsed_s = seconds(first.sent_ns - filter->origin_ns);

    filter->origin_ns = first.sent_ns;
    if (!filter->is_tracking) {
        filter->origin_offset_ns = transit_ns(first);
        return (struct estimate){0};
    }
    struct estimate prior = bank_at(&filter->bank, elapsed_s);
    int64_t whole_ns = round_ns(prior.offset_ns);

    bank_shift(&filter->bank, elapsed_s, (double)whole_ns);
    filter->origin_offset_ns += whole_ns;
    prior.offset_ns -= (double)whole_ns;
    return prior;
}

/* Given a rough slope, drops what was queued, so that most of the rest can be averaged. */
static struct margin fit_near(const struct offset_filter *filter, const struct window *window, double slope_ppb,
                              double stiffness)
{
    struct unqueued near;

    sample_filter_drop_queued(&filter->samples, window, slope_ppb, &near);
    struct points sides[] = {{near.points[OUTBOUND], near.counts[OUTBOUND]},
                             {near.points[INBOUND], near.counts[INBOUND]}};
    struct margin fit = filter->fit(sides, fmax(stiffness, MIN_STIFFNESS), NU);

    if (near.queued_ns2 && filter->has_floor)
        near.queued_ns2 = min_delay_queued_ns2(&filter->floor, fit.floor_ns, near.queued_ns2);
    fit.offset_ns += slope_ppb * fit.time_s;
    fit.slope_ppb += slope_ppb;
    fit.variance_ns2 += near.variance_ns2 + near.queued_ns2;
    return fit;
}

static struct measurement measure(const struct offset_filter *filter, struct margin fit, struct estimate prior)
{
    double variance_ns2 = square(MIN_NOISE_NS) + fit.variance_ns2 + square(UNSETTLED_NS / (double)filter->windows);

    if (filter->has_floor)
        variance_ns2 += min_delay_variance_ns2(&filter->floor, fit.floor_ns);
    return (struct measurement){fit.offset_ns + prior.slope_ppb * fit.time_s - filter->skew_ns, variance_ns2};
}

static bool is_jump(const struct offset_filter *filter, struct margin fit, struct estimate prior)
{
    if (!filter->is_tracking)
        return true;
    struct measurement found = measure(filter, fit, prior);
    double miss_ns = found.offset_ns - prior.offset_ns - prior.slope_ppb * fit.time_s;

    return square(miss_ns / JUMP_SIGMAS) > found.variance_ns2 + bank_widest_variance_ns2(&filter->bank, fit.time_s);
}

/* The floor has moved: the offset keeps its predicted value, and the rest is put down to the path. */
static void attribute_to_path(struct offset_filter *filter, struct margin fit, struct estimate prior)
{
    double detour_ns = min_delay_detour_ns(&filter->floor);

    filter->skew_ns = 0;
    filter->skew_variance_ns2 = square(detour_ns);
    if (!detour_ns)
        return;
    filter->long_window.count = 0;
    if (!filter->is_tracking)
        return;
    struct estimate expected = bank_at(&filter->bank, fit.time_s);
    struct measurement found = measure(filter, fit, prior);
    double step_ns = found.offset_ns - expected.offset_ns, limit_ns = MAX_SKEW_PER_DETOUR * detour_ns;

    filter->skew_variance_ns2 = fmin(found.variance_ns2 + expected.variance_ns2, square(detour_ns));
    if (square(step_ns / SKEW_SIGMAS) > filter->skew_variance_ns2)
        filter->skew_ns = clamp(step_ns, -limit_ns, limit_ns);
}

/* Returns whether the window can be used. */
static bool take_floor(struct offset_filter *filter, struct margin fit, struct estimate prior)
{
    if (!filter->has_floor) {
        min_delay_start(&filter->floor, fit.floor_ns);
        filter->has_floor = true;
    } else if (!min_delay_accept(&filter->floor, fit.floor_ns)) {
        if (!min_delay_move(&filter->floor))
            return fit.floor_ns >= filter->floor.level_ns;
        attribute_to_path(filter, fit, prior);
    }
    return true;
}

/* Of a first window only the margin is certain. */
static void start_tracking(struct offset_filter *filter, struct margin fit, struct measurement found,
                           double slope_ppb, double span_s)
{
    double variance_ns2 = square(FIRST_SIGMAS) * found.variance_ns2 + square(fit.floor_ns / 2);
    double slope_variance_ppb2 = variance_ns2 / square(fmax(span_s, MIN_OVERLAP_S) / 2);

    bank_start(&filter->bank, fit.time_s,
               (struct estimate){found.offset_ns, slope_ppb, variance_ns2, 0, slope_variance_ppb2}, &filter->wander);
    filter->is_tracking = true;
}

static void learn(struct offset_filter *filter, struct margin fit, struct estimate prior, double span_s)
{
    double slope_ppb = prior.slope_ppb + fit.slope_ppb;

    filter->is_impossible = fit.floor_ns < MIN_FLOOR_NS;
    if (filter->is_impossible || !(fabs(slope_ppb) <= MAX_SLOPE_PPB) || !take_floor(filter, fit, prior))
        return;
    struct measurement found = measure(filter, fit, prior);
    bool has_jumped = is_jump(filter, fit, prior);

    /* If the window's own slope is as expected, only the offset has stepped. Twice in a row is a new rate. */
    filter->has_stepped =
        has_jumped && !filter->has_stepped && square(fit.slope_ppb * span_s / JUMP_SIGMAS) < found.variance_ns2;
    if (has_jumped)
        filter->long_window.count = 0;
    if (!filter->is_tracking || (has_jumped && !filter->has_stepped)) {
        start_tracking(filter, fit, found, slope_ppb, span_s);
        return;
    }
    if (has_jumped)
        bank_release_offset(&filter->bank, square(found.offset_ns - bank_at(&filter->bank, fit.time_s).offset_ns));
    bank_update(&filter->bank, &filter->wander, fit.time_s, found.offset_ns, found.variance_ns2);
}

static void take_window(struct offset_filter *filter, const struct window *window, struct estimate prior,
                        bool is_known)
{
    double overlap_s = window_overlap_s(window);

    if (is_known) {
        struct margin fit = fit_near(filter, window, 0, STIFFNESS_NS / fmax(prior.slope_variance_ppb2, 1));

        if (fit.floor_ns >= filter->floor.level_ns - filter->floor.gate_ns && !is_jump(filter, fit, prior)) {
            learn(filter, fit, prior, overlap_s);
            return;
        }
    }
    if (overlap_s >= MIN_OVERLAP_S) {
        struct points sides[] = {{window->points[OUTBOUND], window->counts[OUTBOUND]},
                                 {window->points[INBOUND], window->counts[INBOUND]}};
        struct margin rough = filter->fit(sides, FREE_STIFFNESS, window->is_paired ? FIRST_NU : 0);

        learn(filter, fit_near(filter, window, rough.slope_ppb, 0), prior, overlap_s);
    }
}

/* Its fit shares probes with the filters' windows, so it replaces their estimate, if it is better. */
static void take_long_window(struct offset_filter *filter)
{
    double variance_ns2 = bank_at(&filter->bank, 1).variance_ns2;
    struct estimate found;

    if (variance_ns2 > square(2 * LONG_NOISE_NS) &&
        long_window_fit(&filter->long_window, filter->fit, filter->floor.level_ns, filter->wander.ppb2_per_s, &found) &&
        found.variance_ns2 < variance_ns2) {
        found.offset_ns -= filter->skew_ns;
        bank_start(&filter->bank, 1, found, &filter->wander);
    }
}

void offset_filter_update(struct offset_filter *filter, const struct pairs pairs[SIDES])
{
    struct window window;

    filter->is_impossible = false;
    if (MIN(pairs[OUTBOUND].count, pairs[INBOUND].count) < (filter->is_tracking ? MIN_PAIRS : FIRST_PAIRS))
        return;
    struct estimate prior = move_origin(filter, pairs[OUTBOUND].at[0].second);
    struct prediction prediction = {filter->origin_ns, filter->origin_offset_ns, prior.slope_ppb};
    bool is_known = filter->is_tracking && prior.slope_variance_ppb2 < square(KNOWN_SLOPE_PPB);

    filter->windows++;
    sample_filter_select(&filter->samples, pairs, prediction, is_known, &window);
    filter->is_queued = window.has_quickest;
    take_window(filter, &window, prior, is_known);
    if (window.has_quickest && filter->is_tracking) {
        long_window_add(&filter->long_window, prediction, &window);
        take_long_window(filter);
    }
}
