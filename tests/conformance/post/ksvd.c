/*
 * The suite of kernels/post/ksvd. Where two atoms nearly tie, floats may choose the other one, and
 * training spreads that to every pixel. It happens in about one small plane of ten. So every draw
 * of the noise must come out about as near the truth as the reference does, and one of a few draws
 * must match the reference pixel by pixel.
 */
#include <stdlib.h>

#include "tests/conformance/post/fixtures.h"
#include "tests/conformance/post/ksvd_reference.h"

typedef double scene(double row, double col);

typedef struct ksvd_case {
    const char *name;
    lk_shape shape;
    scene *truth;
    lk_ksvd_params params; /* Zeros stand for the defaults, except in `iterations`. */
    double tolerance; /* A pixel may differ by this many sigmas, or if 0 by DEFAULT_TOLERANCE. */
    bool slow;
} ksvd_case;

enum { DRAWS = 5 };
#define DEFAULT_TOLERANCE 1e-3

typedef struct noise_draw {
    float *noisy;
    double *expected;
} noise_draw;

/* The back ends share the draws, which are made as they are needed. */
typedef struct case_data {
    const ksvd_case *spec;
    lk_post_params params;
    double *truth;
    noise_draw *draws;
} case_data;

static double flat(double row, double col)
{
    (void)row, (void)col;
    return 0;
}

static double bright(double row, double col)
{
    return 5000 + scene_at(row, col);
}

static double limb(double row, double col)
{
    return 4000 * (1 + tanh((60 - hypot(row + 25, col + 20)) / 1.5)) + scene_at(row, col);
}

/* Mostly flat, with detail in every row and column. */
static double stripes(double row, double col)
{
    return fmod(row + col, 128) < 16 ? scene_at(row, col) : 0;
}

static const ksvd_case cases[] = {
    {"cosines", {45, 52}, scene_at, .params = {0}},
    {"trained", {38, 45}, scene_at, .params = {.iterations = 3}},
    {"seq", {33, 40}, scene_at, .params = {.atoms = 64, .iterations = 2, .update = LK_SEQ}},
    {"svd", {33, 40}, scene_at, .params = {.atoms = 64, .iterations = 2, .update = LK_SVD}},
    {"some patches",
     {50, 61},
     scene_at,
     .params = {.atoms = 100, .iterations = 2, .patches = 1024, .stride = 2},
     .slow = true},
    {"many patches",
     {80, 90},
     stripes,
     .params = {.atoms = 203, .iterations = 2, .stride = 3},
     .slow = true},
    {"tight bound", {24, 27}, scene_at, .params = {.atoms = 65, .c = 0.7}},
    {"bound out of reach", {12, 19}, scene_at, .params = {.c = 0.1}},
    {"sparsity 1", {30, 21}, scene_at, .params = {.sparsity = 1}},
    {"sparsity 5",
     {38, 45},
     scene_at,
     .params = {.atoms = 64, .sparsity = 5, .iterations = 2},
     .slow = true},
    {"sparsity 32", {19, 12}, scene_at, .params = {.sparsity = 32}},
    {"stride 5", {90, 44}, scene_at, .params = {.stride = 5}},
    {"stride 8", {137, 41}, scene_at, .params = {.stride = 8}},
    {"noise alone", {30, 30}, flat, .params = {.iterations = 2}},
    {"bright", {30, 37}, bright, .params = {0}},
    {"limb", {36, 40}, limb, .params = {0}, .tolerance = 0.01},
    {"limb, trained",
     {40, 44},
     limb,
     .params = {.atoms = 128, .iterations = 3},
     .tolerance = 1,
     .slow = true},
    {"one pixel", {1, 1}, scene_at, .params = {.iterations = 1}},
    {"one patch", {8, 8}, scene_at, .params = {.iterations = 1}},
    {"under a patch", {5, 7}, scene_at, .params = {.c = 0.8}},
    {"low", {3, 70}, scene_at, .params = {0}},
    {"narrow", {70, 6}, scene_at, .params = {.stride = 2}},
    {"widest", {9, LK_MAX_SIDE}, stripes, .params = {.atoms = 64}, .slow = true},
    {"tallest", {LK_MAX_SIDE, 9}, stripes, .params = {.atoms = 64}, .slow = true},
    {"two bands", {700, 450}, stripes, .params = {.atoms = 64}, .slow = true},
};

static lk_post_params params_from(lk_ksvd_params given)
{
    given.atoms = given.atoms ? given.atoms : 256;
    given.patches = given.patches ? given.patches : 65536;
    given.stride = given.stride ? given.stride : 1;
    given.c = given.c ? given.c : 1.15;
    return (lk_post_params){.ksvd = given};
}

static const noise_draw *draw(const case_data *self, int number)
{
    const lk_shape shape = self->spec->shape;
    noise_draw *one = &self->draws[number];
    if (!one->noisy) {
        uint64_t seed = number + 1;
        one->noisy = calloc_or_abort((size_t)shape.rows * shape.cols, sizeof *one->noisy);
        for (int i = 0; i < shape.rows * shape.cols; i++)
            one->noisy[i] = (float)(self->truth[i] + random_normal(&seed));
        one->expected = ksvd_reference(&self->params.ksvd, shape, one->noisy);
    }
    return one;
}

static bool is_as_good(const case_data *self, const noise_draw *one, const float *clean,
                       lk_error *error)
{
    double before = 0, after = 0, expected = 0;
    for (int i = 0; i < self->spec->shape.rows * self->spec->shape.cols; i++) {
        before += pow(one->noisy[i] - self->truth[i], 2);
        after += pow(clean[i] - self->truth[i], 2);
        expected += pow(one->expected[i] - self->truth[i], 2);
    }
    if (self->spec->truth == limb && after > before)
        return lk_fail(error, "it added to the noise");
    const double loss_db = 10 * log10(after / expected);
    return fabs(loss_db) < 0.15 || lk_fail(error, "it is %.2f dB below the reference", loss_db);
}

