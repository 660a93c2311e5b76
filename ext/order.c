#include "order.h"

#include <stdlib.h>
#include <string.h>

#include "numbers.h"

static int compare_values(const void *one, const void *other)
{
    double a = *(const double *)one, b = *(const double *)other;

    return (a > b) - (a < b);
}

static int compare_ranked(const void *one, const void *other)
{
    const struct ranked *a = one, *b = other;
    int order = compare_values(&a->key, &b->key);

    return order ? order : (a->index > b->index) - (a->index < b->index);
}

void sort_values(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_values);
}

void sort_ranked(struct ranked *items, size_t count)
{
    qsort(items, count, sizeof *items, compare_ranked);
}

struct recent recent_last(const struct recent *recent, size_t count)
{
    struct recent last = {.count = MIN(count, recent->count)};

    memcpy(last.values, recent->values + recent->count - last.count, last.count * sizeof *last.values);
    return last;
}

void recent_add(struct recent *recent, double value, size_t limit)
{
    if (recent->count >= limit)
        *recent = recent_last(recent, limit - 1);
    recent->values[recent->count++] = value;
}

struct recent recent_sorted(struct recent recent)
{
    sort_values(recent.values, recent.count);
    return recent;
}

double recent_median(const struct recent *recent)
{
    struct recent sorted = recent_sorted(*recent);

    return (sorted.values[(sorted.count - 1) / 2] + sorted.values[sorted.count / 2]) / 2;
}
