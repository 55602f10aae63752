/*
 * The types of the sharpness metrics that every back end shares. A metric has two steps: `measure`
 * reduces one frame to its "features" as it arrives, and `score` turns the features of a whole
 * burst into one score per frame. The functions are in kernels/metric/plan.c.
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
    LK_FRAME_STATS = LK_METRICS, /* for screening: measured like a metric, but never scored */
    LK_KERNELS
} lk_metric;

/* Indexed by lk_metric, and ends with NULL. */
extern const char *const lk_metric_names[LK_METRICS + 1];

/* The setting `region`. If `rect` has no rows, the metric measures its default area. */
typedef struct lk_region {
    lk_rect rect;
    bool automatic; /* the ranker finds `rect` for each burst */
} lk_region;

/*
 * When a moving target is tracked, clarity measures a rectangle of lk_score_params.tracked that
 * follows it. This is that rectangle's top left corner in one frame, or zeros without tracking.
 * Pixels of the rectangle that lie outside the plan's area count as missing.
 */
typedef struct lk_cutout {
    int row, col;
} lk_cutout;

/*
 * How a burst is scored. With any metric but clarity, a cheap run of clarity on a few tiles, the
 * "probe", still gives the burst's quality and the frames' shifts.
 */
typedef struct lk_score_params {
    lk_metric metric;
    lk_region region;
    double ring[2];              /* the spectral ratio's band, where 1 is the Nyquist frequency */
    lk_calibration *calibration; /* or NULL; whoever keeps a copy of the params holds a reference */
    double saturation;           /* raw pixels at or above it are missing; 0 for no such level */
    bool probe;                  /* this is the probe's plan */
    lk_shape tracked;            /* the size of each frame's lk_cutout; no rows without tracking */
    bool cutouts_move;           /* the cutouts follow the scene, so no sensor pattern is fitted */

    /* These concern a scoring job (kernels/metric/scorer.h), and no plan depends on them. */
    bool with_frame_stats;             /* measure LK_FRAME_STATS too */
    lk_rect probed;                    /* the part of the area to probe; no rows for all of it */
    lk_calibration *probe_calibration; /* if not NULL, the probe uses it and not `calibration` */
    size_t max_reused_bytes; /* the largest idle block of features that may be reused; 0 for any */
} lk_score_params;

/* Compares only the members that a plan depends on. */
bool lk_score_params_equal(const lk_score_params *a, const lk_score_params *b);

/*
 * Returns the area for the tiles of clarity, or of the probe. That is the metric's area, unless it
 * is a default that is too narrow for a whole tile; then it is the whole frame.
 */
lk_rect lk_score_params_tiled_area(const lk_score_params *self, lk_shape shape);

/* Whether a small target could lie unmeasured between the tiles of clarity, or of the probe. */
bool lk_score_params_leaves_gaps(const lk_score_params *self, lk_shape shape);

/* What one back end has prepared for measuring frames of one shape, of any pixel type. */
typedef struct lk_plan {
    lk_score_params params;
    lk_rect area; /* the part of a frame that is measured */
    lk_correction correction;
    size_t feature_bytes; /* per frame; a multiple of the features' alignment */
    size_t scratch_bytes; /* per thread of the CPU back end, or for a GPU's queue */
    int batch_frames;     /* the most frames that a GPU's kernels measure at once; 0 for any */
    void *state;          /* private to the metric */
} lk_plan;

/* The result of registering one frame against the rest of its burst. */
typedef struct lk_alignment {
    bool placed;   /* a match was found; if not, the shift is a guess */
    bool doubtful; /* it matches some frames but not the sharpest, so its shift may be wrong */
    bool foreign;  /* it has enough detail to be placed but is not, so it shows another scene */
    /* The scene's shift toward higher rows and columns, from an origin that the frames share. */
    float rows, cols;
    /*
     * The sharpest point in the frame's tiles, in calibrated counts: the highest second difference
     * down a column (`lk_clarity_spike`). A cosmic ray makes it high.
     */
    float spike;
} lk_alignment;

LK_INLINE bool lk_alignment_is_sure(lk_alignment self)
{
    return self.placed && !self.doubtful;
}

/* The result of scoring a burst. A figure that the metric does not give is NaN. */
typedef struct lk_scores {
    double quality;           /* from 0, for no signal, to about 1; comparable between bursts */
    double spread_to_noise;   /* the scores' spread over their noise; about 1 for equal frames */
    double of[LK_MAX_FRAMES]; /* by frame index; higher is sharper */

    /* Only clarity and the probe give these. */
    bool varies; /* in at least one tile, the frames differ as seeing makes them differ */
    lk_alignment alignments[LK_MAX_FRAMES];
} lk_scores;

/* With a lower `spread_to_noise` than this, a ranking is mostly noise. */
#define LK_MIN_SPREAD_TO_NOISE 2.0

/* The bytes from the start of an lk_scores to the end of its first `count` scores. */
LK_INLINE size_t lk_scores_bytes(int count)
{
    return offsetof(lk_scores, of) + count * sizeof(double);
}

/*
 * Sets `params`, `area` and a `correction` in host memory; lk_backend_ops.plan does the rest. Fails
 * if `shape` is too small for the metric or the region, or differs from the calibration's.
 */
bool lk_plan_init(lk_plan *self, const lk_score_params *params, lk_shape shape, lk_error *error);

/* Whether two plans would give the same scores, so that one can replace the other. */
bool lk_plan_equal(const lk_plan *a, const lk_plan *b);

LK_END_C
