#define _GNU_SOURCE
#include "prober.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include <linux/filter.h>
#include <linux/sock_diag.h>

#include "clocks.h"
#include "nic_clock.h"
#include "ptp_frame.h"
#include "stamps.h"

#define READ_BATCH 32
#define FRAME_SIZE 320 /* a looped-back probe, with every header that tunnels put before it */
/* A flood must not keep the thread from sending: each round reads only so much. */
#define ROUND_RECORDS 8192
/* Transmit stamps count against the receive buffer, so collect them during a long round. */
#define TRAINS_PER_COLLECTION 16
#define PTP_SOCKET (-1) /* in place of a flow */
#define STOP_TIMEOUT_MS 2000
/* Many NICs hold one transmit stamp at a time, so each is waited for: this long, and in a round this long. */
#define NIC_WAIT_NS 2000000
#define ROUND_WAIT_NS 20000000

struct stream {
    uint64_t id, next, end;
    unsigned stride;
    struct destination destination;
    uint8_t trains[QUEUE_TRAINS][TRAIN_SIZE];
};

struct due_train {
    struct destination destination;
    uint64_t number;
    uint8_t train[TRAIN_SIZE];
};

struct nics {
    int ptp_fd;
    size_t count;
    struct nic_clock clocks[];
};

struct prober {
    int fds[1 + FLOWS], alarm_fd;
    int64_t round_ns;
    pthread_t thread;
    atomic_bool stopping;

    /* Shared, under `lock`, which is never held across a system call. */
    pthread_mutex_t lock;
    struct stream *streams[MAX_STREAMS];
    size_t stream_count, record_count;
    struct record *filling, *drained;
    struct prober_counts counts;
    struct nics *next_nics;
    struct silence silence;
    struct hop hops[MAX_HOPS_KEPT];
    size_t hop_count;

    /* The thread's own. */
    uint64_t random, send_errors;
    uint32_t socket_drops;
    struct bracket_ring ring;
    struct due_train due[MAX_STREAMS];
    struct record round[ROUND_RECORDS];
    size_t round_count;
    struct nics *nics;
    struct nic_clock *stamped_by[ROUND_RECORDS]; /* of the round's records that hold a NIC's stamp */
    int64_t wait_left_ns;
};

int prober_split_port(int fd, uint32_t probe_header)
{
    /* GRO may have merged a train. The kernel splits it again, but only after it has chosen the socket. */
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_LEN, 0),
        BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, PROBE_SIZE),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, probe_header, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog program = {sizeof steps / sizeof *steps, steps};

    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program);
}

/* Marsaglia's xorshift: this only spreads send times, and need not be secure. */
static uint64_t random_below(struct prober *prober, uint64_t limit)
{
    prober->random ^= prober->random << 13;
    prober->random ^= prober->random >> 7;
    prober->random ^= prober->random << 17;
    return prober->random % limit;
}

static void add_record(struct prober *prober, enum record_kind kind, int64_t time_ns, const void *data, size_t size)
{
    struct record *record = &prober->round[prober->round_count++];

    *record = (struct record){.time_ns = time_ns, .kind = kind};
    memcpy(record->data, data, size);
}

/* An arrival has both of its stamps in one message, and a departure each in a message of its own. */
static void add_stamps(struct prober *prober, enum record_kind kind, struct stamps stamps, const uint8_t *probe)
{
    if (kind == RECORD_ARRIVED || stamps.software_ns || !stamps.nic_ns)
        add_record(prober, kind, stamps.software_ns, probe, PROBE_SIZE);
    for (size_t i = 0; stamps.nic_ns && prober->nics && i < prober->nics->count; i++) {
        if (prober->nics->clocks[i].interface == stamps.interface) {
            prober->stamped_by[prober->round_count] = &prober->nics->clocks[i];
            add_record(prober, kind == RECORD_ARRIVED ? RECORD_NIC_ARRIVED : RECORD_NIC_STAMPED, stamps.nic_ns, probe,
                       PROBE_SIZE);
            return;
        }
    }
}

/* Whether a message from a flow's error queue was an ICMP error, and so no stamp. */
static bool take_error(struct prober *prober, int flow, struct msghdr *message)
{
    struct hop hop = {.flow = (uint8_t)flow};
    enum flow_error kind = flow_error_in(message, &hop);

    pthread_mutex_lock(&prober->lock);
    if (kind == FLOW_HOP && prober->hop_count < MAX_HOPS_KEPT)
        prober->hops[prober->hop_count++] = hop;
    pthread_mutex_unlock(&prober->lock);
    return kind != FLOW_STAMP;
}

