#include "svm.h"

#include "numbers.h"
#include "order.h"
#include "tuning.h"

struct boundary {
    double level_ns; /* at the support's mean time */
    double time_s, scatter_ns2;
};

/* The margin at one slope, and its tangent there. */
struct cut {
    double slope_ppb, margin_ns, gradient_s;
    struct boundary above, below;
};

static struct boundary find_boundary(struct points points, enum side side, double slope_ppb, double share)
{
    size_t support = (size_t)fmax(rint(share * (double)points.count), 1);
    size_t nearest = MIN(support + SVM_NOISE_POINTS, points.count);
    struct ranked inward[points.count];
    double level_ns = 0, time_s = 0;

    for (size_t i = 0; i < points.count; i++)
        inward[i] = (struct ranked){sign_of(side) * (points.at[i].offset_ns - slope_ppb * points.at[i].time_s), i};
    sort_ranked(inward, points.count);
    for (size_t i = 0; i < support; i++) {
        level_ns += inward[i].key;
        time_s += points.at[inward[i].index].time_s;
    }
    time_s /= (double)support;
    return (struct boundary){sign_of(side) * level_ns / (double)support + slope_ppb * time_s, time_s,
                             square(inward[nearest - 1].key - inward[0].key) / (double)nearest};
}

static struct cut cut_at(const struct points sides[SIDES], double slope_ppb, double share)
{
    struct boundary above = find_boundary(sides[OUTBOUND], OUTBOUND, slope_ppb, share);
    struct boundary below = find_boundary(sides[INBOUND], INBOUND, slope_ppb, share);
    double gradient_s = below.time_s - above.time_s;

    return (struct cut){slope_ppb, above.level_ns - below.level_ns + slope_ppb * gradient_s, gradient_s, above, below};
}

static double tangent_ns(const struct cut *cut, double slope_ppb)
{
    return cut->margin_ns + cut->gradient_s * (slope_ppb - cut->slope_ppb);
}

/* Maximises the lower of two tangents less the penalty. */
static double best_slope_ppb(const struct cut *left, const struct cut *right, double stiffness)
{
    double bend_s = left->gradient_s - right->gradient_s;

    if (bend_s <= 0)
        return left->gradient_s / stiffness;
    double crossing_ppb = left->slope_ppb + (tangent_ns(right, left->slope_ppb) - left->margin_ns) / bend_s;

    return clamp(crossing_ppb, right->gradient_s / stiffness, left->gradient_s / stiffness);
}

struct margin svm_fit(const struct points sides[SIDES], double stiffness, double share)
{
    struct cut cut = cut_at(sides, 0, share), left = cut, right = cut;

    for (int step = 0; step < SVM_MAX_STEPS; step++) {
        double slope_ppb = best_slope_ppb(&left, &right, stiffness);

        cut = cut_at(sides, slope_ppb, share);
        if (fmin(tangent_ns(&left, slope_ppb), tangent_ns(&right, slope_ppb)) - cut.margin_ns <= SVM_TOLERANCE_NS)
            break;
        if (cut.gradient_s > stiffness * slope_ppb)
            left = cut;
        else
            right = cut;
    }
    /* Each boundary's points are taken as uniform over their range, and the centre is the mean of the two. */
    return (struct margin){.time_s = (cut.above.time_s + cut.below.time_s) / 2,
                           .offset_ns = (cut.above.level_ns + cut.below.level_ns) / 2,
                           .slope_ppb = cut.slope_ppb,
                           .floor_ns = cut.margin_ns / 2,
                           .variance_ns2 = (cut.above.scatter_ns2 + cut.below.scatter_ns2) / (12 * 4)};
}

struct margin min_filter_fit(const struct points sides[SIDES], double stiffness, double share)
{
    struct margin fit = svm_fit(sides, stiffness, share);
    struct cut hard = cut_at(sides, fit.slope_ppb, 0);

    fit.floor_ns = hard.margin_ns / 2;
    fit.offset_ns = hard.above.level_ns + fit.slope_ppb * (fit.time_s - hard.above.time_s) - fit.floor_ns;
    return fit;
}
