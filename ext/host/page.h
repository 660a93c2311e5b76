/* The shared page: mesh time for any process, with no lock and no system call.
 *
 * Two append-only rings. The writer fills the next entry and then raises the count, so a writer that
 * dies half way has published nothing and no reader waits for it. docs/reference/formats.md is the reference.
 */
#ifndef HUYGENS_PAGE_H
#define HUYGENS_PAGE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "clocks.h"

#define PAGE_MAGIC "HUYGPAGE"
#define PAGE_VERSION 1
#define PAGE_SEGMENTS 8192
#define PAGE_KNOTS 32768
#define BOOT_ID_SIZE 36
/* Readers hide a step back up to this size, which a daemon frozen as it publishes can leave. */
#define CLAMP_NS 1000000

/* Mesh time from start_ns on: a straight line, plus a lag that is slewed away. */
struct segment {
    int64_t start_ns; /* on CLOCK_MONOTONIC_RAW, like synced_until_ns */
    int64_t mesh_ns;
    double rate;
    int64_t lag_ns, slew_ns;
    int64_t bound_ns;
    double drift;
    double error_ns, error_rate, wander; /* wander is in ns^2 per s^3 */
    int64_t synced_until_ns, max_bound_ns;
    int64_t utc_margin_ns; /* negative if unknown */
    uint64_t timescale;
    uint8_t daemon_private[14];
    uint16_t utc_drift_ppm; /* how far this line's rate may be from UTC's, beyond `drift` */
};

/* A sample of the system clock. It is linear from the knot before, to within uncertainty_ns. */
struct knot {
    int64_t raw_ns, system_ns, uncertainty_ns;
    double rate;
    uint64_t run_start; /* the first knot since the system clock last went backward */
};

struct page {
    char magic[8];
    uint32_t version;
    char boot_id[BOOT_ID_SIZE];
    _Atomic uint64_t segment_count, knot_count;
    struct segment segments[PAGE_SEGMENTS];
    struct knot knots[PAGE_KNOTS];
};

enum state { STATE_SYNCED, STATE_HOLDOVER, STATE_UNSYNCED };

enum outcome {
    OUTCOME_OK,
    OUTCOME_NOT_RUNNING,
    OUTCOME_NOT_SYNCED,
    OUTCOME_OUT_OF_RANGE,
    OUTCOME_AMBIGUOUS,
};

struct reading {
    int64_t ns, error_ns, bound_ns;
    int64_t utc_bound_ns; /* negative if unknown */
    uint64_t timescale;
    enum state state;
};

/* A reading that a reader holds back is that much further from the page's time. */
static inline void reading_hold_back(struct reading *reading, int64_t added_ns)
{
    reading->ns += added_ns;
    reading->bound_ns += added_ns;
    if (reading->utc_bound_ns >= 0)
        reading->utc_bound_ns += added_ns;
}

void page_format(struct page *page, const char *boot_id);
/* A reader without /proc passes an empty boot id, and has to trust the page. */
bool page_is_usable(const struct page *page, const char *boot_id);

/* Refuses a segment that is not still in the future: readers may have used the old one past its start. */
bool page_add_segment(struct page *page, const struct segment *segment, int64_t raw_ns);
/* A negative uncertainty says that nobody watched the clock since the knot before. */
void page_add_knot(struct page *page, struct knot knot);

/* Finds the segment in effect at raw_ns. */
enum outcome page_find(const struct page *page, int64_t raw_ns, struct segment *segment);
int64_t segment_ns(const struct segment *segment, int64_t raw_ns);
enum state segment_state(const struct segment *segment, int64_t raw_ns);
struct reading segment_read(const struct segment *segment, int64_t raw_ns);

/* Mesh time at a reading of the system clock. `now` must be newer than that reading. */
enum outcome page_convert(const struct page *page, int64_t system_ns, struct bracket now, struct reading *reading);

#endif