/* Reads arrivals, or transmit stamps. The kernel loops each sent frame back with its stamp, and the
 * probe at its tail says which one it was: no counter can slip when a send fails or a stamp is late. */
static void collect(struct prober *prober, int flow, enum record_kind kind)
{
    const size_t kept_for_sends = MAX_STREAMS * TRAIN_LENGTH + 1;
    int flags = MSG_DONTWAIT | (kind == RECORD_STAMPED ? MSG_ERRQUEUE : 0), count = READ_BATCH;
    int fd = flow == PTP_SOCKET ? prober->nics->ptp_fd : prober->fds[flow];
    size_t arrival_size = flow == PTP_SOCKET ? PTP_FRAME_SIZE : PROBE_SIZE;

    while (count == READ_BATCH && prober->round_count + 2 * READ_BATCH + kept_for_sends <= ROUND_RECORDS) {
        uint8_t frames[READ_BATCH][FRAME_SIZE];
        _Alignas(struct cmsghdr) uint8_t controls[READ_BATCH][STAMPS_CONTROL_SIZE];
        struct sockaddr_in6 names[READ_BATCH];
        struct iovec parts[READ_BATCH];
        struct mmsghdr messages[READ_BATCH];

        for (int i = 0; i < READ_BATCH; i++) {
            parts[i] = (struct iovec){frames[i], FRAME_SIZE};
            messages[i].msg_hdr = (struct msghdr){.msg_name = flow > 0 ? &names[i] : NULL,
                                                  .msg_namelen = sizeof *names, .msg_iov = &parts[i], .msg_iovlen = 1,
                                                  .msg_control = controls[i], .msg_controllen = STAMPS_CONTROL_SIZE};
        }
        count = recvmmsg(fd, messages, READ_BATCH, flags, NULL);
        for (int i = 0; i < count; i++) {
            struct msghdr *message = &messages[i].msg_hdr;
            size_t size = messages[i].msg_len;

            if ((flow > 0 && take_error(prober, flow, message)) || message->msg_flags & MSG_TRUNC)
                continue;
            if (kind == RECORD_ARRIVED ? size == arrival_size : size >= PROBE_SIZE)
                add_stamps(prober, kind, stamps_in(message), frames[i] + size - PROBE_SIZE);
        }
    }
}

static void collect_stamps(struct prober *prober)
{
    struct pollfd flows[FLOWS];

    collect(prober, 0, RECORD_STAMPED);
    for (int i = 0; i < FLOWS; i++)
        flows[i] = (struct pollfd){.fd = prober->fds[1 + i]};
    poll(flows, FLOWS, 0);
    for (int i = 0; i < FLOWS; i++)
        if (flows[i].revents)
            collect(prober, 1 + i, RECORD_STAMPED);
}

/* Takes each stream's next train, shuffled so that no peer always gets the cold caches. */
static size_t take_due(struct prober *prober)
{
    size_t count = 0;

    pthread_mutex_lock(&prober->lock);
    for (size_t i = 0; i < prober->stream_count; i++) {
        struct stream *stream = prober->streams[i];

        if (stream->next >= stream->end || prober->counts.rounds % stream->stride)
            continue;
        size_t place = random_below(prober, count + 1);

        if (place != count)
            prober->due[count] = prober->due[place];
        count++;
        prober->due[place].destination = stream->destination;
        prober->due[place].number = stream->next;
        memcpy(prober->due[place].train, stream->trains[stream->next++ % QUEUE_TRAINS], TRAIN_SIZE);
    }
    pthread_mutex_unlock(&prober->lock);
    return count;
}

static void await_nic_stamp(struct prober *prober, int flow, const uint8_t *probe)
{
    int64_t left_ns = prober->wait_left_ns < NIC_WAIT_NS ? prober->wait_left_ns : NIC_WAIT_NS;
    size_t seen = prober->round_count;

    while (left_ns > 0) {
        int64_t before_ns = clock_raw_ns();

        /* A stamp in the error queue shows as POLLERR, which need not be asked for. */
        ppoll(&(struct pollfd){.fd = prober->fds[flow]}, 1, &(struct timespec){0, left_ns}, NULL);
        collect(prober, flow, RECORD_STAMPED);
        int64_t waited_ns = llabs(clock_raw_ns() - before_ns) + 1;

        left_ns -= waited_ns;
        prober->wait_left_ns -= waited_ns;
        for (; seen < prober->round_count; seen++)
            if (prober->round[seen].kind == RECORD_NIC_STAMPED && !memcmp(prober->round[seen].data, probe, PROBE_SIZE))
                return;
    }
}

