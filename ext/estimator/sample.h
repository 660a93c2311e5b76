/* One direction's coded pairs in a window, with the predicted offset taken out of their delays. */
#ifndef HUYGENS_SAMPLE_H
#define HUYGENS_SAMPLE_H

#include "probing/probe.h"

struct sample {
    double time_s;
    double gap_ns;                       /* between the two sends of the pair */
    double lead_ns, first_ns, second_ns; /* the delays of the train's probes */
    double delay_ns;                     /* the one that stands for them */
};

struct samples {
    size_t count;
    struct sample at[KEPT_TRAINS];
};

#endif