/* A large plane has near-ties in every draw. */
static bool matches(const ksvd_case *self, const float *clean, const double *expected,
                    double *max_error, lk_error *error)
{
    const int count = self->shape.rows * self->shape.cols;
    const double allowed = self->tolerance ? self->tolerance : DEFAULT_TOLERANCE;
    double gaps = 0;
    int far = 0;
    for (int i = 0; i < count; i++) {
        far += fabs(clean[i] - expected[i]) > allowed;
        gaps += pow(clean[i] - expected[i], 2);
    }
    if (far > count / 500)
        return lk_fail(error, "%d of %d pixels are off by over %g", far, count, allowed);
    *max_error = fmax(*max_error, sqrt(gaps / count)); /* It is relative to the noise. */
    return true;
}

static bool check_draws(lk_backend *backend, const void *context, double *max_error,
                        lk_error *error)
{
    const case_data *self = context;
    const lk_shape shape = self->spec->shape;
    float *clean = calloc_or_abort((size_t)shape.rows * shape.cols, sizeof *clean);
    bool ok = true, matched = false;
    for (int number = 0; ok && !matched && number < DRAWS; number++) {
        const noise_draw *one = draw(self, number);
        ok = filter_run(backend, LK_KSVD, &self->params, shape, one->noisy, clean, error) &&
             is_as_good(self, one, clean, error);
        matched = ok && matches(self->spec, clean, one->expected, max_error, error);
    }
    free(clean);
    return matched;
}

static void run_against_reference(const ksvd_case *one)
{
    const lk_shape shape = one->shape;
    noise_draw draws[DRAWS] = {{0}};
    const case_data self = {one, params_from(one->params),
                            calloc_or_abort((size_t)shape.rows * shape.cols, sizeof(double)),
                            draws};
    for (int row = 0; row < shape.rows; row++)
        for (int col = 0; col < shape.cols; col++)
            self.truth[row * shape.cols + col] = one->truth(row, col);
    backends_run_case("ksvd", check_draws, &self, "%s", one->name);
    for (int i = 0; i < DRAWS; i++) {
        free(draws[i].expected);
        free(draws[i].noisy);
    }
    free(self.truth);
}

enum { SIDE = 24, AREA = SIDE * SIDE };

static bool check_constant(lk_backend *backend, const void *context, double *max_error,
                           lk_error *error)
{
    float noisy[AREA], clean[AREA];
    double expected[AREA];
    for (int i = 0; i < AREA; i++)
        expected[i] = noisy[i] = 1234.567F;
    const lk_shape shape = {SIDE, SIDE};
    return filter_run(backend, LK_KSVD, context, shape, noisy, clean, error) &&
           planes_agree(clean, expected, shape, 0, max_error, error);
}

/* A spike whose square no float holds, and a lesser one, must leave the other pixels unharmed. */
static bool check_spikes(lk_backend *backend, const void *context, double *max_error,
                         lk_error *error)
{
    (void)max_error;
    const lk_shape shape = {SIDE, SIDE};
    float *noisy = noisy_scene(shape, 1), clean[AREA];
    noisy[3 * SIDE + 3] = 3e38F;
    noisy[3 * SIDE + 4] = -3e38F;
    noisy[19 * SIDE + 20] = 1e6F;
    bool ok = filter_run(backend, LK_KSVD, context, shape, noisy, clean, error);
    for (int i = 0; ok && i < AREA; i++)
        ok = fabsf(clean[i] - noisy[i]) < 6 ||
             lk_fail(error, "pixel %d went from %g to %g", i, noisy[i], clean[i]);
    free(noisy);
    return ok;
}

static bool check_reproducible(lk_backend *backend, const void *context, double *max_error,
                               lk_error *error)
{
    (void)max_error;
    lk_backend *equivalent = open_equivalent_backend(backend, error);
    const lk_shape shape = {110, 50};
    const size_t bytes = lk_format_bytes((lk_format){shape, LK_FLOAT32});
    float *noisy = noisy_scene(shape, 1), *clean = calloc_or_abort(bytes, 1),
          *again = calloc_or_abort(bytes, 1);
    const bool ok = equivalent &&
                    filter_run(backend, LK_KSVD, context, shape, noisy, clean, error) &&
                    filter_run(equivalent, LK_KSVD, context, shape, noisy, again, error) &&
                    (same_bits(clean, again, shape) || lk_fail(error, "the bits differ"));
    free(again);
    free(clean);
    free(noisy);
    lk_backend_close(equivalent);
    return ok;
}

void ksvd_suite(bool quick)
{
    for (int i = 0; i < LK_LENGTH(cases); i++) {
        ksvd_case one = cases[i];
        if (quick)
            one.params.iterations = LK_MIN(one.params.iterations, 1);
        if (!quick || !one.slow)
            run_against_reference(&one);
    }

    lk_post_params params = params_from((lk_ksvd_params){.atoms = 64, .iterations = 1});
    if (!quick)
        backends_run_case("ksvd", check_reproducible, &params, "an equivalent back end");
    for (; params.ksvd.update < (quick ? LK_SEQ : LK_ATOM_UPDATES); params.ksvd.update++) {
        const char *update = lk_atom_update_names[params.ksvd.update];
        backends_run_case("ksvd", check_constant, &params, "constant, %s", update);
        backends_run_case("ksvd", check_spikes, &params, "spikes, %s", update);
    }
}
