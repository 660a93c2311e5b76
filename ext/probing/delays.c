#include "delays.h"

struct delay_summary delays_measure(const struct numbered_probe *probes, size_t count, struct line sender,
                                    struct line receiver, int64_t *delays_ns)
{
    struct delay_summary summary = {probes[0].probe, INT64_MAX, INT64_MAX, INT64_MIN};

    for (size_t i = 0; i < count; i++) {
        struct probe probe = probes[i].probe;

        delays_ns[i] = line_at(receiver, probe.arrived_ns) - line_at(sender, probe.sent_ns);
        if (delays_ns[i] < summary.least_ns) {
            summary.least_ns = delays_ns[i];
            summary.quickest = probe;
        }
        summary.first_arrived_ns = MIN(summary.first_arrived_ns, probe.arrived_ns);
        summary.last_arrived_ns = MAX(summary.last_arrived_ns, probe.arrived_ns);
    }
    return summary;
}

struct probe delays_middle(const struct numbered_probe *probes, size_t count, int64_t *scratch)
{
    for (size_t i = 0; i < count; i++)
        scratch[i] = transit_ns(probes[i].probe);
    int64_t middle_ns = delays_select(scratch, count, count / 2);

    while (transit_ns(probes->probe) != middle_ns)
        probes++;
    return probes->probe;
}

/* Hoare's selection. */
int64_t delays_select(int64_t *delays_ns, size_t count, size_t rank)
{
    ptrdiff_t low = 0, high = (ptrdiff_t)count - 1, wanted = (ptrdiff_t)rank;

    while (low < high) {
        int64_t pivot_ns = delays_ns[wanted];
        ptrdiff_t left = low, right = high;

        while (left <= right) {
            while (delays_ns[left] < pivot_ns)
                left++;
            while (delays_ns[right] > pivot_ns)
                right--;
            if (left <= right) {
                int64_t swapped_ns = delays_ns[left];

                delays_ns[left++] = delays_ns[right];
                delays_ns[right--] = swapped_ns;
            }
        }
        if (right < wanted)
            low = left;
        if (wanted < left)
            high = right;
    }
    return delays_ns[wanted];
}

int64_t delays_count(const int64_t *delays_ns, size_t count, const int64_t *edges_ns, size_t edges, int64_t *buckets)
{
    int64_t total_ns = 0;

    for (size_t i = 0; i < count; i++) {
        size_t bucket = 0;

        while (bucket < edges && delays_ns[i] > edges_ns[bucket])
            bucket++;
        buckets[bucket]++;
        total_ns += MAX(delays_ns[i], 0);
    }
    return total_ns;
}
