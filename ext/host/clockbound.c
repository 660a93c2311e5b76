#include "clockbound.h"

#include <stdatomic.h>

#include "clocks.h"

struct layout {
    uint32_t magic[2], size;
    uint16_t version;
    _Atomic uint16_t generation; /* odd during a write, and 0 only before the first */
    int64_t as_of[2], void_after[2], bound_ns;
    union {
        struct {
            uint32_t drift_ppb, reserved;
            int32_t status;
        } v1;
        struct {
            uint64_t disruption_marker;
            uint32_t drift_ppb;
            int32_t status;
            uint8_t has_disruption_support;
        } v2;
    };
};
_Static_assert(offsetof(struct layout, v2.status) == 68 && sizeof(struct layout) == 80, "ClockBound's layout");

size_t clockbound_size(int version)
{
    return version == 1 ? 72 : 80;
}

void clockbound_write(void *memory, int version, struct clock_bound bound)
{
    struct layout *layout = memory;
    uint16_t odd = layout->generation | 1;

    layout->generation = odd;
    atomic_thread_fence(memory_order_release);
    layout->as_of[0] = bound.as_of_ns / NS_PER_S;
    layout->as_of[1] = bound.as_of_ns % NS_PER_S;
    layout->void_after[0] = bound.void_after_ns / NS_PER_S;
    layout->void_after[1] = bound.void_after_ns % NS_PER_S;
    layout->bound_ns = bound.bound_ns;
    if (version == 1) {
        layout->v1.drift_ppb = bound.drift_ppb;
        layout->v1.status = bound.status;
    } else {
        layout->v2.drift_ppb = bound.drift_ppb;
        layout->v2.status = bound.status;
        layout->v2.has_disruption_support = 0;
    }
    layout->magic[0] = 0x414D5A4E;
    layout->magic[1] = 0x43420200;
    layout->size = (uint32_t)clockbound_size(version);
    layout->version = (uint16_t)version;
    layout->generation = odd == UINT16_MAX ? 2 : odd + 1;
}
