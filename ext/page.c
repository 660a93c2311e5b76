#include "page.h"

#include <math.h>
#include <stddef.h>
#include <string.h>

_Static_assert(sizeof(struct piece) == 128 && sizeof(struct knot) == 40, "the layout is a published format");
_Static_assert(offsetof(struct page, pieces) == 64, "the layout is a published format");

/* Readers leave the oldest entries alone, since the writer overwrites those next. */
#define RING_MARGIN 64
#define HEARTBEAT_NS (3 * NS_PER_S)
#define HISTORY_NS (3660 * NS_PER_S)
#define LEAD_NS 500000
/* Less than this between the system clock and its expected course is reading noise. */
#define NOISE_NS 200
#define LARGEST_NS 1e18
/* Once a piece is stale the mesh no longer waits for its host, and may leave it this fast. */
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

bool page_add_piece(struct page *page, const struct piece *piece, int64_t raw_ns)
{
    uint64_t count = count_of(&page->piece_count);

    if (piece->start_ns < raw_ns + LEAD_NS)
        return false;
    page->pieces[count % PAGE_PIECES] = *piece;
    atomic_store_explicit(&page->piece_count, count + 1, memory_order_release);
    return true;
}

/* How far the system clock is from the course that it had at a knot. */
static int64_t surprise_ns(const struct knot *knot, int64_t raw_ns, int64_t system_ns)
{
    return whole_ns(fabs((double)(system_ns - knot->system_ns) - (double)(raw_ns - knot->raw_ns) * (1 + knot->rate)));
}

