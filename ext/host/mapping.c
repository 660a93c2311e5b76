#define _GNU_SOURCE
#include "mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define RECHECK_NS (NS_PER_S / 10)
/* A live daemon publishes every second. */
#define QUIET_NS (3 * NS_PER_S / 2)

void mapping_release(struct mapping *mapping)
{
    for (struct mapped_file *file = atomic_exchange(&mapping->file, NULL), *replaced; file; file = replaced) {
        replaced = file->replaced;
        munmap((void *)file->page, sizeof(struct page));
        free(file);
    }
}

/* The old file's time is kept until the new file has a segment. */
static bool is_successor(const struct page *page, const struct mapped_file *old)
{
    return !old || !atomic_load(&old->page->segment_count) || atomic_load(&page->segment_count);
}

static int attach(struct mapping *mapping, int fd)
{
    struct mapped_file *old = mapping->file, *new = NULL;
    struct stat file;

    if (fstat(fd, &file))
        return errno;
    if (old && file.st_dev == old->device && file.st_ino == old->inode)
        return 0;
    if (!S_ISREG(file.st_mode) || file.st_size < (off_t)sizeof(struct page))
        return EPROTO;
    struct page *page = mmap(NULL, sizeof *page, PROT_READ, MAP_SHARED, fd, 0);

    if (page == MAP_FAILED)
        return errno;
    int error = page->version != PAGE_VERSION ? EPROTO : page_is_usable(page, mapping->boot_id) ? 0 : ENOENT;

    if (!error && is_successor(page, old) && (new = malloc(sizeof *new))) {
        *new = (struct mapped_file){page, file.st_dev, file.st_ino, old};
        if (atomic_compare_exchange_strong(&mapping->file, &old, new))
            return 0;
    }
    free(new);
    munmap(page, sizeof *page);
    return error;
}

static enum outcome find_now(struct mapping *mapping, int64_t *raw_ns, struct segment *segment)
{
    const struct mapped_file *file = mapping->file;

    *raw_ns = clock_raw_ns();
    return file ? page_find(file->page, *raw_ns, segment) : OUTCOME_NOT_RUNNING;
}

enum outcome mapping_find(struct mapping *mapping, int64_t *raw_ns, struct segment *segment)
{
    enum outcome outcome = find_now(mapping, raw_ns, segment);

    if (outcome == OUTCOME_OK && (*raw_ns - segment->start_ns < QUIET_NS || *raw_ns - mapping->checked_ns < RECHECK_NS))
        return outcome;
    int fd = open(mapping->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    clock_find_namespace();
    mapping->checked_ns = clock_raw_ns();
    mapping->error = fd < 0 ? errno : attach(mapping, fd);
    if (fd >= 0)
        close(fd);
    return find_now(mapping, raw_ns, segment);
}
