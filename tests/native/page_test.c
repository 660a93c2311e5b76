/* The page's rings as they wrap, a page full of noise, and a reader whose file is replaced. */
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>

#include "check.h"
#include "mapping.h"

#define BOOT "00000000-0000-0000-0000-000000000000"
#define EPOCH_NS (INT64_C(1800000000) * NS_PER_S)

static struct page page;

static void check_wrapping(void)
{
    const int64_t last = 2 * PAGE_KNOTS;
    struct bracket now = {last * NS_PER_S + 5, last * NS_PER_S + 12, 0};
    struct reading reading;

    page_format(&page, BOOT);
    for (int64_t second = 1; second <= last; second++) {
        int64_t raw_ns = second * NS_PER_S;

        CHECK(page_add_segment(&page, &(struct segment){.start_ns = raw_ns, .mesh_ns = EPOCH_NS + raw_ns + second}, 0));
        page_add_knot(&page, (struct knot){.raw_ns = raw_ns, .system_ns = raw_ns + 7});
    }
    for (int64_t second = last - 3600; second < last; second++) {
        CHECK(page_convert(&page, second * NS_PER_S + 1007, now, &reading) == OUTCOME_OK);
        CHECK(reading.ns == EPOCH_NS + second * NS_PER_S + second + 1000);
    }
    CHECK(page_convert(&page, (last - 3700) * NS_PER_S, now, &reading) == OUTCOME_OUT_OF_RANGE);
    CHECK(page_convert(&page, now.system_ns + 1000, now, &reading) == OUTCOME_OUT_OF_RANGE);
}

static void check_noise(void)
{
    int read = 0;

    for (int round = 0; round < 30; round++) {
        for (size_t i = 0; i < sizeof page; i++)
            ((unsigned char *)&page)[i] = random() % 3 ? 0 : (unsigned char)random();
        for (int i = 0; i < 50; i++) {
            struct bracket now = {random() << random() % 32, random() << random() % 32, 50};
            struct reading reading;
            struct segment segment;

            if (page_find(&page, now.raw_ns, &segment) == OUTCOME_OK) {
                CHECK(segment.start_ns <= now.raw_ns && segment_read(&segment, now.raw_ns).state <= STATE_UNSYNCED);
                read++;
            }
            CHECK(page_convert(&page, random() << random() % 32, now, &reading) <= OUTCOME_AMBIGUOUS);
        }
    }
    CHECK(read > 0);
}

static void replace_file(const char *path, uint64_t timescale, size_t size)
{
    FILE *file;

    page_format(&page, BOOT);
    CHECK(page_add_segment(&page, &(struct segment){.start_ns = 1000000, .timescale = timescale}, 0));
    remove(path);
    CHECK((file = fopen(path, "w")) && fwrite(&page, size, 1, file) == 1 && fclose(file) == 0);
}

static void check_mapping(void)
{
    struct mapping mapping = {.path = "page"};
    struct segment segment;
    int64_t raw_ns;

    CHECK(mapping_find(&mapping, &raw_ns, &segment) == OUTCOME_NOT_RUNNING && mapping.error == ENOENT);
    replace_file("page", 1, sizeof page / 2);
    CHECK(mapping_find(&mapping, &raw_ns, &segment) == OUTCOME_NOT_RUNNING && mapping.error == EPROTO);
    for (uint64_t timescale = 1; timescale <= 2; timescale++) {
        replace_file("page", timescale, sizeof page);
        mapping.checked_ns = 0;
        CHECK(mapping_find(&mapping, &raw_ns, &segment) == OUTCOME_OK && segment.timescale == timescale);
    }
    mapping_release(&mapping);
}

int main(void)
{
    check_wrapping();
    check_noise();
    check_mapping();
    return 0;
}
