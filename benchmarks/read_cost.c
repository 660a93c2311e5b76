/* Prints the nanoseconds that clock_gettime and huygens_now take, in alternating blocks. */
#include <stdio.h>
#include <time.h>

#include <huygens.h>

#define CALLS 200000

static double ns_since(struct timespec began)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)(now.tv_sec - began.tv_sec) * 1e9 + (double)(now.tv_nsec - began.tv_nsec);
}

int main(void)
{
    huygens_clock *clock = huygens_open(NULL);
    struct huygens_time now;
    struct timespec began, system;

    for (int block = 0; block < 200; block++) {
        clock_gettime(CLOCK_MONOTONIC, &began);
        for (int i = 0; i < CALLS; i++)
            clock_gettime(CLOCK_REALTIME, &system);
        printf("%f ", ns_since(began) / CALLS);
        clock_gettime(CLOCK_MONOTONIC, &began);
        for (int i = 0; i < CALLS; i++)
            if (huygens_now(clock, &now))
                return 1;
        printf("%f\n", ns_since(began) / CALLS);
    }
    return 0;
}
