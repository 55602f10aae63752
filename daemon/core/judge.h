/*
 * Takes bursts from pixels to verdicts: measures each frame as it comes, then screens, scores
 * and selects, each group for itself. None of this can fail. If the back end does, the spare one
 * starts the burst again; a burst that neither can score is left unranked, and says why.
 */
#pragma once

#include "daemon/core/burst.h"

typedef struct lk_judge lk_judge;

/* The back ends are borrowed. */
typedef struct lk_judge_options {
    lk_backend *backend;
    lk_backend *spare; /* or NULL */
    int patience_ms;   /* with one call to `backend`; 0 for no limit */
} lk_judge_options;

lk_judge *lk_judge_new(const lk_judge_options *options, lk_error *error);
void lk_judge_free(lk_judge *self);

void lk_judge_begin(lk_judge *self, lk_burst *burst);
/* For a frame that was just put into the burst. */
void lk_judge_frame(lk_judge *self, lk_burst *burst, int index);
void lk_judge_finish(lk_judge *self, lk_burst *burst);

/* Frees the scoring memory that is kept from earlier bursts. */
void lk_judge_trim(lk_judge *self);

/* As lk_guard_pin, for the first back end. */
bool lk_judge_pin(lk_judge *self, void *memory, size_t bytes, lk_error *error);

/* Why the spare back end is standing in, or NULL once the first has scored a burst again. */
const char *lk_judge_fault(const lk_judge *self);

/*
 * Scores a burst of uint16 frames that all lie at `pixels`, so that the plans, buffers and kernels
 * that a real one needs are ready before it comes.
 */
bool lk_judge_rehearse(lk_judge *self, const lk_rules *rules, lk_shape shape, const void *pixels,
                       lk_error *error);
