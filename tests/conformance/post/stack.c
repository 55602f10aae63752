/*
 * Frames are drawn at known shifts, which the stacker must find. Its mean is held against a plain
 * Lanczos stack at the shifts that it reported, and against the scene.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/conformance/post/post.h"
#include "tests/conformance/post/stack_burst.h"

enum { LOBES = 4 };

typedef struct result {
    lk_shift shifts[FRAMES];
    float *mean;
} result;

static double sinc(double x)
{
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

/* Moves `count` values, which lie `stride` apart, back by `shift`. */
static void move_line(const double *from, double *to, int count, size_t stride, double shift)
{
    double weights[2 * LOBES], total = 0;
    const int first = (int)floor(shift) + 1 - LOBES;
    for (int k = 0; k < 2 * LOBES; k++)
        total += weights[k] = sinc(first + k - shift) * sinc((first + k - shift) / LOBES);
    for (int i = 0; i < count; i++) {
        const int nearest = (int)floor(i + shift + 0.5);
        const double spare = nearest >= 0 && nearest < count ? from[nearest * stride] : NAN;
        double sum = 0;
        for (int k = 0, tap = i + first; k < 2 * LOBES; k++, tap++) {
            const bool present = tap >= 0 && tap < count && isfinite(from[tap * stride]);
            sum += weights[k] * (present ? from[tap * stride] : spare);
        }
        to[i * stride] = isfinite(spare) ? sum / total : NAN;
    }
}

static double *reference_mean(const burst *self, const lk_shift *shifts)
{
    const lk_shape shape = self->shape;
    const size_t pixels = area_of(shape);
    double *mean = room_for(4 * pixels, sizeof *mean), *counts = mean + pixels;
    double *plane = counts + pixels, *half = plane + pixels;
    for (int frame = 0; frame < FRAMES; frame++) {
        for (size_t i = 0; i < pixels; i++)
            plane[i] = self->frames[frame][i];
        for (size_t i = 0; i < pixels; i += shape.cols)
            move_line(plane + i, half + i, shape.cols, 1, shifts[frame].cols);
        for (int col = 0; col < shape.cols; col++)
            move_line(half + col, plane + col, shape.rows, shape.cols, shifts[frame].rows);
        for (size_t i = 0; i < pixels; i++)
            if (!isnan(plane[i]))
                mean[i] += plane[i], counts[i]++;
    }
    for (size_t i = 0; i < pixels; i++)
        mean[i] = counts[i] > 0 ? mean[i] / counts[i] : NAN;
    return mean;
}

/* Stacks `count` frames from `first` on, between guards. */
static bool stack_some(lk_backend *backend, void *stacker, const burst *self, int first, int count,
                       result *got, lk_error *error)
{
    const lk_stacker_ops *ops = backend->ops->post->stacker;
    guarded plane = {0};
    bool ok = true;
    for (int frame = first; ok && frame < first + count; frame++) {
        ok = guarded_open(&plane, backend, self->shape, self->frames[frame], error) &&
             (frame > first || ops->begin(stacker, plane.plane, error)) &&
             ops->add(stacker, plane.plane, &got->shifts[frame], error) &&
             backend->ops->wait(backend, error);
        guarded_close(&plane);
    }
    if (!ok)
        return false;
    ok = guarded_open(&plane, backend, self->shape, NULL, error) &&
         ops->finish(stacker, plane.plane, error) && guarded_read(&plane, got->mean, error);
    guarded_close(&plane);
    return ok;
}

static bool is_frame(const burst *self, int frame, const result *got, lk_error *error)
{
    for (size_t i = 0; i < area_of(self->shape); i++) {
        const float pixel = self->frames[frame][i];
        if (isfinite(pixel) ? got->mean[i] != pixel : !isnan(got->mean[i]))
            return lk_fail(error, "a stack of one frame has %.9g for %.9g", got->mean[i], pixel);
    }
    return true;
}

/* A stack of one frame comes first, and must leave nothing behind. Free the mean in any case. */
static bool stack_all(lk_backend *backend, const burst *self, result *got, lk_error *error)
{
    const lk_stacker_ops *ops = backend->ops->post->stacker;
    got->mean = room_for(area_of(self->shape), sizeof *got->mean);
    void *stacker = ops->open(backend, &self->recipe, self->shape, error);
    if (!stacker)
        return false;
    const bool ok = stack_some(backend, stacker, self, 1, 1, got, error) &&
                    is_frame(self, 1, got, error) &&
                    stack_some(backend, stacker, self, 0, FRAMES, got, error);
    ops->close(stacker);
    return ok;
}

static bool shifts_agree(const burst *self, const lk_shift *shifts, lk_error *error)
{
    const int most = self->recipe.stack.max_shift;
    const lk_shape limit = {most ? most : self->shape.rows / 4, most ? most : self->shape.cols / 4};
    for (int frame = 0; frame < FRAMES; frame++) {
        const lk_shift got = shifts[frame], expected = self->expected[frame];
        const bool is_findable =
            fabs(expected.rows) <= limit.rows && fabs(expected.cols) <= limit.cols;
        const double tolerance = expected.rows == 0 && expected.cols == 0 ? 0 : self->tolerance;
        if (!(fabs(got.rows) <= limit.rows && fabs(got.cols) <= limit.cols) ||
            (is_findable &&
             fmax(fabs(got.rows - expected.rows), fabs(got.cols - expected.cols)) > tolerance))
            return lk_fail(error, "frame %d is at (%.3f, %.3f), not (%.3f, %.3f)", frame, got.rows,
                           got.cols, expected.rows, expected.cols);
    }
    return true;
}