static void send_train(struct prober *prober, struct due_train *due)
{
    struct destination *to = &due->destination;

    for (int i = 0; i < TRAIN_LENGTH; i++) {
        uint8_t head[PTP_HEAD_SIZE], *probe = due->train + i * PROBE_SIZE;
        struct iovec parts[] = {{head, sizeof head}, {probe, PROBE_SIZE}};
        struct msghdr message = {.msg_name = to->name, .msg_namelen = (socklen_t)to->name_size,
                                 .msg_iov = parts + !to->in_ptp, .msg_iovlen = 1 + to->in_ptp,
                                 .msg_control = to->control, .msg_controllen = to->control_size};
        int flow = to->flow == EVERY_FLOW ? 1 + (int)((due->number * TRAIN_LENGTH + i) % FLOWS) : to->flow;

        if (to->in_ptp)
            ptp_head_for(head, probe);
        int64_t before_ns = clock_raw_ns();
        bool failed = (flow ? flow_send(prober->fds[flow], &message) : sendmsg(*prober->fds, &message, MSG_DONTWAIT)) < 0;

        prober->send_errors += failed && to->flow != EVERY_FLOW;
        add_record(prober, RECORD_SENT, failed ? 0 : before_ns, probe, PROBE_SIZE);
        if (to->asks_nic && !failed)
            await_nic_stamp(prober, flow, probe);
    }
}

static uint32_t new_socket_drops(struct prober *prober)
{
    uint32_t memory[SK_MEMINFO_VARS] = {0}, before = prober->socket_drops;
    socklen_t size = sizeof memory;

    if (getsockopt(*prober->fds, SOL_SOCKET, SO_MEMINFO, memory, &size) == 0)
        prober->socket_drops = memory[SK_MEMINFO_DROPS];
    return prober->socket_drops - before;
}

/* Puts the NICs' stamps on the system clock, like the kernel's own. Returns how wrong that can make one. */
static int64_t convert_nic_stamps(struct prober *prober)
{
    int64_t uncertainty_ns = 0;

    if (!prober->nics || !prober->nics->count)
        return 0;
    for (size_t i = 0; i < prober->nics->count; i++) {
        int64_t read_ns = nic_clock_read(&prober->nics->clocks[i]);

        uncertainty_ns = read_ns > uncertainty_ns ? read_ns : uncertainty_ns;
    }
    for (size_t i = 0; i < prober->round_count; i++) {
        struct record *record = &prober->round[i];

        if (record->kind == RECORD_NIC_STAMPED || record->kind == RECORD_NIC_ARRIVED)
            record->time_ns = bracket_ring_to_raw(&prober->stamped_by[i]->ring, record->time_ns);
    }
    return uncertainty_ns;
}

static void release_nics(struct nics *nics)
{
    for (size_t i = 0; nics && i < nics->count; i++)
        close(nics->clocks[i].fd);
    if (nics && nics->ptp_fd >= 0)
        close(nics->ptp_fd);
    free(nics);
}

static void finish_round(struct prober *prober)
{
    /* Every stamp has been read by now, so these readings are newer than all of them. */
    int64_t nic_uncertainty_ns = convert_nic_stamps(prober);
    struct bracket bracket = clock_bracket();
    int64_t reading[] = {bracket.system_ns, bracket.width_ns};
    uint32_t drops = new_socket_drops(prober);

    add_record(prober, RECORD_CLOCKS, bracket.raw_ns, reading, sizeof reading);
    records_to_raw(&prober->ring, prober->round, prober->round_count);

    pthread_mutex_lock(&prober->lock);
    size_t room = MAX_RECORDS - prober->record_count;
    size_t kept = prober->round_count < room ? prober->round_count : room;

    memcpy(prober->filling + prober->record_count, prober->round, kept * sizeof(struct record));
    prober->record_count += kept;
    prober->counts.rounds++;
    prober->counts.send_errors = prober->send_errors;
    prober->counts.dropped += drops + (prober->round_count - kept);
    if (nic_uncertainty_ns > prober->counts.nic_uncertainty_ns)
        prober->counts.nic_uncertainty_ns = nic_uncertainty_ns;
    struct nics *next_nics = prober->next_nics;

    prober->next_nics = NULL;
    bool alarmed = silence_begins(&prober->silence, prober->round, prober->round_count);

    pthread_mutex_unlock(&prober->lock);
    if (alarmed)
        eventfd_write(prober->alarm_fd, 1);
    prober->round_count = 0;
    if (next_nics) {
        release_nics(prober->nics);
        prober->nics = next_nics;
    }
}

