/*
 * Holds every kernel on every back end against a plain reference.
 *
 *     conformance [--require-gpu] [--quick]
 *
 * --quick leaves out the large frames, for slow tools such as compute-sanitizer.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/simd.h"
#include "tests/conformance/survey.h"
#include "tests/conformance/trial.h"

enum {
    LARGE = 1,      /* then only uint16 is tried, since the reference is slow */
    CALIBRATED = 2, /* with a dark, a flat and a mask */
    SATURATED = 4,
    ALONE = 8, /* one frame takes part */
    PAIR = 16,
    LONG = 32, /* of more frames than clarity looks across; uint16 only */
};

typedef struct geometry {
    lk_shape shape;
    lk_recipe recipe;
    int flags;
} geometry;

/* clang-format off */
#define GRADIENT(...) {.metric = LK_GRADIENT, .region.rect = {__VA_ARGS__}}
#define MFGS(...) {.metric = LK_MFGS, .region.rect = {__VA_ARGS__}}
#define SPECTRAL(inner, outer, ...) \
    {.metric = LK_SPECTRAL_RATIO, .region.rect = {__VA_ARGS__}, .ring = {inner, outer}}
#define CLARITY(...) {.metric = LK_CLARITY, .region.rect = {__VA_ARGS__}}
#define SURVEY {.metric = LK_SURVEY}
/* clang-format on */

static const geometry geometries[] = {
    {{2, 2}, GRADIENT(0), 0},
    {{2, 1001}, GRADIENT(0), 0},
    {{1001, 2}, GRADIENT(0), 0},
    {{8, 8}, GRADIENT(0), 0},
    {{9, 9}, GRADIENT(0), 0},
    {{10, 10}, GRADIENT(0), 0},
    {{17, 65}, GRADIENT(0), 0},
    {{64, 128}, GRADIENT(0), 0},
    {{211, 307}, GRADIENT(0), 0},
    {{3, 16384}, GRADIENT(0), 0},
    {{61, 83}, GRADIENT(7, 3, 54, 80), 0},
    {{850, 850}, GRADIENT(0), LARGE},
    {{2160, 2560}, GRADIENT(0), LARGE},
    {{8, 10}, SPECTRAL(0, 1.5, 0), 0},
    {{64, 64}, SPECTRAL(0.05, 0.15, 0), 0},
    {{75, 107}, SPECTRAL(0.05, 0.15, 0), 0},
    {{160, 80}, SPECTRAL(0.05, 0.15, 0), 0}, /* has frequencies on both edges of the ring */
    {{48, 40}, SPECTRAL(0.8, 1.2, 0), 0},    /* reaches the Nyquist column */
    {{50, 42}, SPECTRAL(0.8, 1.2, 0), 0},    /* and has none */
    {{61, 83}, SPECTRAL(0.2, 0.5, 7, 3, 54, 80), 0},
    {{850, 850}, SPECTRAL(0.05, 0.15, 0), LARGE},
    {{1700, 1700}, SPECTRAL(0.05, 0.15, 0), LARGE}, /* transforms 850 x 850 */
    {{1024, 1024}, SPECTRAL(0.05, 0.15, 0), LARGE},
    {{2, 2}, MFGS(0), 0},
    {{2, 1001}, MFGS(0), 0},
    {{1001, 2}, MFGS(0), 0},
    {{9, 9}, MFGS(0), 0},
    {{10, 10}, MFGS(0), 0},
    {{67, 131}, MFGS(0), 0},
    {{61, 83}, MFGS(7, 3, 54, 80), 0},
    {{1500, 1501}, MFGS(0), LARGE}, /* more runs than threads */
    {{8, 8}, CLARITY(0), 0},
    {{17, 45}, CLARITY(0), 0},
    {{16, 1001}, CLARITY(0), 0}, /* more room than tiles */
    {{61, 83}, CLARITY(7, 3, 54, 80), 0},
    {{40, 40}, CLARITY(0), ALONE},
    {{40, 50}, CLARITY(0), PAIR},
    {{24, 40}, CLARITY(0), LONG},
    {{61, 83}, CLARITY(7, 3, 54, 80), CALIBRATED | SATURATED},
    {{131, 141}, CLARITY(0), LARGE},
    {{750, 850}, CLARITY(0), CALIBRATED | LARGE},
    {{2, 2}, SURVEY, 0},
    {{7, 45}, SURVEY, 0},   /* no cell, no coarse seam, and a last run that just has a level */
    {{1001, 7}, SURVEY, 0}, /* no whole run */
    {{8, 32}, SURVEY, 0},   /* one coarse seam, of the fewest runs */
    {{64, 128}, SURVEY, 0},
    {{259, 268}, SURVEY, 0}, /* every cell, unevenly, and a last run without a level */
    {{9, 8203}, SURVEY, 0},
    {{2160, 2560}, SURVEY, LARGE},
    {{37, 301}, GRADIENT(0), CALIBRATED},
    {{37, 301}, GRADIENT(0), SATURATED},
    {{61, 83}, GRADIENT(7, 3, 54, 80), CALIBRATED | SATURATED},
    {{75, 107}, SPECTRAL(0.05, 0.15, 0), CALIBRATED | SATURATED},
    {{61, 83}, MFGS(7, 3, 54, 80), CALIBRATED | SATURATED},
    {{850, 850}, GRADIENT(0), CALIBRATED | LARGE},
};

typedef struct tally {
    int passed, failed, skipped;
    double worst;
} tally;

