/* What the steering functions ask of the kernel. This program defines the call itself, so none gets there. */
#define _GNU_SOURCE
#include <math.h>
#include <sys/timex.h>
#include <time.h>

#include "check.h"
#include "clocks.h"
#include "steering.h"

static struct timex kernel, written;
static int state = TIME_OK;

int clock_adjtime(clockid_t clock, struct timex *request)
{
    CHECK(clock == CLOCK_REALTIME);
    if (request->modes)
        written = *request;
    *request = kernel;
    return state;
}

int main(void)
{
    const double ppms[] = {0, -0.001, 499.9, -500, 500.1, -2049.5, 83333.3, -100000};
    const int64_t steps_ns[] = {1, -1, -NS_PER_S, 2300000000, -2300000000, -3153600000 * NS_PER_S - 7};
    struct discipline read;

    for (size_t i = 0; i < sizeof ppms / sizeof *ppms; i++) {
        CHECK(steering_set_rate(ppms[i] / 1e6) == 0 && labs(written.freq) <= 500L << 16);
        CHECK((written.tick == 10000) == (fabs(ppms[i]) <= 500));
        kernel = written;
        CHECK(steering_read(&read) == 0 && fabs(read.rate * 1e6 - ppms[i]) < 1e-4);
    }
    CHECK(steering_set_rate(INFINITY) == 0 && written.tick == 11000 && steering_set_rate(NAN) == -1);
    for (size_t i = 0; i < sizeof steps_ns / sizeof *steps_ns; i++) {
        CHECK(steering_step(steps_ns[i]) == 0 && written.time.tv_usec >= 0 && written.time.tv_usec < NS_PER_S);
        CHECK(written.modes & ADJ_NANO && written.time.tv_sec * NS_PER_S + written.time.tv_usec == steps_ns[i]);
    }
    kernel.status = STA_PLL | STA_UNSYNC;
    CHECK(steering_vouch(1001, 1) == 0 && written.maxerror == 2 && written.esterror == 1 && written.status == STA_PLL);
    kernel.status = 0;
    CHECK(steering_vouch(INT64_MAX, 1) == 0 && written.maxerror == 16000000 && written.status == STA_UNSYNC);
    CHECK(steering_vouch(-1, -1) == 0 && written.maxerror == 16000000 && written.status == STA_UNSYNC);
    kernel = (struct timex){.status = STA_DEL | STA_UNSYNC, .maxerror = 7};
    CHECK(steering_read(&read) == 0 && read.leap == -1 && read.max_error_ns == 7000 && !read.synchronised);
    kernel = (struct timex){.status = STA_INS, .maxerror = 16000000};
    CHECK(steering_read(&read) == 0 && read.leap == 1 && read.max_error_ns < 0 && !read.synchronised);
    state = TIME_WAIT;
    CHECK(steering_read(&read) == 0 && read.leap == 0);
    return 0;
}