static void *run(void *argument)
{
    struct prober *prober = argument;

    while (!atomic_load(&prober->stopping)) {
        size_t count = take_due(prober);

        prober->wait_left_ns = ROUND_WAIT_NS;
        for (size_t i = 0; i < count; i++) {
            send_train(prober, &prober->due[i]);
            if ((i + 1) % TRAINS_PER_COLLECTION == 0 && i + 1 < count)
                collect_stamps(prober);
        }
        /* Calm links leave every other round empty. What is late can wait for the next. */
        if (count || prober->counts.rounds % 2 == 0)
            collect_stamps(prober);
        collect(prober, 0, RECORD_ARRIVED);
        if (prober->nics && prober->nics->ptp_fd >= 0)
            collect(prober, PTP_SOCKET, RECORD_ARRIVED);
        finish_round(prober);

        /* Jitter keeps hosts from falling in step with each other or with periodic traffic. */
        int64_t pause_ns = prober->round_ns * 3 / 4 + (int64_t)random_below(prober, (uint64_t)prober->round_ns / 2);
        nanosleep(&(struct timespec){pause_ns / NS_PER_S, pause_ns % NS_PER_S}, NULL);
    }
    return NULL;
}

static void release(struct prober *prober)
{
    for (int flow = 0; flow <= FLOWS; flow++)
        if (prober->fds[flow] >= 0)
            close(prober->fds[flow]);
    if (prober->alarm_fd >= 0)
        close(prober->alarm_fd);
    for (size_t i = 0; i < prober->stream_count; i++)
        free(prober->streams[i]);
    release_nics(prober->nics);
    release_nics(prober->next_nics);
    pthread_mutex_destroy(&prober->lock);
    free(prober->filling);
    free(prober->drained);
    free(prober);
}

static int start_thread(struct prober *prober)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&prober->thread, NULL, run, prober);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        pthread_setname_np(prober->thread, "huygens-probe");
    return error;
}

static int request_stamps(struct prober *prober, bool from_nics)
{
    for (int flow = 0; flow <= FLOWS; flow++)
        if (stamps_request(prober->fds[flow], from_nics, flow == 0))
            return -1;
    return 0;
}

static int take_sockets(struct prober *prober, const int *fds)
{
    for (int flow = 0; flow <= FLOWS; flow++)
        if ((prober->fds[flow] = fcntl(fds[flow], F_DUPFD_CLOEXEC, 0)) < 0 || (flow && flow_prepare(fds[flow])))
            return -1;
    return request_stamps(prober, false);
}

struct prober *prober_start(const int fds[1 + FLOWS], int64_t round_ns, uint64_t seed)
{
    int error;

    if (round_ns < 2) {
        errno = EINVAL;
        return NULL;
    }
    struct prober *prober = calloc(1, sizeof *prober);

    if (!prober)
        return NULL;
    pthread_mutex_init(&prober->lock, NULL);
    prober->round_ns = round_ns;
    prober->random = seed | 1;
    prober->filling = calloc(MAX_RECORDS, sizeof(struct record));
    prober->drained = calloc(MAX_RECORDS, sizeof(struct record));
    prober->alarm_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    memset(prober->fds, -1, sizeof prober->fds);
    if (!prober->filling || !prober->drained)
        error = ENOMEM;
    else if (prober->alarm_fd < 0 || take_sockets(prober, fds))
        error = errno;
    else
        error = start_thread(prober);
    if (!error)
        return prober;
    release(prober);
    errno = error;
    return NULL;
}

void prober_stop(struct prober *prober)
{
    atomic_store(&prober->stopping, true);
    /* A thread stuck in the kernel keeps its memory, rather than keep the daemon from exiting. */
    for (int waited_ms = 0; waited_ms < STOP_TIMEOUT_MS; waited_ms++) {
        if (pthread_tryjoin_np(prober->thread, NULL) == 0) {
            release(prober);
            return;
        }
        usleep(1000);
    }
}

