/* A long cable: copies frames between two tap devices, each after a fixed wait.
 *
 * long_wire TAP TAP NANOSECONDS. It ends when its standard input does.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define MAX_FRAMES 8192
#define NS_PER_S 1000000000

static struct frame {
    int64_t due_ns;
    int to, size;
    char bytes[1600];
} frames[MAX_FRAMES];

static int64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

static int open_tap(const char *name)
{
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI};
    int tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK);

    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    if (tap < 0 || ioctl(tap, TUNSETIFF, &request) < 0) {
        perror(name);
        exit(1);
    }
    return tap;
}

int main(int count, char **arguments)
{
    if (count != 4)
        return 2;
    struct pollfd ends[] = {{open_tap(arguments[1]), POLLIN, 0}, {open_tap(arguments[2]), POLLIN, 0}, {0, POLLIN, 0}};
    int64_t delay_ns = atoll(arguments[3]);
    uint64_t first = 0, next = 0;

    prctl(PR_SET_TIMERSLACK, 1);
    while (!ends[2].revents) {
        for (; first < next && frames[first % MAX_FRAMES].due_ns <= now_ns(); first++) {
            const struct frame *frame = &frames[first % MAX_FRAMES];

            if (write(frame->to, frame->bytes, (size_t)frame->size) < 0)
                continue; /* that end is down, so the frame is lost */
        }
        for (int end = 0; end < 2; end++) {
            while (next - first < MAX_FRAMES) {
                struct frame *frame = &frames[next % MAX_FRAMES];

                if ((frame->size = (int)read(ends[end].fd, frame->bytes, sizeof frame->bytes)) <= 0)
                    break;
                frame->to = ends[1 - end].fd;
                frame->due_ns = now_ns() + delay_ns;
                next++;
            }
        }
        int64_t wait_ns = first < next ? frames[first % MAX_FRAMES].due_ns - now_ns() : NS_PER_S;

        if (wait_ns > 0)
            ppoll(ends, 3, &(struct timespec){wait_ns / NS_PER_S, wait_ns % NS_PER_S}, NULL);
    }
    return 0;
}
