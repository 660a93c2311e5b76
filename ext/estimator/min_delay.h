/* Watches an edge's floor delay, to tell a change in the path from a change in the clocks.
 *
 * Clocks cannot move the floor. So a window whose floor is x too high has an offset that is wrong by up to x,
 * and a floor that moves and stays is a new path, whose step in offset must not be believed. A floor that
 * rises and wanders is a standing queue: it never becomes the level, and its windows count for little. */
#ifndef HUYGENS_MIN_DELAY_H
#define HUYGENS_MIN_DELAY_H

#include <stdbool.h>

#include "order.h"

struct min_delay {
    struct recent accepted_ns, rejected_ns, changes_ns;
    double level_ns, middle_ns, spread_ns, gate_ns, last_ns;
    bool is_detour;
    double base_ns; /* the level before the path got slower */
};

void min_delay_start(struct min_delay *floor, double first_ns);
/* Whether a window belongs to the present level. */
bool min_delay_accept(struct min_delay *floor, double floor_ns);
/* Takes the level of the windows that were not accepted, if they show one. */
bool min_delay_move(struct min_delay *floor);
/* How much slower than at its best the path now is; it may be asymmetric by as much. */
double min_delay_detour_ns(const struct min_delay *floor);
/* What a window's floor adds to the variance of its offset. */
double min_delay_variance_ns2(const struct min_delay *floor, double floor_ns);
/* Improves a guess at the queueing in a thin window. */
double min_delay_queued_ns2(const struct min_delay *floor, double floor_ns, double guess_ns2);

#endif
