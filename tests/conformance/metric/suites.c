/*
 * The suites of the metrics and of frame_stats: every geometry, with every pixel type and pattern.
 */
#include <stdlib.h>

#include "tests/conformance/backends.h"
#include "tests/conformance/metric/check_frame_stats.h"
#include "tests/conformance/metric/check_scores.h"
#include "tests/conformance/suites.h"

enum {
    LARGE = 1,      /* Only uint16 is tried, since the reference is slow. */
    CALIBRATED = 2, /* It has a dark, a flat and a mask. */
    SATURATED = 4,
    ALONE = 8,    /* One frame takes part. */
    PAIR = 16,    /* Two frames take part. */
    LONG = 32,    /* It has more frames than clarity compares at once, and only uint16. */
    TYPICAL = 64, /* Even a quick run gives the CPU every case of it, and the GPU every type. */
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
    {.metric = LK_CLARITY, .region.rect = {__VA_ARGS__}, .tracked = {rows, cols}, .cutouts_move = (moves)}
#define FRAME_STATS {.metric = LK_FRAME_STATS}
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
    {{27, 40}, SPECTRAL(0.2, 0.5, 2, 8, 23, 29), LONG},               /* a batch that is not full */
    {{240, 232}, SPECTRAL(0.01, 0.02, 0, 0, 240, 232), LONG | LARGE}, /* batches of both sizes */
    {{850, 850}, SPECTRAL(0.05, 0.15, 0), LARGE},   /* cuFFT would mix a batch of 425 x 425 */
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
    {{16, 1001}, CLARITY(0), 0}, /* more area than tiles */
    {{61, 83}, CLARITY(7, 3, 54, 80), 0},
    {{40, 40}, CLARITY(0), ALONE},
    {{40, 50}, CLARITY(0), PAIR},
    {{16, 80}, CLARITY(0), LONG},         /* a GPU sums the members in several segments */
    {{8, 400}, CLARITY(0), LONG | LARGE}, /* and in several batches */
    {{61, 83}, CLARITY(7, 3, 54, 80), CALIBRATED | SATURATED},
    {{61, 123}, TRACKED(48, 112, false, 0), TYPICAL},
    {{61, 83}, TRACKED(48, 64, true, 7, 3, 54, 80), CALIBRATED | SATURATED},
    {{131, 141}, CLARITY(0), LARGE},
    {{750, 850}, CLARITY(0), CALIBRATED | LARGE},
    {{2, 2}, FRAME_STATS, 0},
    {{7, 45}, FRAME_STATS, 0},   /* no cell, no coarse seam, and a last run that just has a level */
    {{1001, 7}, FRAME_STATS, 0}, /* no whole run */
    {{8, 32}, FRAME_STATS, 0},   /* one coarse seam, of the fewest runs */
    {{64, 128}, FRAME_STATS, 0},
    {{19, 77}, FRAME_STATS, TYPICAL},
    {{259, 268}, FRAME_STATS, 0}, /* every cell, unevenly, and a last run without a level */
    {{9, 8203}, FRAME_STATS, 0},
    {{2160, 2560}, FRAME_STATS, LARGE},
    {{37, 301}, GRADIENT(0), CALIBRATED},
    {{37, 301}, GRADIENT(0), SATURATED},
    {{61, 83}, GRADIENT(7, 3, 54, 80), CALIBRATED | SATURATED | TYPICAL},
    {{75, 107}, SPECTRAL(0.05, 0.15, 0), CALIBRATED | SATURATED},
    {{61, 83}, MFGS(7, 3, 54, 80), CALIBRATED | SATURATED},
    {{850, 850}, GRADIENT(0), CALIBRATED | LARGE},
};

/* One geometry's plans, by back end, and the current burst. */
typedef struct metric_case {
    lk_plan plans[BACKENDS];
    lk_error plan_errors[BACKENDS]; /* They say why planning failed. */
    test_burst burst;
} metric_case;

static bool check_case(lk_backend *backend, const void *context, double *max_error, lk_error *error)
{
    const metric_case *self = context;
    int i = 0;
    while (backend_at(i) != backend)
        i++;
    if (self->plan_errors[i].text[0])
        return lk_fail(error, "%s", self->plan_errors[i].text);
    return self->burst.params.metric == LK_FRAME_STATS
               ? check_frame_stats(backend, &self->plans[i], &self->burst, max_error, error)
               : check_scores(backend, &self->plans[i], &self->burst, max_error, error);
}

