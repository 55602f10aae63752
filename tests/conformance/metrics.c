#include "tests/conformance/metrics.h"

#include <stdlib.h>

#include "tests/conformance/frame_stats.h"
#include "tests/conformance/trial.h"
#include "tests/conformance/variants.h"

enum {
    LARGE = 1,      /* then only uint16 is tried, since the reference is slow */
    CALIBRATED = 2, /* with a dark, a flat and a mask */
    SATURATED = 4,
    ALONE = 8, /* one frame takes part */
    PAIR = 16,
    LONG = 32,    /* of more frames than clarity looks across; uint16 only */
    TYPICAL = 64, /* even a quick run gives the GPU every pixel type of it */
};

typedef struct geometry {
    lk_shape shape;
    lk_score_params params;
    int flags;
} geometry;

/* clang-format off */
#define GRADIENT(...) {.metric = LK_GRADIENT, .region.rect = {__VA_ARGS__}}
#define MFGS(...) {.metric = LK_MFGS, .region.rect = {__VA_ARGS__}}
#define SPECTRAL(inner, outer, ...) \
    {.metric = LK_SPECTRAL_RATIO, .region.rect = {__VA_ARGS__}, .ring = {inner, outer}}
#define CLARITY(...) {.metric = LK_CLARITY, .region.rect = {__VA_ARGS__}}
#define TRACKED(rows, cols, moves, ...) \
    {.metric = LK_CLARITY, .region.rect = {__VA_ARGS__}, .tracked = {rows, cols}, .follows = (moves)}
#define SURVEY {.metric = LK_FRAME_STATS}
/* clang-format on */

static const geometry geometries[] = {
    {{2, 2}, GRADIENT(0), 0},
    {{2, 1001}, GRADIENT(0), 0},
    {{1001, 2}, GRADIENT(0), 0},
    {{8, 8}, GRADIENT(0), 0},
    {{9, 9}, GRADIENT(0), 0},
    {{10, 10}, GRADIENT(0), 0},
    {{17, 65}, GRADIENT(0), TYPICAL},
    {{64, 128}, GRADIENT(0), 0},
    {{211, 307}, GRADIENT(0), 0},
    {{3, 16384}, GRADIENT(0), 0},
    {{61, 83}, GRADIENT(7, 3, 54, 80), 0},
    {{850, 850}, GRADIENT(0), LARGE},
    {{2160, 2560}, GRADIENT(0), LARGE},
    {{8, 10}, SPECTRAL(0, 1.5, 0), 0},
    {{64, 64}, SPECTRAL(0.05, 0.15, 0), 0},
    {{75, 107}, SPECTRAL(0.05, 0.15, 0), TYPICAL},
    {{160, 80}, SPECTRAL(0.05, 0.15, 0), 0}, /* has frequencies on both edges of the ring */
    {{48, 40}, SPECTRAL(0.8, 1.2, 0), 0},    /* reaches the Nyquist column */
    {{50, 42}, SPECTRAL(0.8, 1.2, 0), 0},    /* and has none */
    {{61, 83}, SPECTRAL(0.2, 0.5, 7, 3, 54, 80), 0},
    {{27, 40}, SPECTRAL(0.2, 0.5, 2, 8, 23, 29), LONG}, /* whole batches, and frames left over */
    {{850, 850}, SPECTRAL(0.05, 0.15, 0), LARGE},
    {{1700, 1700}, SPECTRAL(0.05, 0.15, 0), LARGE}, /* transforms 850 x 850 */
    {{1024, 1024}, SPECTRAL(0.05, 0.15, 0), LARGE},
    {{2, 2}, MFGS(0), 0},
    {{2, 1001}, MFGS(0), 0},
    {{1001, 2}, MFGS(0), 0},
    {{9, 9}, MFGS(0), 0},
    {{10, 10}, MFGS(0), 0},
    {{67, 131}, MFGS(0), TYPICAL},
    {{61, 83}, MFGS(7, 3, 54, 80), 0},
    {{1500, 1501}, MFGS(0), LARGE}, /* more runs than threads */
    {{8, 8}, CLARITY(0), 0},
    {{17, 45}, CLARITY(0), TYPICAL},
    {{16, 1001}, CLARITY(0), 0}, /* more room than tiles */
    {{61, 83}, CLARITY(7, 3, 54, 80), 0},
    {{40, 40}, CLARITY(0), ALONE},
    {{40, 50}, CLARITY(0), PAIR},
    {{16, 80}, CLARITY(0), LONG}, /* a GPU sums the neighbours in several batches */
    {{61, 83}, CLARITY(7, 3, 54, 80), CALIBRATED | SATURATED},
    {{61, 123}, TRACKED(48, 112, false, 0), TYPICAL},
    {{61, 83}, TRACKED(48, 64, true, 7, 3, 54, 80), CALIBRATED | SATURATED},
    {{131, 141}, CLARITY(0), LARGE},
    {{750, 850}, CLARITY(0), CALIBRATED | LARGE},
    {{2, 2}, SURVEY, 0},
    {{7, 45}, SURVEY, 0},   /* no cell, no coarse seam, and a last run that just has a level */
    {{1001, 7}, SURVEY, 0}, /* no whole run */
    {{8, 32}, SURVEY, 0},   /* one coarse seam, of the fewest runs */
    {{64, 128}, SURVEY, 0},
    {{19, 77}, SURVEY, TYPICAL},
    {{259, 268}, SURVEY, 0}, /* every cell, unevenly, and a last run without a level */
    {{9, 8203}, SURVEY, 0},
    {{2160, 2560}, SURVEY, LARGE},
    {{37, 301}, GRADIENT(0), CALIBRATED},
    {{37, 301}, GRADIENT(0), SATURATED},
    {{61, 83}, GRADIENT(7, 3, 54, 80), CALIBRATED | SATURATED | TYPICAL},
    {{75, 107}, SPECTRAL(0.05, 0.15, 0), CALIBRATED | SATURATED},
    {{61, 83}, MFGS(7, 3, 54, 80), CALIBRATED | SATURATED},
    {{850, 850}, GRADIENT(0), CALIBRATED | LARGE},
};

