#define _GNU_SOURCE
#include "steering.h"

#include <errno.h>
#include <math.h>
#include <sys/timex.h>
#include <time.h>
#include <unistd.h>

#include "clocks.h"

#define FREQ_PER_PPM 65536.0
#define MAX_FREQ_PPM 500.0 /* the kernel clamps `freq` here, and does not say so */
#define MAX_RATE 0.1       /* it refuses a `tick` further off than this */
#define MAX_ERROR_US 16000000
#define LOOPS (STA_PLL | STA_FLL | STA_PPSFREQ | STA_PPSTIME)
#define LEAPS (STA_INS | STA_DEL)

static int adjust(struct timex *request)
{
    return clock_adjtime(CLOCK_REALTIME, request) < 0 ? -1 : 0;
}

/* `tick` is the microseconds in one of this many ticks a second, so one more of them is this many ppm. */
static long ppm_per_tick(void)
{
    return sysconf(_SC_CLK_TCK);
}

int steering_read(struct discipline *discipline)
{
    struct timex now = {.modes = 0};
    int state = clock_adjtime(CLOCK_REALTIME, &now);

    if (state < 0)
        return -1;
    /* The flags stay set after a leap second, until a daemon clears them. */
    int leaps = state == TIME_OOP || state == TIME_WAIT ? 0 : now.status & LEAPS;

    *discipline = (struct discipline){
        .rate = ((double)(now.tick * ppm_per_tick() - 1000000) + (double)now.freq / FREQ_PER_PPM) / 1e6,
        .max_error_ns = now.maxerror < MAX_ERROR_US ? (int64_t)now.maxerror * 1000 : -1,
        .synchronised = state != TIME_ERROR && !(now.status & STA_UNSYNC) && now.maxerror < MAX_ERROR_US,
        .has_loop = now.status & LOOPS,
        .leap = leaps & STA_INS ? 1 : leaps & STA_DEL ? -1 : 0,
    };
    return 0;
}

int steering_try(void)
{
    struct timex now = {.modes = 0};

    return adjust(&now) ? -1 : adjust(&(struct timex){.modes = ADJ_ESTERROR, .esterror = now.esterror});
}

int steering_take(void)
{
    struct timex now = {.modes = 0};

    if (adjust(&now) || adjust(&(struct timex){.modes = ADJ_OFFSET_SINGLESHOT, .offset = 0}))
        return -1;
    int status = now.status & ~(LOOPS | LEAPS | STA_FREQHOLD);

    /* A loop's offset goes on being slewed away after the loop is off, but can be cleared only while it is on. */
    if (now.offset &&
        adjust(&(struct timex){.modes = ADJ_STATUS | ADJ_OFFSET, .status = status | STA_PLL | STA_FREQHOLD}))
        return -1;
    return adjust(&(struct timex){.modes = ADJ_STATUS, .status = status});
}

int steering_set_rate(double rate)
{
    if (isnan(rate)) {
        errno = EINVAL;
        return -1;
    }
    double ppm = fmin(fmax(rate, -MAX_RATE), MAX_RATE) * 1e6, unit = (double)ppm_per_tick();
    /* ntpd and systemd-timesyncd never look at `tick`, so it leaves its usual value only when it must. */
    double ticks = fabs(ppm) <= MAX_FREQ_PPM ? 0 : round(ppm / unit);

    return adjust(&(struct timex){.modes = ADJ_TICK | ADJ_FREQUENCY,
                                  .tick = lround(1e6 / unit + ticks),
                                  .freq = lround((ppm - ticks * unit) * FREQ_PER_PPM)});
}

int steering_step(int64_t step_ns)
{
    /* The kernel wants a fraction that is not negative. */
    int64_t fraction_ns = (step_ns % NS_PER_S + NS_PER_S) % NS_PER_S;

    return adjust(&(struct timex){.modes = ADJ_SETOFFSET | ADJ_NANO,
                                  .time = {(step_ns - fraction_ns) / NS_PER_S, fraction_ns}});
}

static long error_us(int64_t error_ns)
{
    return error_ns < 0 || error_ns / 1000 >= MAX_ERROR_US ? MAX_ERROR_US : (long)((error_ns + 999) / 1000);
}

int steering_vouch(int64_t max_error_ns, int64_t estimated_error_ns)
{
    struct timex now = {.modes = 0};
    bool synchronised = error_us(max_error_ns) < MAX_ERROR_US;

    if (adjust(&now))
        return -1;
    return adjust(&(struct timex){.modes = ADJ_MAXERROR | ADJ_ESTERROR | ADJ_STATUS,
                                  .maxerror = error_us(max_error_ns),
                                  .esterror = synchronised ? error_us(estimated_error_ns) : MAX_ERROR_US,
                                  .status = synchronised ? now.status & ~STA_UNSYNC : now.status | STA_UNSYNC});
}
