#include "long_window.h"

#include <string.h>

#include "numbers.h"

#define MAX_POINTS (MAX_LONG_WINDOWS * LONG_WINDOW_POINTS)

_Static_assert(LONG_QUEUED_RANK <= MIN_LONG_WINDOWS * LONG_WINDOW_POINTS, "there may be too few points");

void long_window_add(struct long_window *long_window, struct prediction prediction, const struct window *window)
{
    struct kept_window *kept = long_window->kept;
    size_t old = long_window->count == MAX_LONG_WINDOWS;

    while (old < long_window->count && seconds(prediction.origin_ns - kept[old].prediction.origin_ns) > LONG_WINDOW_S)
        old++;
    long_window->count -= old;
    memmove(kept, kept + old, long_window->count * sizeof *kept);
    kept[long_window->count].prediction = prediction;
    memcpy(kept[long_window->count++].points, window->quickest, sizeof window->quickest);
}

/* Measures them all from the latest prediction. */
static struct points gather(const struct long_window *long_window, enum side side, struct point *points)
{
    struct prediction latest = long_window->kept[long_window->count - 1].prediction;
    size_t count = 0;

    for (const struct kept_window *each = long_window->kept; each < long_window->kept + long_window->count; each++) {
        for (int i = 0; i < LONG_WINDOW_POINTS; i++) {
            struct point point = each->points[side][i];
            double time_s = point.time_s + seconds(each->prediction.origin_ns - latest.origin_ns);
            double line_ns =
                (double)(each->prediction.offset_ns - latest.offset_ns) + each->prediction.slope_ppb * point.time_s;

            points[count++] = (struct point){time_s, point.offset_ns + line_ns - latest.slope_ppb * time_s};
        }
    }
    return (struct points){points, count};
}

/* A hard boundary may still be queued, by a part of its distance from the next points. */
static double queued_ns(struct points points, enum side side, double slope_ppb)
{
    double delays_ns[MAX_POINTS];

    for (size_t i = 0; i < points.count; i++)
        delays_ns[i] = sign_of(side) * (points.at[i].offset_ns - slope_ppb * points.at[i].time_s);
    sort_values(delays_ns, points.count);
    return LONG_QUEUED_SHARE * (delays_ns[LONG_QUEUED_RANK - 1] - delays_ns[0]);
}

bool long_window_fit(const struct long_window *long_window, margin_fitter *fit_margin, double level_ns,
                     double wander_ppb2_per_s, struct estimate *estimate)
{
    struct point points[SIDES][MAX_POINTS];

    if (long_window->count < MIN_LONG_WINDOWS)
        return false;
    struct points sides[] = {gather(long_window, OUTBOUND, points[OUTBOUND]),
                             gather(long_window, INBOUND, points[INBOUND])};
    struct margin fit = fit_margin(sides, FREE_STIFFNESS, 0);
    double span_s = 1 - points[OUTBOUND][0].time_s, middle_s = 1 - span_s / 2;
    double predicted_ppb = long_window->kept[long_window->count - 1].prediction.slope_ppb;
    double variance_ns2 = square(LONG_NOISE_NS) + square(fmax(fit.floor_ns - level_ns, 0)) +
                          BEND_SHARE * wander_ppb2_per_s * pow(span_s, 3);

    for (enum side side = 0; side < SIDES; side++)
        variance_ns2 += square(queued_ns(sides[side], side, fit.slope_ppb));
    struct estimate middle = {
        .offset_ns = fit.offset_ns + fit.slope_ppb * (middle_s - fit.time_s) + predicted_ppb * middle_s,
        .slope_ppb = predicted_ppb + fit.slope_ppb,
        .variance_ns2 = variance_ns2,
        .slope_variance_ppb2 = 12 * variance_ns2 / square(span_s), /* as of a line through even points */
    };

    *estimate = estimate_after(middle, span_s / 2, 0);
    return fit.floor_ns >= MIN_FLOOR_NS;
}