/* With few frames, clarity goes by their power alone, and its peaks would show in no score. */
static int frames_for(lk_metric kernel, int flags)
{
    if (flags & (ALONE | PAIR))
        return flags & ALONE ? ABSENT_FRAME + 1 : ABSENT_FRAME + 2;
    return flags & LONG ? BURST_MAX_FRAMES : BURST_FRAMES + (kernel == LK_CLARITY ? 2 : 0);
}

static void run_burst(metric_case *self, const geometry *shape, lk_pixel_type type, pattern kind)
{
    const lk_metric kernel = shape->params.metric;
    if (!test_burst_init(&self->burst, &shape->params, (lk_format){shape->shape, type},
                         frames_for(kernel, shape->flags), kind))
        abort();
    backends_run_case(kernel == LK_FRAME_STATS ? "frame_stats" : lk_metric_names[kernel],
                      check_case, self, "%d x %d %s, %s", shape->shape.rows, shape->shape.cols,
                      lk_pixel_type_names[type], pattern_names[kind]);
    test_burst_free(&self->burst);
}

/*
 * For most geometries a quick run has every pattern in float32, and one pattern in each other type.
 * Under compute-sanitizer the launches take the time, not the pixels, so there the GPU gets only
 * one pattern of one type. The geometry's `number` chooses them.
 */
static void run_bursts(metric_case *self, const geometry *shape, int number, bool quick)
{
    const bool only_uint16 = shape->flags & (LARGE | LONG);
    const bool only_texture = shape->flags & LARGE && shape->flags & LONG;
    const lk_pixel_type chosen = only_uint16 ? LK_UINT16 : number % LK_PIXEL_TYPES;
    for (lk_pixel_type type = 0; type < LK_PIXEL_TYPES; type++) {
        const pattern patterns = only_texture ? EXTREMES : type >= LK_FLOAT32 ? PATTERNS : HOLES;
        for (pattern kind = 0; kind < patterns && (!only_uint16 || type == chosen); kind++) {
            /* The flat would turn a pedestal into a pattern that hides the scene in a float. */
            if (kind == PEDESTAL && shape->params.metric == LK_CLARITY && shape->flags & CALIBRATED)
                continue;
            const bool is_picked = kind == (number + type) % patterns;
            if (quick && !is_picked && type != LK_FLOAT32 && !(shape->flags & (TYPICAL | LONG)))
                continue;
            backends_skip_gpu(quick && !(is_picked && (type == chosen || shape->flags & TYPICAL)));
            run_burst(self, shape, type, kind);
        }
    }
    backends_skip_gpu(false);
}

static void run_params(const geometry *shape, int number, bool quick)
{
    metric_case self = {0};
    for (int i = 0; i < BACKENDS; i++) {
        lk_backend *backend = backend_at(i);
        if (backend &&
            lk_plan_init(&self.plans[i], &shape->params, shape->shape, &self.plan_errors[i]))
            backend->ops->plan(backend, &self.plans[i], &self.plan_errors[i]);
    }

    run_bursts(&self, shape, number, quick);

    for (int i = 0; i < BACKENDS; i++)
        if (backend_at(i))
            backend_at(i)->ops->unplan(backend_at(i), &self.plans[i]);
}

static void run_geometry(geometry shape, int number, bool quick)
{
    if (shape.flags & CALIBRATED)
        shape.params.calibration = test_burst_calibration(shape.shape);
    if (shape.flags & SATURATED)
        shape.params.saturation = BURST_SATURATION;
    run_params(&shape, number, quick);
    lk_calibration_unref(shape.params.calibration);
}

static void run_suite(lk_metric kernel, bool quick)
{
    for (int i = 0; i < LK_LENGTH(geometries); i++)
        if (geometries[i].params.metric == kernel && (!quick || !(geometries[i].flags & LARGE)))
            run_geometry(geometries[i], i, quick);
}

void gradient_suite(bool quick)
{
    run_suite(LK_GRADIENT, quick);
}

void spectral_ratio_suite(bool quick)
{
    run_suite(LK_SPECTRAL_RATIO, quick);
}

void mfgs_suite(bool quick)
{
    run_suite(LK_MFGS, quick);
}

void clarity_suite(bool quick)
{
    run_suite(LK_CLARITY, quick);
}

void frame_stats_suite(bool quick)
{
    run_suite(LK_FRAME_STATS, quick);
}
