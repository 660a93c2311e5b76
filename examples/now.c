/* Prints mesh time in nanoseconds, and then its bound.
 *
 *     cc -o now now.c $(pkg-config --cflags --libs huygens)
 */
#include <inttypes.h>
#include <stdio.h>

#include <huygens.h>

int main(void)
{
    huygens_clock *clock = huygens_open(NULL);
    struct huygens_time now;

    if (!clock) {
        perror("now");
        return 1;
    }
    int result = huygens_now(clock, &now);

    if (result == HUYGENS_OK)
        printf("%" PRId64 " %" PRId64 "\n", now.ns, now.bound_ns);
    else
        fprintf(stderr, "now: %s\n", huygens_strerror(result));
    huygens_close(clock);
    return result != HUYGENS_OK;
}
