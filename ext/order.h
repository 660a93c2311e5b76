/* Sorting, and short histories. */
#ifndef HUYGENS_ORDER_H
#define HUYGENS_ORDER_H

#include <stddef.h>

#define RECENT_VALUES 16

struct ranked {
    double key;
    size_t index;
};

/* The oldest comes first. */
struct recent {
    size_t count;
    double values[RECENT_VALUES];
};

/* Both sort in ascending order. Equal keys go by their indexes. */
void sort_values(double *values, size_t count);
void sort_ranked(struct ranked *items, size_t count);

/* Keeps the last `limit` values. */
void recent_add(struct recent *recent, double value, size_t limit);
struct recent recent_last(const struct recent *recent, size_t count);
struct recent recent_sorted(struct recent recent);
/* Of one value or more. */
double recent_median(const struct recent *recent);

#endif
