/* Clarity's last step, on the host for every back end: from the tiles' records to scores. */
#pragma once

#include "kernels/metric/clarity/layout.h"

LK_BEGIN_C

/* A burst's records, in host memory. */
typedef struct lk_clarity_records {
    lk_clarity_record *first;
    size_t pitch_bytes; /* from one frame's to the next's */
    int frames;
    int members;
    int frame_of[LK_MAX_FRAMES]; /* by member */
} lk_clarity_records;

/* The members are the frames in `use` that have something to measure. */
void lk_clarity_enrol(const lk_clarity_layout *layout, lk_clarity_records *records,
                      const bool *use);

/* Uses the records up. */
void lk_clarity_combine(const lk_clarity_layout *layout, const lk_clarity_records *records,
                        lk_scores *scores);

LK_END_C
