/* The estimator's thresholds. A window is up to one second of one link's probes. */
#ifndef HUYGENS_ESTIMATOR_TUNING_H
#define HUYGENS_ESTIMATOR_TUNING_H

/* purity.c */
#define MIN_GUARD_NS 100.0   /* a pair's gap may always change by this: the stamps' own resolution */
#define GUARD_PER_NOISE 4.0  /* wide enough to pass nearly every unqueued pair */
#define BAND_PER_GUARD 2.0   /* a delay has the noise of both hosts' stamps */
#define NOISE_PAIRS 8        /* the quickest of a window, which show what stamp noise alone does to a gap */
#define NOISE_PER_SPREAD 2.0 /* converts the spread of the lowest delays to the noise of a gap */
#define CLUSTER_POINTS 3     /* this many, close together, are unlikely all to have queued */
#define NOISE_WINDOWS 15     /* in the median of the noise, so that a burst does not widen the guard */

/* sample_filter.c */
#define MIN_PURE_PAIRS 4         /* with fewer, single packets make the better fit */
#define MIN_PURE_SHARE 0.2       /* of a window's pairs; below it, many only look pure by chance */
#define MAX_STAMP_NOISE_NS 500.0 /* if pairs show more, even the quickest may have queued */
#define HELD_SHARE 0.75          /* of the pairs, slower than the probe before them; queues give a third */

/* tx_latency.c */
#define LATENCY_WINDOWS 64     /* in the regression; the relation changes only with the kernel's code path */
#define QUICK_SHARE 0.6        /* of a window's pairs: in the slower ones the sender was often interrupted */
#define MIN_LATENCY_PAIRS 4    /* fewer give no slope */
#define MAX_GAP_RATIO 2.0      /* to the usual gap; a longer one is an interruption, not a slow core */
#define LATENCY_SIGMAS 3.0     /* by which an effect must stand out, before it is corrected */
#define CORRELATED_WINDOWS 2.0 /* a core keeps its speed for about this long */

/* svm.c */
#define SVM_TOLERANCE_NS 0.02 /* of the margin; far below any stamp's noise */
#define SVM_MAX_STEPS 60      /* a guard: a few cutting planes usually suffice */
#define SVM_NOISE_POINTS 3    /* beyond the support, to see how dense the points are at the boundary */
#define FREE_STIFFNESS 1e-9   /* leaves the slope to the data */

/* min_delay.c */
#define FLOOR_WINDOWS 16     /* remembered; a noisy rise must last as long to be a new path */
#define MIN_GATE_NS 1000.0   /* a smaller move of the floor is the hosts' speed, not a new path */
#define GATE_PER_SPREAD 6.0  /* beyond this, a window is an outlier */
#define USUAL_SPREADS 3.0    /* within this, a window's floor adds nothing to its variance */
#define CONFIRMING_WINDOWS 3 /* a floor that is seen this often had no queue in it */
#define STEADY_SHARE 0.05    /* of a rise: a new path may be this much noisier than the old, if it lasts */
#define QUIET_WINDOWS 3      /* in a row with little change, after which a noisy floor is trusted again */
#define RISE_WINDOWS 3       /* in a row and alike; a queue does not stand so still */
#define FALL_WINDOWS 2       /* a window in which a clock jumped shows a low floor too, but only one does */

/* offset_filter.c */
#define FIRST_NU 0.08          /* the SVM's, while queued pairs cannot be told from the rest */
#define NU 0.85                /* the SVM's, once they are dropped: most of the rest are averaged */
#define KNOWN_SLOPE_PPB 500.0  /* with a larger error than this, a window finds its own slope first */
#define STIFFNESS_NS 30.0      /* of margin, that a window must gain to move the slope by a standard error */
#define MIN_STIFFNESS 1e-3     /* ns per ppb squared: the two supports may not overlap in time */
#define MIN_NOISE_NS 5.0       /* no window is trusted further */
#define UNSETTLED_NS 400.0     /* divided by the windows so far; unlearnt latency would pass for wander */
#define MIN_PAIRS 2            /* each way, for a window to have a margin */
#define FIRST_PAIRS 5          /* each way, when the slope must be found too */
#define FIRST_SIGMAS 3.0       /* times its own estimate: one window says little about its quality */
#define MIN_OVERLAP_S 0.1      /* of the two directions, to give a slope */
#define JUMP_SIGMAS 6.0        /* a miss that no wander explains, so the filter restarts */
#define SKEW_SIGMAS 3.0        /* a smaller step on a new path may be noise */
#define MAX_SKEW_PER_DETOUR 1.1 /* all of a detour may be in one direction, and both are noisy */
#define MIN_FLOOR_NS (-500.0)  /* a more negative delay is beyond the stamps' errors */
#define MAX_SLOPE_PPB 5e7      /* 5 %: no oscillator is so far off */

/* long_window.c */
#define LONG_WINDOW_S 40       /* a calm crystal's offset bends by about 100 ns in this time */
#define MIN_LONG_WINDOWS 4     /* fewer are no better than one */
#define MAX_LONG_WINDOWS 96    /* more than two a second */
#define LONG_NOISE_NS 50.0     /* at its middle, and twice that at its end: single stamps are not averaged */
#define LONG_WINDOW_POINTS 2   /* of each window and direction */
#define LONG_QUEUED_RANK 4     /* the probe whose extra delay shows how dense the quickest are */
#define LONG_QUEUED_SHARE 0.12 /* of that delay, by which the boundary may be queued */
#define BEND_SHARE 0.01        /* of wander times span cubed: a random walk's variance about its line */

/* kalman.c */
#define FILTERS 5
#define WANDERS_PPB2_PER_S {1.0, 10.0, 100.0, 1000.0, 15000.0} /* from still air to a crystal being heated */
#define PRIORS {0.4, 0.5, 0.08, 0.015, 0.005}                  /* of those filters; most crystals are calm */
#define PRIOR_WINDOWS 12   /* that the priors are worth, against what a link then shows */
#define WANDER_WINDOWS 300 /* over which that is averaged */
#define WANDER_GAIN 3.0    /* times the priors': the first windows only repeat those, so they fade sooner */
#define MIN_PRIOR 0.003    /* so that any filter can still take over */
#define SWITCH_CHANCE 0.02 /* each window, that the regime is drawn anew from the priors */
#define TAIL_FREEDOM 6.0   /* of the Student t that scores a filter, so that one outlier decides nothing */

/* edge.c */
#define OLDEST_EVIDENCE_NS 3000000000LL /* a link with no later probe gives no edge */
#define KEPT_EVIDENCE_NS 2000000000LL   /* then a newer probe replaces even a quicker one, before it expires */
#define MAX_EDGE_FIGURE 1e15            /* in ns or ppb; only corrupt stamps give more */

#endif
