/* What the parts of the fake kernel share. fake_kernel.py declares the plan again, field for field. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <sys/socket.h>
#include <time.h>

#define GIGA 1000000000LL
#define PROBE_SIZE 32
#define FRAME_SIZE 320
#define CONTROL_SIZE 256
#define MAX_CHANGES 4096

#define NEXT(name) ({ static __typeof__(&name) found; found ? found : (found = dlsym(RTLD_NEXT, #name)); })
#define SHARED __attribute__((visibility("hidden")))

/* From `from_ns` on, the oscillator is off by `jump_ns`, and the system clock by that plus a line. */
struct change {
    int64_t from_ns, jump_ns, offset_ns;
    double rate;
};

struct course {
    int64_t count;
    struct change changes[MAX_CHANGES];
};

struct plan {
    int64_t stamps_lost_percent, stamps_late_ms, sends_failing_percent, sends_hang;
    int64_t clock_calls_denied, no_ipv6;
    char address_of_test_name[48]; /* empty: it does not resolve; "hang": the look-up never ends */
    struct {
        int64_t allowed, writes, steps; /* it stands in for CAP_SYS_TIME */
        int64_t tick, freq, status, maxerror, esterror, offset, adjtime;
    } timex;
    struct {
        int64_t present, receive_filters, transmit_type, receive_filter, settings_made, setting_denied;
        int64_t methods, method_used, read_delay_ns;
        int64_t clock_ns, clock_ppm; /* at first_ns */
        int64_t one_at_a_time, transmit_dead, stamps_skipped, other_interface;
        int64_t software_late_ns; /* how long after the NIC's stamp of an arrival the kernel takes its own */
        int64_t no_software_transmit, moderation_us, adaptive; /* as the driver reports them */
        char driver[32];
    } nic;
    int64_t epoch_ns; /* the machine's CLOCK_REALTIME less its CLOCK_MONOTONIC_RAW */
    int64_t first_ns, grid_ns, points;
    struct course by_test, by_host;
    double wander_ns[]; /* the oscillator's phase, every grid_ns from first_ns */
};

SHARED extern volatile struct plan *plan;

SHARED int64_t true_now_ns(void);
SHARED int64_t system_at(int64_t true_ns);
SHARED int refuse(int error);

/* These see the machine's own stamps, before they are put on the host's clock. */
SHARED void nic_sends(const struct msghdr *message);
SHARED int nic_receives(int fd, struct mmsghdr *messages, int count, unsigned room, int flags);
