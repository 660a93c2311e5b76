/* A reader's mapping of the page file, which a daemon may create or replace at any time.
 *
 * Any number of threads may find segments at once. They take no lock, so a fork cannot leave one held.
 */
#ifndef HUYGENS_MAPPING_H
#define HUYGENS_MAPPING_H

#include <sys/types.h>

#include "page.h"

struct mapped_file {
    const struct page *page;
    dev_t device;
    ino_t inode;
    struct mapped_file *replaced; /* it stays mapped, since another thread may be reading it */
};

/* Zero-initialise it, then set `path` and `boot_id`. */
struct mapping {
    char *path;
    char boot_id[BOOT_ID_SIZE];
    struct mapped_file *_Atomic file; /* NULL until a usable one is found */
    _Atomic int error;                /* why not: an errno, or EPROTO for another format */
    _Atomic int64_t checked_ns;
};

/* Finds the segment in effect, and looks for a newer file when the mapped one is no longer updated. */
enum outcome mapping_find(struct mapping *mapping, int64_t *raw_ns, struct segment *segment);
/* No other thread may be using it. */
void mapping_release(struct mapping *mapping);

#endif
