/* The fake kernel's adjtimex(2), as that page describes it. No request ever reaches the real one. */
#include "fake_kernel.h"

#include <stdlib.h>
#include <sys/timex.h>

#define MAX_FREQ (500L << 16)
#define MAX_ERROR_US 16000000

static int64_t clamp(int64_t value, int64_t least, int64_t most)
{
    return value < least ? least : value > most ? most : value;
}

static void change_course(int64_t step_ns)
{
    volatile struct course *course = &plan->by_host;
    struct change last = course->changes[course->count - 1];
    int64_t now_ns = true_now_ns();

    if (course->count == MAX_CHANGES)
        abort();
    course->changes[course->count] = (struct change){
        now_ns, 0, last.offset_ns + (int64_t)(last.rate * (double)(now_ns - last.from_ns)) + step_ns,
        ((double)(plan->timex.tick - 10000) * 100 + (double)plan->timex.freq / 65536) / 1e6};
    course->count++;
}

static int write_request(const struct timex *request)
{
    unsigned modes = request->modes;
    int64_t unit_ns = modes & ADJ_NANO ? 1 : 1000, fraction_ns = request->time.tv_usec * unit_ns;

    if (modes == ADJ_OFFSET_SINGLESHOT) {
        plan->timex.adjtime = request->offset;
        return 0;
    }
    if ((modes & ADJ_TICK && (request->tick < 9000 || request->tick > 11000)) ||
        (modes & ADJ_SETOFFSET && (fraction_ns < 0 || fraction_ns >= GIGA)))
        return refuse(EINVAL);
    if (modes & ADJ_STATUS)
        plan->timex.status = (plan->timex.status & STA_RONLY) | (request->status & ~STA_RONLY);
    if (modes & ADJ_OFFSET && plan->timex.status & STA_PLL)
        plan->timex.offset = request->offset;
    if (modes & ADJ_MAXERROR)
        plan->timex.maxerror = clamp(request->maxerror, 0, MAX_ERROR_US);
    if (modes & ADJ_ESTERROR)
        plan->timex.esterror = clamp(request->esterror, 0, MAX_ERROR_US);
    if (modes & ADJ_TICK)
        plan->timex.tick = request->tick;
    if (modes & ADJ_FREQUENCY)
        plan->timex.freq = clamp(request->freq, -MAX_FREQ, MAX_FREQ);
    if (modes & (ADJ_TICK | ADJ_FREQUENCY | ADJ_SETOFFSET))
        change_course(modes & ADJ_SETOFFSET ? request->time.tv_sec * GIGA + fraction_ns : 0);
    plan->timex.steps += !!(modes & ADJ_SETOFFSET);
    return 0;
}

int clock_adjtime(clockid_t clock, struct timex *request)
{
    if (plan->clock_calls_denied || clock != CLOCK_REALTIME || (request->modes && !plan->timex.allowed))
        return refuse(EPERM);
    if (request->modes && write_request(request))
        return -1;
    plan->timex.writes += !!request->modes;
    *request = (struct timex){.tick = plan->timex.tick, .freq = plan->timex.freq, .status = (int)plan->timex.status,
                              .maxerror = plan->timex.maxerror, .esterror = plan->timex.esterror,
                              .offset = plan->timex.offset};
    return request->status & STA_UNSYNC ? TIME_ERROR : request->status & STA_INS ? TIME_INS : TIME_OK;
}

int adjtimex(struct timex *request)
{
    return clock_adjtime(CLOCK_REALTIME, request);
}
