/* Fits one margin to many seconds' quickest probes, for when a single window has none that met no queue. */
#ifndef HUYGENS_LONG_WINDOW_H
#define HUYGENS_LONG_WINDOW_H

#include "kalman.h"
#include "sample_filter.h"

/* Starts as zeros. */
struct long_window {
    size_t count;
    struct kept_window {
        struct prediction prediction; /* that its points are measured from */
        struct point points[SIDES][LONG_WINDOW_POINTS];
    } kept[MAX_LONG_WINDOWS];
};

void long_window_add(struct long_window *long_window, struct prediction prediction, const struct window *window);

/* The offset one second after the last window's origin, less that of its prediction. False if there is none.
 * `level_ns` is the path's usual floor. */
bool long_window_fit(const struct long_window *long_window, margin_fitter *fit_margin, double level_ns,
                     double wander_ppb2_per_s, struct estimate *estimate);

#endif
