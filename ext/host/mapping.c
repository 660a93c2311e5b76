#define _GNU_SOURCE
#include "mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define RECHECK_NS (NS_PER_S / 10)
/* A live daemon publishes every second. */
#define QUIET_NS (3 * NS_PER_S / 2)

void mapping_release(struct mapping *mapping)
{
    if (mapping->page)
        munmap((void *)mapping->page, sizeof(struct page));
    mapping->page = NULL;
}

static int attach(struct mapping *mapping, int fd)
{
    struct stat file;

    if (fstat(fd, &file))
        return errno;
    if (mapping->page && file.st_dev == mapping->device && file.st_ino == mapping->inode)
        return 0;
    if (!S_ISREG(file.st_mode) || file.st_size < (off_t)sizeof(struct page))
        return EPROTO;
    struct page *page = mmap(NULL, sizeof *page, PROT_READ, MAP_SHARED, fd, 0);

    if (page == MAP_FAILED)
        return errno;
    int error = page->version != PAGE_VERSION ? EPROTO : page_is_usable(page, mapping->boot_id) ? 0 : ENOENT;

    /* Keep the old file's time until the new file has a segment. */
    if (error || (mapping->page && atomic_load(&mapping->page->segment_count) && !atomic_load(&page->segment_count))) {
        munmap(page, sizeof *page);
        return error;
    }
    mapping_release(mapping);
    mapping->page = page;
    mapping->device = file.st_dev;
    mapping->inode = file.st_ino;
    return 0;
}

static enum outcome find_now(const struct mapping *mapping, int64_t *raw_ns, struct segment *segment)
{
    *raw_ns = clock_raw_ns();
    return mapping->page ? page_find(mapping->page, *raw_ns, segment) : OUTCOME_NOT_RUNNING;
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
