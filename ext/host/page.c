#include "page.h"

#include <math.h>
#include <stddef.h>
#include <string.h>

_Static_assert(sizeof(struct segment) == 128 && sizeof(struct knot) == 40, "the layout is a published format");
_Static_assert(offsetof(struct page, segments) == 64, "the layout is a published format");

/* Readers leave the oldest entries alone, since the writer overwrites those next. */
#define RING_MARGIN 64
#define HEARTBEAT_NS (3 * NS_PER_S)
#define HISTORY_NS (3660 * NS_PER_S)
#define LEAD_NS 500000
/* Less than this between the system clock and its extrapolation is reading noise. */
#define NOISE_NS 200
#define LARGEST_NS 1e18
/* Once a segment is stale the mesh no longer waits for its host, and may leave it this fast. */
#define HOLDOVER_NS 60e9
#define STALE_DRIFT 2000e-6

void page_format(struct page *page, const char *boot_id)
{
    memset(page, 0, sizeof *page);
    memcpy(page->magic, PAGE_MAGIC, sizeof page->magic);
    memcpy(page->boot_id, boot_id, BOOT_ID_SIZE);
    page->version = PAGE_VERSION;
}

bool page_is_usable(const struct page *page, const char *boot_id)
{
    return memcmp(page->magic, PAGE_MAGIC, sizeof page->magic) == 0 && page->version == PAGE_VERSION &&
           (!boot_id[0] || memcmp(page->boot_id, boot_id, BOOT_ID_SIZE) == 0);
}

/* Rounds down, and stays defined whatever a damaged page holds. */
static int64_t whole_ns(double ns)
{
    if (!(fabs(ns) < LARGEST_NS))
        return (int64_t)LARGEST_NS;
    return (int64_t)ns - (ns < (double)(int64_t)ns);
}

/* The same for what cannot be negative, in fewer instructions. */
static int64_t size_ns(double ns)
{
    return (int64_t)(fabs(ns) < LARGEST_NS ? fabs(ns) : LARGEST_NS);
}

static uint64_t count_of(const _Atomic uint64_t *count)
{
    return atomic_load_explicit((_Atomic uint64_t *)count, memory_order_acquire);
}

static uint64_t oldest_of(uint64_t count, uint64_t capacity)
{
    return count > capacity - RING_MARGIN ? count - (capacity - RING_MARGIN) : 0;
}

/* Whether the writer may have reached entries that a reader took to be there when it saw `seen`. */
static bool overtaken(const _Atomic uint64_t *count, uint64_t seen)
{
    atomic_thread_fence(memory_order_acquire);
    return count_of(count) - seen >= RING_MARGIN;
}

static const struct knot *knot_at(const struct page *page, uint64_t index)
{
    return &page->knots[index % PAGE_KNOTS];
}

bool page_add_segment(struct page *page, const struct segment *segment, int64_t raw_ns)
{
    uint64_t count = count_of(&page->segment_count);

    if (segment->start_ns < raw_ns + LEAD_NS)
        return false;
    page->segments[count % PAGE_SEGMENTS] = *segment;
    atomic_store_explicit(&page->segment_count, count + 1, memory_order_release);
    return true;
}

/* How far the system clock is from the line extrapolated from a knot. */
static int64_t residual_ns(const struct knot *knot, int64_t raw_ns, int64_t system_ns)
{
    return whole_ns(fabs((double)(system_ns - knot->system_ns) - (double)(raw_ns - knot->raw_ns) * (1 + knot->rate)));
}

void page_add_knot(struct page *page, struct knot knot)
{
    uint64_t count = count_of(&page->knot_count);
    const struct knot *last = knot_at(page, count - 1);

    if (knot.uncertainty_ns < 0)
        knot.uncertainty_ns = count ? residual_ns(last, knot.raw_ns, knot.system_ns) : 0;
    knot.run_start = count && knot.system_ns > last->system_ns ? last->run_start : count;
    page->knots[count % PAGE_KNOTS] = knot;
    atomic_store_explicit(&page->knot_count, count + 1, memory_order_release);
}

static enum outcome why_no_time(const struct page *page, int64_t raw_ns)
{
    uint64_t knots = count_of(&page->knot_count);

