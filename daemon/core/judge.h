/*
 * Takes bursts from pixels to verdicts: screens and measures each frame as it comes, then scores
 * and selects. None of this can fail: a burst that cannot be scored is left unranked, and says why.
 */
#pragma once

#include "daemon/core/burst.h"

typedef struct lk_judge lk_judge;

/* Borrows the back end. NULL if out of memory. */
lk_judge *lk_judge_new(lk_backend *backend);
void lk_judge_free(lk_judge *self);

void lk_judge_begin(lk_judge *self, lk_burst *burst);
/* For a frame that was just put into the burst. */
void lk_judge_frame(lk_judge *self, lk_burst *burst, int index);
void lk_judge_finish(lk_judge *self, lk_burst *burst);

/*
 * Scores a burst of uint16 frames that all lie at `pixels`, so that the plans, buffers and kernels
 * that a real one needs are ready before it comes.
 */
bool lk_judge_rehearse(lk_judge *self, const lk_rules *rules, lk_shape shape, const void *pixels,
                       lk_error *error);
