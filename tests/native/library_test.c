/* libhuygens from many threads and across fork, while its file is replaced; and each of its failures. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "lib/huygens.h"
#include "page.h"

#define MS_NS (NS_PER_S / 1000)
#define AHEAD_NS (INT64_C(1800000000) * NS_PER_S)
#define THREADS 4

static huygens_clock *mesh_clock;
static _Atomic bool is_over;

/* As a daemon that stopped a while ago, so that readers look for a newer file. */
static void publish(uint64_t timescale, int64_t max_bound_ns)
{
    static struct page page;
    char boot_id[BOOT_ID_SIZE];
    int64_t start_ns = clock_raw_ns() - 2 * NS_PER_S;
    struct segment segment = {.start_ns = start_ns, .mesh_ns = start_ns + AHEAD_NS, .bound_ns = MS_NS,
                              .max_bound_ns = max_bound_ns, .utc_margin_ns = -1, .timescale = timescale};
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "r");

    CHECK(fread(boot_id, sizeof boot_id, 1, file) && !fclose(file));
    page_format(&page, boot_id);
    CHECK(page_add_segment(&page, &segment, 0));
    file = fopen("new", "w");
    CHECK(fwrite(&page, sizeof page, 1, file) && !fclose(file) && !rename("new", "page"));
    usleep(120000);
}

static struct huygens_time checked_now(void)
{
    struct huygens_time now;
    int64_t before_ns = clock_raw_ns() + AHEAD_NS;

    CHECK(huygens_now(mesh_clock, &now) == HUYGENS_OK);
    CHECK(before_ns <= now.ns && now.ns <= clock_raw_ns() + AHEAD_NS && now.bound_ns >= MS_NS);
    return now;
}

static void *read_until_over(void *unused)
{
    while (!is_over)
        checked_now();
    return unused;
}

static void check_threads_and_fork(void)
{
    pthread_t threads[THREADS];
    int status;

    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, read_until_over, NULL));
    for (uint64_t timescale = 2; timescale < 6; timescale++) {
        publish(timescale, NS_PER_S);
        while (checked_now().timescale != timescale)
            continue;
        if (!fork())
            _exit(checked_now().timescale != timescale);
        CHECK(wait(&status) > 0 && status == 0);
    }
    is_over = true;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void check_commit_wait(void)
{
    struct huygens_time now = checked_now();
    int64_t instant_ns = now.ns + now.bound_ns;

    CHECK(now.in_holdover && now.utc_bound_ns == -1);
    CHECK(huygens_commit_wait(mesh_clock, instant_ns, now.timescale, -1) == HUYGENS_OK);
    CHECK(clock_raw_ns() + AHEAD_NS - MS_NS > instant_ns);
    CHECK(huygens_commit_wait(mesh_clock, INT64_MIN, 0, 0) == HUYGENS_OK);
    CHECK(huygens_commit_wait(mesh_clock, INT64_MAX, 0, MS_NS) == HUYGENS_TIMEOUT);
    CHECK(huygens_commit_wait(mesh_clock, instant_ns, 99, -1) == HUYGENS_INCOMPARABLE);
}

static void check_stamps(void)
{
    unsigned char stamp[HUYGENS_STAMP_SIZE], wrong[HUYGENS_STAMP_SIZE];
    struct huygens_elapsed elapsed;

    CHECK(!huygens_stamp(mesh_clock, stamp) && !huygens_since(mesh_clock, stamp, sizeof stamp, &elapsed));
    CHECK(elapsed.ns >= 0 && elapsed.bound_ns >= 2 * MS_NS);
    CHECK(huygens_since(mesh_clock, stamp, 3, &elapsed) == HUYGENS_INCOMPARABLE);
    memset(wrong, 0x80, sizeof wrong);
    memcpy(wrong, stamp, 16);
    CHECK(huygens_since(mesh_clock, wrong, sizeof wrong, &elapsed) == HUYGENS_INCOMPARABLE);
    publish(7, NS_PER_S);
    CHECK(huygens_since(mesh_clock, stamp, sizeof stamp, &elapsed) == HUYGENS_INCOMPARABLE);
    publish(7, 1);
    CHECK(huygens_stamp(mesh_clock, stamp) == HUYGENS_NOT_SYNCED && !stamp[3]);
    CHECK(huygens_commit_wait(mesh_clock, 0, 0, -1) == HUYGENS_NOT_SYNCED);
}

int main(void)
{
    struct huygens_time now;

    mesh_clock = huygens_open(".");
    CHECK(huygens_now(mesh_clock, &now) == HUYGENS_NOT_RUNNING);
    CHECK(strstr(huygens_strerror(HUYGENS_NOT_RUNNING), "huygensd") && huygens_strerror(-1));
    publish(1, NS_PER_S);
    check_threads_and_fork();
    check_commit_wait();
    check_stamps();
    huygens_close(mesh_clock);
    return 0;
}