    return knots && raw_ns - knot_at(page, knots - 1)->raw_ns < HEARTBEAT_NS ? OUTCOME_NOT_SYNCED
                                                                             : OUTCOME_NOT_RUNNING;
}

enum outcome page_find(const struct page *page, int64_t raw_ns, struct segment *segment)
{
    uint64_t count, low;

    do {
        count = count_of(&page->segment_count);
        if (!count)
            return why_no_time(page, raw_ns);
        uint64_t high = count - 1;

        low = page->segments[high % PAGE_SEGMENTS].start_ns <= raw_ns ? high : oldest_of(count, PAGE_SEGMENTS);
        while (low < high) {
            uint64_t middle = high - (high - low) / 2;

            if (page->segments[middle % PAGE_SEGMENTS].start_ns <= raw_ns)
                low = middle;
            else
                high = middle - 1;
        }
        *segment = page->segments[low % PAGE_SEGMENTS];
    } while (overtaken(&page->segment_count, count));
    return segment->start_ns <= raw_ns ? OUTCOME_OK : OUTCOME_NOT_SYNCED;
}

static double lag_ns(const struct segment *segment, int64_t age_ns)
{
    return age_ns < segment->slew_ns ? (double)segment->lag_ns * (1 - (double)age_ns / (double)segment->slew_ns) : 0;
}

static double bound_ns(const struct segment *segment, int64_t age_ns)
{
    return (double)segment->bound_ns + segment->drift * (double)age_ns + fabs(lag_ns(segment, age_ns));
}

/* For how long the segment has been both past its holdover and past max_bound_ns. */
static double stale_ns(const struct segment *segment, int64_t age_ns)
{
    double overdue_ns = (double)age_ns - ((double)segment->synced_until_ns - (double)segment->start_ns + HOLDOVER_NS);

    if (overdue_ns <= 0 || !(segment->drift > 0))
        return 0;
    double within_ns = ((double)segment->max_bound_ns - (double)segment->bound_ns) / segment->drift;

    return fmax(fmin(overdue_ns, (double)age_ns - within_ns), 0);
}

int64_t segment_ns(const struct segment *segment, int64_t raw_ns)
{
    int64_t age_ns = raw_ns - segment->start_ns;

    return segment->mesh_ns + age_ns + whole_ns(segment->rate * (double)age_ns + lag_ns(segment, age_ns));
}

enum state segment_state(const struct segment *segment, int64_t raw_ns)
{
    double bound = bound_ns(segment, raw_ns - segment->start_ns);

    if (!(bound >= 0 && bound <= (double)segment->max_bound_ns))
        return STATE_UNSYNCED;
    return raw_ns < segment->synced_until_ns ? STATE_SYNCED : STATE_HOLDOVER;
}

struct reading segment_read(const struct segment *segment, int64_t raw_ns)
{
    int64_t age_ns = raw_ns - segment->start_ns;
    int64_t bound = size_ns(bound_ns(segment, age_ns) + STALE_DRIFT * stale_ns(segment, age_ns)) + 1;
    double lag = lag_ns(segment, age_ns), error = segment->error_ns + segment->error_rate * (double)age_ns;
    double age = (double)age_ns, wandered = segment->wander * (1e-27 / 3) * age * (age * age);
    /* The references drift away too. */
    int64_t drifted_ns = size_ns((segment->drift + segment->utc_drift_ppm * 1e-6) * (double)age_ns);

    return (struct reading){
        .ns = segment_ns(segment, raw_ns),
        .error_ns = size_ns(sqrt(error * error + lag * lag + wandered)) + 1,
        .bound_ns = bound,
        .utc_bound_ns = segment->utc_margin_ns < 0 ? -1 : bound + segment->utc_margin_ns + drifted_ns,
        .timescale = segment->timescale,
        .state = segment_state(segment, raw_ns),
    };
}

/* The instants at which the system clock showed one reading. */
struct matches {
    int count;
    int64_t raw_ns, uncertainty_ns;
};

static void match(struct matches *matches, int64_t raw_ns, int64_t uncertainty_ns)
{
    *matches = (struct matches){matches->count + 1, raw_ns, uncertainty_ns};
}