typedef struct variant {
    const char *name;
    lk_backend_options options;
    lk_backend *backend;
    lk_error absence; /* why there is none */
    lk_plan plan;
    tally tallies[LK_KERNELS];
} variant;

static variant variants[] = {
    {.name = "cpu baseline", .options = {LK_CPU, .threads = 1, .baseline_simd = true}},
    {.name = "cpu avx2", .options = {LK_CPU, .threads = 3}},
    {.name = "cuda", .options = {.choice = LK_CUDA}},
};
static variant *const avx2 = &variants[1], *const cuda = &variants[2], *const end = &variants[3];

static const char *name_of(lk_metric kernel)
{
    return kernel == LK_SURVEY ? "survey" : lk_metric_names[kernel];
}

static bool passes(variant *each, const sample *burst, double *worst, lk_error *error)
{
    return burst->recipe.metric == LK_SURVEY
               ? survey_trial_run(each->backend, &each->plan, burst, worst, error)
               : trial_run(each->backend, &each->plan, burst, worst, error);
}

static int frames_for(int flags)
{
    if (flags & (ALONE | PAIR))
        return flags & ALONE ? ABSENT_FRAME + 1 : ABSENT_FRAME + 2;
    return flags & LONG ? SAMPLE_MOST_FRAMES : SAMPLE_FRAMES;
}

static void try_sample(const geometry *shape, lk_pixel_type type, pattern kind)
{
    sample burst;
    if (!sample_make(&burst, &shape->recipe, (lk_format){shape->shape, type},
                     frames_for(shape->flags), kind))
        abort();
    for (variant *each = variants; each < end; each++) {
        tally *counts = &each->tallies[shape->recipe.metric];
        lk_error error = {"out of memory"};
        if (!each->backend) {
            counts->skipped++;
        } else if (passes(each, &burst, &counts->worst, &error)) {
            counts->passed++;
        } else {
            counts->failed++;
            printf("FAILED %s, %s, %d x %d %s, %s: %s\n", each->name, name_of(shape->recipe.metric),
                   shape->shape.rows, shape->shape.cols, lk_pixel_type_names[type],
                   pattern_names[kind], error.text);
        }
    }
    sample_free(&burst);
}

static bool try_recipe(const geometry *shape, lk_error *error)
{
    for (variant *each = variants; each < end; each++)
        if (each->backend && (!lk_plan_init(&each->plan, &shape->recipe, shape->shape, error) ||
                              !each->backend->ops->plan(each->backend, &each->plan, error)))
            return lk_fail_prefix(error, "%s, %d x %d", each->name, shape->shape.rows,
                                  shape->shape.cols);

    for (lk_pixel_type type = 0; type < LK_PIXEL_TYPES; type++)
        for (pattern kind = 0; kind < (type >= LK_FLOAT32 ? PATTERNS : HOLES); kind++)
            if (!(shape->flags & (LARGE | LONG)) || type == LK_UINT16)
                try_sample(shape, type, kind);

    for (variant *each = variants; each < end; each++)
        if (each->backend)
            each->backend->ops->unplan(each->backend, &each->plan);
    return true;
}

static bool try_geometry(geometry shape, lk_error *error)
{
    if (shape.flags & CALIBRATED)
        shape.recipe.calibration = sample_calibration(shape.shape);
    if (shape.flags & SATURATED)
        shape.recipe.saturation = SAMPLE_SATURATION;
    const bool ok = try_recipe(&shape, error);
    lk_calibration_drop(shape.recipe.calibration);
    return ok;
}

static bool print_results(void)
{
    tally total = {0};
    for (const variant *each = variants; each < end; each++) {
        for (lk_metric metric = 0; metric < LK_KERNELS; metric++) {
            const tally *counts = &each->tallies[metric];
            printf("%-14s%-16s", each->name, name_of(metric));
            if (counts->skipped)
                printf("skipped: %s\n", each->absence.text);
            else
                printf("%s: %d cases, worst relative error %.1e\n",
                       counts->failed ? "FAILED" : "passed", counts->passed + counts->failed,
                       counts->worst);
            total.passed += counts->passed;
            total.failed += counts->failed;
            total.skipped += counts->skipped;
        }
    }
    printf("%d passed, %d failed, %d skipped\n", total.passed, total.failed, total.skipped);
    return total.failed == 0;
}

int main(int argc, char **argv)
{
    bool require_gpu = false, quick = false;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--require-gpu") == 0) {
            require_gpu = true;
        } else if (strcmp(argv[i], "--quick") == 0) {
            quick = true;
        } else {
            fputs("usage: conformance [--require-gpu] [--quick]\n", stderr);
            return 2;
        }
    }

    bool ok = true;
    for (variant *each = variants; each < end; each++) {
        if (each == avx2 && lk_simd_best() != LK_SIMD_AVX2) {
            lk_error_set(&each->absence, "this processor has no AVX2");
        } else if (!(each->backend = lk_backend_open(&each->options, &each->absence)) &&
                   (each != cuda || require_gpu)) {
            printf("FAILED %s is required: %s\n", each->name, each->absence.text);
            ok = false;
        }
    }
    for (int i = 0; ok && i < LK_LENGTH(geometries); i++) {
        lk_error error;
        ok = (quick && geometries[i].flags & LARGE) || try_geometry(geometries[i], &error);
        if (!ok)
            printf("FAILED %s\n", error.text);
    }
    ok = ok && print_results();
    for (variant *each = variants; each < end; each++)
        lk_backend_close(each->backend);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