void page_add_knot(struct page *page, struct knot knot)
{
    uint64_t count = count_of(&page->knot_count);
    const struct knot *last = knot_at(page, count - 1);

    if (knot.doubt_ns < 0)
        knot.doubt_ns = count ? surprise_ns(last, knot.raw_ns, knot.system_ns) : 0;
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

enum outcome page_find(const struct page *page, int64_t raw_ns, struct piece *piece)
{
    uint64_t count, low;

    do {
        count = count_of(&page->piece_count);
        if (!count)
            return why_no_time(page, raw_ns);
        uint64_t high = count - 1;

        low = page->pieces[high % PAGE_PIECES].start_ns <= raw_ns ? high : oldest_of(count, PAGE_PIECES);
        while (low < high) {
            uint64_t middle = high - (high - low) / 2;

            if (page->pieces[middle % PAGE_PIECES].start_ns <= raw_ns)
                low = middle;
            else
                high = middle - 1;
        }
        *piece = page->pieces[low % PAGE_PIECES];
    } while (overtaken(&page->piece_count, count));
    return piece->start_ns <= raw_ns ? OUTCOME_OK : OUTCOME_NOT_SYNCED;
}

static double lag_ns(const struct piece *piece, int64_t age_ns)
{
    return age_ns < piece->slew_ns ? (double)piece->lag_ns * (1 - (double)age_ns / (double)piece->slew_ns) : 0;
}

static double bound_ns(const struct piece *piece, int64_t age_ns)
{
    return (double)piece->bound_ns + piece->drift * (double)age_ns + fabs(lag_ns(piece, age_ns));
}

/* For how long the piece has been both past its holdover and past max_bound_ns. */
static double stale_ns(const struct piece *piece, int64_t age_ns)
{
    double overdue_ns = (double)age_ns - ((double)piece->synced_until_ns - (double)piece->start_ns + HOLDOVER_NS);

    if (overdue_ns <= 0 || !(piece->drift > 0))
        return 0;
    double within_ns = ((double)piece->max_bound_ns - (double)piece->bound_ns) / piece->drift;

    return fmax(fmin(overdue_ns, (double)age_ns - within_ns), 0);
}

int64_t piece_ns(const struct piece *piece, int64_t raw_ns)
{
    int64_t age_ns = raw_ns - piece->start_ns;

    return piece->mesh_ns + age_ns + whole_ns(piece->rate * (double)age_ns + lag_ns(piece, age_ns));
}

enum state piece_state(const struct piece *piece, int64_t raw_ns)
{
    double bound = bound_ns(piece, raw_ns - piece->start_ns);

    if (!(bound >= 0 && bound <= (double)piece->max_bound_ns))
        return STATE_UNSYNCED;
    return raw_ns < piece->synced_until_ns ? STATE_SYNCED : STATE_HOLDOVER;
}

struct reading piece_read(const struct piece *piece, int64_t raw_ns)
{
    int64_t age_ns = raw_ns - piece->start_ns;
    int64_t bound = whole_ns(bound_ns(piece, age_ns) + STALE_DRIFT * stale_ns(piece, age_ns)) + 1;
    double lag = lag_ns(piece, age_ns), error = piece->error_ns + piece->error_rate * (double)age_ns;
    double age_s = (double)age_ns / NS_PER_S;
    /* The references drift away too. */
    int64_t coasted_ns = whole_ns((piece->drift + piece->utc_drift_ppm * 1e-6) * (double)age_ns);

    return (struct reading){
        .ns = piece_ns(piece, raw_ns),
        .error_ns = whole_ns(sqrt(error * error + lag * lag + piece->wander * age_s * age_s * age_s / 3)) + 1,
        .bound_ns = bound,
        .utc_bound_ns = piece->utc_margin_ns < 0 ? -1 : bound + piece->utc_margin_ns + coasted_ns,
        .timescale = piece->timescale,
        .state = piece_state(piece, raw_ns),
    };
}

/* The instants at which the system clock showed one reading. */
struct matches {
    int count;
    int64_t raw_ns, doubt_ns;
};

static void match(struct matches *matches, int64_t raw_ns, int64_t doubt_ns)
{
    *matches = (struct matches){matches->count + 1, raw_ns, doubt_ns};
}

/* Looks between two knots. If the clock was stepped there, the reading lies on the course that leaves
 * `start` or on the one that reaches `end`; where both are possible the doubt goes into the bound. */
static void match_between(const struct knot *start, const struct knot *end, int64_t system_ns,
                          struct matches *matches)
{
    double span = (double)(end->raw_ns - start->raw_ns), shown = (double)(end->system_ns - start->system_ns);
    double since = (double)(system_ns - start->system_ns), until = (double)(end->system_ns - system_ns);
    double early = since / (1 + start->rate), late = until / (1 + start->rate);
    bool before_step = early > 0 && early <= span, after_step = late >= 0 && late < span;
    bool between = since > 0 && until >= 0;

    if (between && (!end->doubt_ns || (before_step && after_step) || (double)end->doubt_ns < span / 8))
        match(matches, start->raw_ns + whole_ns(since / shown * span + 0.5), end->doubt_ns);
    else if (end->doubt_ns && after_step)
        match(matches, end->raw_ns - whole_ns(late), whole_ns(fmin((double)end->doubt_ns, late)));
    else if (end->doubt_ns && before_step)
        match(matches, start->raw_ns + whole_ns(early), whole_ns(fmin((double)end->doubt_ns, early)));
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
    const struct knot *tip = knot_at(page, last);

    if (now.raw_ns > tip->raw_ns) {
        int64_t doubt_ns = surprise_ns(tip, now.raw_ns, now.system_ns);
        struct knot fresh = {.raw_ns = now.raw_ns, .system_ns = now.system_ns,
                             .doubt_ns = doubt_ns > NOISE_NS + now.width_ns ? doubt_ns : 0};

        match_between(tip, &fresh, system_ns, &matches);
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
    struct piece piece;
    struct matches matches;
    enum outcome outcome = page_find(page, now.raw_ns, &piece);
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
        page_find(page, matches.raw_ns, &piece) != OUTCOME_OK)
        return OUTCOME_OUT_OF_RANGE;
    piece.bound_ns += matches.doubt_ns;
    piece.error_ns = hypot(piece.error_ns, (double)matches.doubt_ns / 4);
    *reading = piece_read(&piece, matches.raw_ns);
    return OUTCOME_OK;
}
