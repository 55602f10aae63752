/*
 * The sharpness metrics, apart from any back end. A metric has two steps: `measure` turns one
 * frame into features as it arrives, and `score` turns a burst's features into scores.
 */
#pragma once

#include "kernels/error.h"
#include "kernels/image.h"

LK_BEGIN_C

typedef enum lk_metric { LK_GRADIENT, LK_SPECTRAL_RATIO, LK_METRICS } lk_metric;

/* By lk_metric, then NULL. */
extern const char *const lk_metric_names[LK_METRICS + 1];

/* How frames are to be scored. */
typedef struct lk_recipe {
    lk_metric metric;
    lk_rect region; /* with no rows, the metric's own area */
    double ring[2]; /* of the spectral ratio, where 1 is the Nyquist frequency */
} lk_recipe;

bool lk_recipe_equal(const lk_recipe *a, const lk_recipe *b);

/* A recipe made ready for one frame shape on one back end. It serves every pixel type. */
typedef struct lk_plan {
    lk_recipe recipe;
    lk_rect area;         /* the part of a frame that is measured */
    size_t feature_bytes; /* per frame; a multiple of the features' alignment */
    size_t scratch_bytes; /* per CPU worker */
    void *state;          /* the metric's own */
} lk_plan;

/* Sets the recipe and the area, for a back end to complete. Fails if the shape is too small. */
bool lk_plan_init(lk_plan *self, const lk_recipe *recipe, lk_shape shape, lk_error *error);

/* Whether two plans would give the same scores, so that one can stand in for the other. */
bool lk_plan_equal(const lk_plan *a, const lk_plan *b);

LK_END_C
