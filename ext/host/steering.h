/* The kernel's discipline of the system clock. Nothing else in the project can change a clock.
 *
 * Each function returns 0, or -1 and sets errno.
 */
#ifndef HUYGENS_STEERING_H
#define HUYGENS_STEERING_H

#include <stdbool.h>
#include <stdint.h>

struct discipline {
    double rate;          /* what the system clock gains on the oscillator, by `tick` and `freq` together */
    int64_t max_error_ns; /* as its last writer left it, and grown since; negative at its limit, as after a step */
    bool synchronised;    /* STA_UNSYNC is clear, and `maxerror` is below its limit */
    bool has_loop;        /* one of the kernel's own loops is on, as ntpd and systemd-timesyncd leave it */
    int leap;             /* seconds to be inserted at the coming midnight: 1, -1 or 0 */
};

/* Needs no capability. */
int steering_read(struct discipline *discipline);

/* Changes nothing, and fails as the others would without CAP_SYS_TIME. */
int steering_try(void);

/* Ends what an earlier daemon left running: the kernel's loops, a slew, and an announced leap second. */
int steering_take(void);

int steering_set_rate(double rate);
int steering_step(int64_t step_ns);

/* States the distance from UTC. A negative limit, or one past the kernel's 16 s, means unsynchronised. */
int steering_vouch(int64_t max_error_ns, int64_t estimated_error_ns);

#endif
