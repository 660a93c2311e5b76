/* A reader's mapping of the page file, which a daemon may create or replace at any time. */
#ifndef HUYGENS_MAPPING_H
#define HUYGENS_MAPPING_H

#include <sys/types.h>

#include "page.h"

/* Zero-initialise it, then set `path` and `boot_id`. */
struct mapping {
    char *path;
    char boot_id[BOOT_ID_SIZE];
    const struct page *page; /* NULL until a usable one is found */
    int error;               /* why not: an errno, or EPROTO for another format */
    dev_t device;
    ino_t inode;
    int64_t checked_ns;
};

/* Finds the segment in effect, and looks for a newer file when the mapped one is no longer updated. */
enum outcome mapping_find(struct mapping *mapping, int64_t *raw_ns, struct segment *segment);
void mapping_release(struct mapping *mapping);

#endif
