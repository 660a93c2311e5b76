/* The soft-margin SVM: the widest margin between forward and reverse probes.
 *
 * A forward probe shows offset + delay, so it lies above the offset; a reverse probe lies below. With slope f
 * and boundaries a and b the problem is
 *
 *     maximise    a - b - sum(over) / k_above - sum(under) / k_below - stiffness * f**2 / 2
 *     subject to  above - f t >= a - over,   below - f t <= b + under,   over >= 0,   under >= 0
 *
 * a nu-SVM whose margin is measured along the offset axis. For a given slope each side's best value is the
 * mean of its k innermost points. That leaves a concave function of the slope alone, which a few cutting
 * planes maximise exactly. */
#ifndef HUYGENS_SVM_H
#define HUYGENS_SVM_H

#include <stddef.h>

#define MAX_SVM_POINTS 4096

/* The two directions of a link. Outbound probes lie above the offset. */
enum side { OUTBOUND, INBOUND, SIDES };

/* Of a delay in the offset. */
static inline double sign_of(enum side side)
{
    return side == OUTBOUND ? 1 : -1;
}

struct point {
    double time_s, offset_ns;
};

/* From 1 to MAX_SVM_POINTS. */
struct points {
    const struct point *at;
    size_t count;
};

/* The centre line passes `offset_ns` at `time_s`, where an error in the slope does not move it. */
struct margin {
    double time_s, offset_ns, slope_ppb;
    double floor_ns;     /* half the width: the least one-way delay, if the path is symmetric */
    double variance_ns2; /* of the offset, and equally of the floor */
};

/* `stiffness` (ns per ppb squared, positive) holds the slope toward zero: subtract a known one first.
 * `share` is nu: how many of each side's points may lie inside the margin, from 0 to 1. */
typedef struct margin margin_fitter(const struct points sides[SIDES], double stiffness, double share);

margin_fitter svm_fit;

/* For comparison: the quickest probe each way, as NTP picks them. The SVM gives the slope and the variance. */
margin_fitter min_filter_fit;

#endif
