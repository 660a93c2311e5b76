/* Small arithmetic that the probing and the estimator share. */
#ifndef HUYGENS_NUMBERS_H
#define HUYGENS_NUMBERS_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

static inline double square(double value)
{
    return value * value;
}

static inline double clamp(double value, double low, double high)
{
    return fmin(fmax(value, low), high);
}

static inline double seconds(int64_t ns)
{
    return (double)ns / 1e9;
}

/* Defined for any value, since a peer's stamps may be corrupt. */
static inline int64_t round_ns(double ns)
{
    return llrint(clamp(ns, -0x1p62, 0x1p62));
}

/* Another clock against a host's oscillator, as messages.Line. */
struct line {
    int64_t raw_ns, ns;
    double rate;
};

static inline int64_t line_at(struct line line, int64_t raw_ns)
{
    return line.ns + (raw_ns - line.raw_ns) + round_ns(line.rate * (double)(raw_ns - line.raw_ns));
}

#endif
