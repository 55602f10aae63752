/*
 * The sharpness metrics, apart from any back end. A metric has two steps: `measure` turns one
 * frame into features as it arrives, and `score` turns a burst's features into scores.
 */
#pragma once

#include "kernels/base/calibration.h"

LK_BEGIN_C

typedef enum lk_metric {
    LK_GRADIENT,
    LK_SPECTRAL_RATIO,
    LK_MFGS,
    LK_CLARITY,
    LK_METRICS,
    LK_FRAME_STATS = LK_METRICS, /* is measured like a metric, for screening, but has no score */
    LK_KERNELS
} lk_metric;

/* By lk_metric, then NULL. */
extern const char *const lk_metric_names[LK_METRICS + 1];

/* With no rows, the metric's own area. */
typedef struct lk_region {
    lk_rect rect;
    bool automatic; /* the caller is to find `rect` for each burst */
} lk_region;

/*
 * Where the top left corner of a recipe's `tracked` rectangle lies in one frame. What it then
 * covers beyond the plan's area is missing. Zeroed if the recipe tracks nothing.
 */
typedef struct lk_cutout {
    int row, col;
} lk_cutout;

/* How frames are to be scored. */
typedef struct lk_score_params {
    lk_metric metric;
    lk_region region;
    double ring[2];              /* of the spectral ratio, where 1 is the Nyquist frequency */
    lk_calibration *calibration; /* or NULL; whoever keeps a recipe holds it */
    double saturation;           /* raw pixels at or above it are missing; 0 for no such level */
    bool probe;                  /* only the burst's figures are wanted, and cheaply */
    /* If it has rows, clarity's tiles cover this much, wherever each frame's lk_cutout puts it. */
    lk_shape tracked;
    bool follows;   /* the cutouts differ, so that the sensor's pattern is not fixed in the tiles */
    bool survey;    /* a job is to survey its frames too; no plan depends on it */
    lk_rect probed; /* nor on this: the part of the area to probe; no rows for all */
    lk_calibration *probe_calibration; /* nor on this, which if not NULL the probe takes instead */
    size_t most_kept_bytes; /* nor on this: the largest kept block that a job may take; 0 for any */
} lk_score_params;

bool lk_score_params_equal(const lk_score_params *a, const lk_score_params *b);

/* Whether a small target could lie unseen between the tiles of clarity, or of the probe. */
bool lk_score_params_leaves_gaps(const lk_score_params *self, lk_shape shape);

/* A recipe made ready for one frame shape on one back end. It serves every pixel type. */
typedef struct lk_plan {
    lk_score_params params;
    lk_rect area; /* the part of a frame that is measured */
    lk_correction correction;
    size_t feature_bytes; /* per frame; a multiple of the features' alignment */
    size_t scratch_bytes; /* per CPU worker */
    void *state;          /* the metric's own */
} lk_plan;

/* Where registration found a frame's scene. */
typedef struct lk_alignment {
    bool placed;   /* if not, the frame matches the others nowhere, and its shift is a guess */
    bool doubtful; /* it matches some frames but not the sharpest, so they may all lie elsewhere */
    bool foreign;  /* it is not placed, though its detail would suffice: it shows another scene */
    float rows, cols; /* toward higher ones, from an origin that the burst's frames share */
} lk_alignment;

LK_INLINE bool lk_alignment_is_sure(lk_alignment self)
{
    return self.placed && !self.doubtful;
}

/* What a burst comes to. A figure that a metric does not give is NaN. */
typedef struct lk_scores {
    double quality;         /* from 0, for no signal, to about 1; it compares between bursts */
    double spread_to_noise; /* about 1 if the frames are equally sharp */
    double of[LK_MAX_FRAMES];

    /* Only clarity gives these. */
    bool varies; /* the frames differ as seeing makes them, somewhere that it looked */
    lk_alignment alignments[LK_MAX_FRAMES];
} lk_scores;

/* With less spread_to_noise than this, a ranking means little. */
#define LK_SPREAD_THAT_COUNTS 2.0

/* The bytes of an lk_scores that a burst of `count` frames uses, up to its last score. */
LK_INLINE size_t lk_scores_bytes(int count)
{
    return offsetof(lk_scores, of) + count * sizeof(double);
}

/*
 * Sets the recipe, the area and a correction in host memory, for a back end to complete. Fails if
 * the shape is too small, or is not the calibration's.
 */
bool lk_plan_init(lk_plan *self, const lk_score_params *params, lk_shape shape, lk_error *error);

/* Whether two plans would give the same scores, so that one can stand in for the other. */
bool lk_plan_equal(const lk_plan *a, const lk_plan *b);

LK_END_C