/* One recipe's plans, by variant, and the sample in hand. */
typedef struct attempt {
    lk_plan plans[VARIANTS];
    lk_error refusals[VARIANTS]; /* why there is no plan */
    sample burst;
} attempt;

static bool passes(lk_backend *backend, const void *context, double *worst, lk_error *error)
{
    const attempt *self = context;
    int i = 0;
    while (variant_backend(i) != backend)
        i++;
    if (self->refusals[i].text[0])
        return lk_fail(error, "%s", self->refusals[i].text);
    return self->burst.params.metric == LK_FRAME_STATS
               ? survey_trial_run(backend, &self->plans[i], &self->burst, worst, error)
               : trial_run(backend, &self->plans[i], &self->burst, worst, error);
}

/* With few frames, clarity goes by their power alone, and its peaks would show in no score. */
static int frames_for(lk_metric kernel, int flags)
{
    if (flags & (ALONE | PAIR))
        return flags & ALONE ? ABSENT_FRAME + 1 : ABSENT_FRAME + 2;
    return flags & LONG ? SAMPLE_MOST_FRAMES : SAMPLE_FRAMES + (kernel == LK_CLARITY ? 2 : 0);
}

static void try_sample(attempt *self, const geometry *shape, lk_pixel_type type, pattern kind)
{
    const lk_metric kernel = shape->params.metric;
    if (!sample_make(&self->burst, &shape->params, (lk_format){shape->shape, type},
                     frames_for(kernel, shape->flags), kind))
        abort();
    variants_try(kernel == LK_FRAME_STATS ? "frame_stats" : lk_metric_names[kernel], passes, self,
                 "%d x %d %s, %s", shape->shape.rows, shape->shape.cols, lk_pixel_type_names[type],
                 pattern_names[kind]);
    sample_free(&self->burst);
}

/*
 * Under compute-sanitizer it is the launches that take time, not the pixels. So a quick run gives
 * the GPU one pattern of one type of most geometries, and `turn` makes those differ between them.
 */
static void try_samples(attempt *self, const geometry *shape, int turn, bool quick)
{
    const bool only_uint16 = shape->flags & (LARGE | LONG);
    const lk_pixel_type chosen = only_uint16 ? LK_UINT16 : turn % LK_PIXEL_TYPES;
    for (lk_pixel_type type = 0; type < LK_PIXEL_TYPES; type++) {
        const pattern patterns = type >= LK_FLOAT32 ? PATTERNS : HOLES;
        for (pattern kind = 0; kind < patterns && (!only_uint16 || type == chosen); kind++) {
            if (kind == PEDESTAL && shape->params.metric == LK_CLARITY && shape->flags & CALIBRATED)
                continue; /* the flat would make of it a pattern that leaves a float no room for the
                             scene */
            const bool is_picked =
                (type == chosen || shape->flags & TYPICAL) && kind == (turn + type) % patterns;
            variants_spare_gpu(quick && !is_picked);
            try_sample(self, shape, type, kind);
        }
    }
    variants_spare_gpu(false);
}

static void try_params(const geometry *shape, int turn, bool quick)
{
    attempt self = {0};
    for (int i = 0; i < VARIANTS; i++) {
        lk_backend *backend = variant_backend(i);
        if (backend &&
            lk_plan_init(&self.plans[i], &shape->params, shape->shape, &self.refusals[i]))
            backend->ops->plan(backend, &self.plans[i], &self.refusals[i]);
    }

    try_samples(&self, shape, turn, quick);

    for (int i = 0; i < VARIANTS; i++)
        if (variant_backend(i))
            variant_backend(i)->ops->unplan(variant_backend(i), &self.plans[i]);
}

static void try_geometry(geometry shape, int turn, bool quick)
{
    if (shape.flags & CALIBRATED)
        shape.params.calibration = sample_calibration(shape.shape);
    if (shape.flags & SATURATED)
        shape.params.saturation = SAMPLE_SATURATION;
    try_params(&shape, turn, quick);
    lk_calibration_drop(shape.params.calibration);
}

static void try_kernel(lk_metric kernel, bool quick)
{
    for (int i = 0; i < LK_LENGTH(geometries); i++)
        if (geometries[i].params.metric == kernel && (!quick || !(geometries[i].flags & LARGE)))
            try_geometry(geometries[i], i, quick);
}

void gradient_trials(bool quick)
{
    try_kernel(LK_GRADIENT, quick);
}

void spectral_ratio_trials(bool quick)
{
    try_kernel(LK_SPECTRAL_RATIO, quick);
}

void mfgs_trials(bool quick)
{
    try_kernel(LK_MFGS, quick);
}

void clarity_trials(bool quick)
{
    try_kernel(LK_CLARITY, quick);
}

void survey_trials(bool quick)
{
    try_kernel(LK_FRAME_STATS, quick);
}
