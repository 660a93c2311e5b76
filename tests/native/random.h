/* Seeded draws, so that a test always does the same. */
#include <math.h>
#include <stdlib.h>

static inline double uniform(void)
{
    return 1 - drand48();
}

static inline double normal(double sigma)
{
    return sigma * sqrt(-2 * log(uniform())) * cos(2 * M_PI * uniform());
}