/* Bilinear interpolation would be out by about 1e-3 rms. */
static bool keeps_scene(const burst *self, const float *mean, lk_error *error)
{
    const double pixels = (double)area_of(self->shape);
    double gained = 0, squares = 0;
    for (size_t i = 0; i < area_of(self->shape); i++) {
        gained += (mean[i] - self->scene[i]) / pixels;
        squares += pow(mean[i] - self->scene[i], 2) / pixels;
    }
    return (fabs(gained) < 2e-5 && sqrt(squares) < 4e-4) ||
           lk_fail(error, "the scene is out by %.2g rms and its flux by %.2g", sqrt(squares),
                   gained);
}

static bool stacks_right(lk_backend *backend, const void *context, double *worst, lk_error *error)
{
    const burst *self = context;
    result got;
    double *expected = NULL;
    const bool ok = stack_all(backend, self, &got, error) &&
                    shifts_agree(self, got.shifts, error) &&
                    planes_agree(got.mean, expected = reference_mean(self, got.shifts), self->shape,
                                 1e-6, worst, error) &&
                    (!self->scene || keeps_scene(self, got.mean, error));
    free(expected);
    free(got.mean);
    return ok;
}

/* The same bits from a like back end with other threads, and nearly the CPU's shifts. */
static bool repeats(lk_backend *backend, const void *context, double *worst, lk_error *error)
{
    (void)worst;
    const burst *self = context;
    lk_backend *twin = twin_of(backend, error);
    result got = {0}, again = {0}, cpu = {0};
    burst like_cpu = *self;
    bool ok =
        twin && stack_all(backend, self, &got, error) && stack_all(twin, self, &again, error) &&
        stack_all(variant_backend(0), self, &cpu, error) &&
        (same_bits(got.mean, again.mean, self->shape) || lk_fail(error, "a second run differs"));
    memcpy(like_cpu.expected, cpu.shifts, sizeof cpu.shifts);
    like_cpu.tolerance = 0.002;
    ok = ok && shifts_agree(&like_cpu, got.shifts, error);
    free(cpu.mean);
    free(again.mean);
    free(got.mean);
    lk_backend_close(twin);
    return ok;
}

static void try_burst(burst self, check *run, const char *name)
{
    variants_try("stack", run, &self, "%s: %s, %d x %d", name, self.name, self.shape.rows,
                 self.shape.cols);
    burst_free(&self);
}

static void try_blanks(lk_shape shape)
{
    burst some = burst_of(shape, PLAIN, 0.1);
    burst_fill(&some, 1, NAN);
    burst_fill(&some, 2, 7);
    try_burst(some, stacks_right, "blank frames");

    static const float blanks[] = {0, 1e6F, NAN};
    for (int i = 0; i < LK_LENGTH(blanks); i++) {
        burst first = burst_of(shape, HOLES, 0.1);
        burst_fill(&first, 0, blanks[i]);
        memset(first.expected, 0, sizeof first.expected);
        try_burst(first, stacks_right, "a blank reference");
    }
}

static void try_limit(lk_shape shape, double reach, int max_shift)
{
    burst self = burst_of(shape, PLAIN, reach);
    self.recipe.stack.max_shift = max_shift;
    self.tolerance = 0.1;
    try_burst(self, stacks_right, "with max_shift");
}

void stack_trials(bool quick)
{
    /* The last two have more tiles than the GPU takes at once. */
    static const struct {
        lk_shape shape;
        double tolerance; /* the smallest have too little to go by, and any shift will do */
    } shapes[] = {
        {{1, 1}, 0},     {{2, 3}, 0},     {{5, 4}, 2},        {{13, 11}, 6},     {{37, 41}, 0.3},
        {{1, 509}, 0.2}, {{521, 1}, 0.2}, {{67, 1031}, 0.03}, {{3, 16384}, 0.3}, {{16384, 1}, 0.3},
    };
    for (int i = 0; i < LK_LENGTH(shapes) - (quick ? 2 : 0); i++) {
        burst self = burst_of(shapes[i].shape, PLAIN, 0.1);
        self.tolerance = shapes[i].tolerance;
        try_burst(self, stacks_right, "sizes");
    }
    const lk_shape usual = {157, 211};
    for (look kind = 0; kind < LOOKS; kind++)
        if (!quick || kind == HOLES)
            try_burst(burst_of(usual, kind, 0.2), stacks_right, "looks");
    try_burst(burst_of((lk_shape){263, 331}, SENSOR, 0.1), repeats, "repeated");
    if (quick)
        return;
    try_blanks((lk_shape){61, 67});
    try_limit(usual, 0.2, 1);
    try_limit(usual, 0.4, 90);
}