int prober_use_nics(struct prober *prober, const struct nic *given, size_t count, int ptp_fd)
{
    if (count > MAX_NICS) {
        errno = E2BIG;
        return -1;
    }
    struct nics *nics = calloc(1, sizeof *nics + count * sizeof *nics->clocks);

    if (nics)
        nics->ptp_fd = ptp_fd < 0 ? -1 : fcntl(ptp_fd, F_DUPFD_CLOEXEC, 0);
    for (size_t i = 0; nics && i < count; i++) {
        int method = nic_clock_method(given[i].fd), fd = method < 0 ? -1 : fcntl(given[i].fd, F_DUPFD_CLOEXEC, 0);

        if (fd < 0)
            break;
        nics->clocks[nics->count++] = (struct nic_clock){.interface = given[i].interface, .fd = fd, .method = method};
    }
    if (!nics || nics->count < count || request_stamps(prober, count > 0) ||
        (ptp_fd >= 0 && stamps_request(nics->ptp_fd, true, false))) {
        int error = errno;

        release_nics(nics);
        errno = error;
        return -1;
    }
    pthread_mutex_lock(&prober->lock);
    struct nics *unused = prober->next_nics;

    prober->next_nics = nics;
    pthread_mutex_unlock(&prober->lock);
    release_nics(unused);
    return 0;
}

static size_t find_stream(const struct prober *prober, uint64_t id)
{
    size_t index = 0;

    while (index < prober->stream_count && prober->streams[index]->id != id)
        index++;
    return index;
}

static int feed_locked(struct prober *prober, uint64_t id, const struct destination *destination,
                       unsigned stride, uint64_t first, const uint8_t *trains, size_t count)
{
    size_t index = find_stream(prober, id);

    if (index == MAX_STREAMS)
        return ENOSPC;
    if (index == prober->stream_count) {
        if (!(prober->streams[index] = calloc(1, sizeof(struct stream))))
            return ENOMEM;
        prober->streams[index]->id = id;
        prober->streams[index]->next = prober->streams[index]->end = first;
        prober->stream_count++;
    }
    struct stream *stream = prober->streams[index];

    if (first > stream->end || first + count > stream->next + QUEUE_TRAINS)
        return EINVAL;
    for (size_t i = 0; i < count; i++)
        if (first + i >= stream->next)
            memcpy(stream->trains[(first + i) % QUEUE_TRAINS], trains + i * TRAIN_SIZE, TRAIN_SIZE);
    stream->end = first + count;
    stream->stride = stride;
    stream->destination = *destination;
    return 0;
}

int prober_feed(struct prober *prober, uint64_t stream, const struct destination *destination,
                unsigned stride, uint64_t first, const uint8_t *trains, size_t count)
{
    int error = EINVAL;

    if (stride && count <= QUEUE_TRAINS && destination->flow >= EVERY_FLOW && destination->flow <= FLOWS) {
        pthread_mutex_lock(&prober->lock);
        error = feed_locked(prober, stream, destination, stride, first, trains, count);
        pthread_mutex_unlock(&prober->lock);
    }
    errno = error;
    return error ? -1 : 0;
}

void prober_end_stream(struct prober *prober, uint64_t stream)
{
    pthread_mutex_lock(&prober->lock);
    size_t index = find_stream(prober, stream);

    if (index < prober->stream_count) {
        free(prober->streams[index]);
        prober->streams[index] = prober->streams[--prober->stream_count];
    }
    pthread_mutex_unlock(&prober->lock);
}

int prober_alarm_fd(const struct prober *prober)
{
    return prober->alarm_fd;
}

int prober_expect(struct prober *prober, const uint32_t *sessions, size_t count)
{
    if (count > MAX_EXPECTED) {
        errno = E2BIG;
        return -1;
    }
    pthread_mutex_lock(&prober->lock);
    silence_expect(&prober->silence, sessions, count);
    pthread_mutex_unlock(&prober->lock);
    return 0;
}

size_t prober_drain(struct prober *prober, const struct record **records, struct prober_counts *counts)
{
    pthread_mutex_lock(&prober->lock);
    struct record *full = prober->filling;
    size_t count = prober->record_count;

    prober->filling = prober->drained;
    prober->drained = full;
    prober->record_count = 0;
    *counts = prober->counts;
    prober->counts.nic_uncertainty_ns = 0;
    pthread_mutex_unlock(&prober->lock);
    *records = full;
    return count;
}

size_t prober_take_hops(struct prober *prober, struct hop hops[MAX_HOPS_KEPT])
{
    pthread_mutex_lock(&prober->lock);
    size_t count = prober->hop_count;

    memcpy(hops, prober->hops, count * sizeof *hops);
    prober->hop_count = 0;
    pthread_mutex_unlock(&prober->lock);
    return count;
}