/* Looks between two knots. If the clock was stepped there, the reading lies on the line that leaves
 * `start` or on the one that reaches `end`; where both are possible the uncertainty goes into the bound. */
static void match_between(const struct knot *start, const struct knot *end, int64_t system_ns,
                          struct matches *matches)
{
    double span = (double)(end->raw_ns - start->raw_ns), shown = (double)(end->system_ns - start->system_ns);
    double since = (double)(system_ns - start->system_ns), until = (double)(end->system_ns - system_ns);
    double early = since / (1 + start->rate), late = until / (1 + start->rate);
    bool before_step = early > 0 && early <= span, after_step = late >= 0 && late < span;
    bool between = since > 0 && until >= 0;

    if (between && (!end->uncertainty_ns || (before_step && after_step) || (double)end->uncertainty_ns < span / 8))
        match(matches, start->raw_ns + whole_ns(since / shown * span + 0.5), end->uncertainty_ns);
    else if (end->uncertainty_ns && after_step)
        match(matches, end->raw_ns - whole_ns(late), whole_ns(fmin((double)end->uncertainty_ns, late)));
    else if (end->uncertainty_ns && before_step)
        match(matches, start->raw_ns + whole_ns(early), whole_ns(fmin((double)end->uncertainty_ns, early)));
}

static void match_in_run(const struct page *page, uint64_t first, uint64_t last, int64_t system_ns,
                         struct matches *matches)
{
    if (system_ns <= knot_at(page, first)->system_ns || system_ns > knot_at(page, last)->system_ns)
        return;
    while (last - first > 1) {
        uint64_t middle = first + (last - first) / 2;

        if (knot_at(page, middle)->system_ns < system_ns)
            first = middle;
        else
            last = middle;
    }
    match_between(knot_at(page, first), knot_at(page, last), system_ns, matches);
}

static struct matches find_matches(const struct page *page, uint64_t count, int64_t system_ns, struct bracket now)
{
    struct matches matches = {0};
    uint64_t oldest = oldest_of(count, PAGE_KNOTS), last = count - 1;
    const struct knot *newest = knot_at(page, last);

    if (now.raw_ns > newest->raw_ns) {
        int64_t uncertainty_ns = residual_ns(newest, now.raw_ns, now.system_ns);
        struct knot fresh = {.raw_ns = now.raw_ns, .system_ns = now.system_ns,
                             .uncertainty_ns = uncertainty_ns > NOISE_NS + now.width_ns ? uncertainty_ns : 0};

        match_between(newest, &fresh, system_ns, &matches);
    }
    for (;;) {
        uint64_t first = knot_at(page, last)->run_start;

        if (first < oldest || first > last)
            first = oldest;
        match_in_run(page, first, last, system_ns, &matches);
        if (first == oldest || now.raw_ns - knot_at(page, first)->raw_ns > HISTORY_NS)
            return matches;
        match_between(knot_at(page, first - 1), knot_at(page, first), system_ns, &matches);
        last = first - 1;
    }
}

enum outcome page_convert(const struct page *page, int64_t system_ns, struct bracket now, struct reading *reading)
{
    struct segment segment;
    struct matches matches;
    enum outcome outcome = page_find(page, now.raw_ns, &segment);
    uint64_t count;

    if (outcome != OUTCOME_OK)
        return outcome;
    do {
        count = count_of(&page->knot_count);
        if (!count || system_ns < 0)
            return OUTCOME_OUT_OF_RANGE;
        matches = find_matches(page, count, system_ns, now);
    } while (overtaken(&page->knot_count, count));
    if (matches.count > 1)
        return OUTCOME_AMBIGUOUS;
    if (!matches.count || now.raw_ns - matches.raw_ns > HISTORY_NS ||
        page_find(page, matches.raw_ns, &segment) != OUTCOME_OK)
        return OUTCOME_OUT_OF_RANGE;
    segment.bound_ns += matches.uncertainty_ns;
    segment.error_ns = hypot(segment.error_ns, (double)matches.uncertainty_ns / 4);
    *reading = segment_read(&segment, matches.raw_ns);
    return OUTCOME_OK;
}
