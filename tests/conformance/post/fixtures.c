#include "tests/conformance/post/fixtures.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/backend.h"

enum { GUARD_FLOATS = 1025, NAN_BYTE = 0xff };

/* Returns a uniform random number strictly between 0 and 1. */
static double random_uniform(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return ((double)(*state >> 12) + 0.5) * 0x1p-52;
}

double random_normal(uint64_t *state)
{
    const double radius = sqrt(-2 * log(random_uniform(state)));
    return radius * cos(2 * M_PI * random_uniform(state));
}

double scene_at(double row, double col)
{
    const double cells = sin(0.21 * col + 2 * sin(0.083 * row)) + sin(0.17 * row + sin(0.11 * col));
    return 4 * tanh(2 * cells) + 1.5 * sin(0.9 * col + 0.4 * row) * sin(0.047 * row) +
           2 * sin(0.013 * (row + 2 * col));
}

float *noisy_scene(lk_shape shape, uint64_t seed)
{
    float *pixels = calloc_or_abort((size_t)shape.rows * shape.cols, sizeof *pixels),
          *next = pixels;
    for (int row = 0; row < shape.rows; row++)
        for (int col = 0; col < shape.cols; col++)
            *next++ = (float)(scene_at(row, col) + random_normal(&seed));
    return pixels;
}

static size_t whole_bytes(const guarded_plane *self)
{
    return (self->count + 2 * GUARD_FLOATS) * sizeof(float);
}

bool guarded_open(guarded_plane *self, lk_backend *backend, lk_shape shape, const float *pixels,
                  lk_error *error)
{
    *self = (guarded_plane){backend, (size_t)shape.rows * shape.cols, NULL};
    float *whole = backend->ops->alloc(backend, whole_bytes(self), error);
    if (!whole)
        return false;
    self->plane = whole + GUARD_FLOATS;
    float *image = memset(calloc_or_abort(whole_bytes(self), 1), NAN_BYTE, whole_bytes(self));
    if (pixels)
        memcpy(image + GUARD_FLOATS, pixels, self->count * sizeof *pixels);
    const bool ok = backend->ops->copy(backend, whole, image, whole_bytes(self), error);
    free(image);
    return ok;
}

static bool is_untouched(const float *guard)
{
    const unsigned char *bytes = (const unsigned char *)guard;
    return bytes[0] == NAN_BYTE && memcmp(bytes, bytes + 1, GUARD_FLOATS * sizeof *guard - 1) == 0;
}

bool guarded_read(const guarded_plane *self, float *pixels, lk_error *error)
{
    float *image = calloc_or_abort(whole_bytes(self), 1);
    const bool ok = self->backend->ops->copy(self->backend, image, self->plane - GUARD_FLOATS,
                                             whole_bytes(self), error) &&
                    ((is_untouched(image) && is_untouched(image + GUARD_FLOATS + self->count)) ||
                     lk_fail(error, "it wrote outside a plane"));
    memcpy(pixels, image + GUARD_FLOATS, self->count * sizeof *pixels);
    free(image);
    return ok;
}

void guarded_close(guarded_plane *self)
{
    if (self->plane)
        self->backend->ops->free(self->backend, self->plane - GUARD_FLOATS);
}

static bool filter_once(lk_backend *backend, const lk_filter_ops *ops, void *filter, lk_shape shape,
                        const float *noisy, float *clean, lk_error *error)
{
    guarded_plane in = {0}, out = {0};
    const bool ok = guarded_open(&in, backend, shape, noisy, error) &&
                    guarded_open(&out, backend, shape, NULL, error) &&
                    (!ops->learn || ops->learn(filter, in.plane, error)) &&
                    ops->run(filter, in.plane, out.plane, error) &&
                    guarded_read(&out, clean, error);
    guarded_close(&out);
    guarded_close(&in);
    return ok;
}

bool filter_run(lk_backend *backend, lk_stage method, const lk_post_params *params, lk_shape shape,
                const float *noisy, float *clean, lk_error *error)
{
    const lk_filter_ops *ops = backend->ops->post->filters[method];
    void *filter = ops->open(backend, params, shape, error);
    if (!filter)
        return false;
    const size_t bytes = lk_format_bytes((lk_format){shape, LK_FLOAT32});
    float *again = calloc_or_abort(bytes, 1);
    const bool ok = filter_once(backend, ops, filter, shape, noisy, clean, error) &&
                    filter_once(backend, ops, filter, shape, again, again, error) &&
                    filter_once(backend, ops, filter, shape, noisy, again, error) &&
                    (memcmp(clean, again, bytes) == 0 || lk_fail(error, "a second run differs"));
    free(again);
    ops->close(filter);
    return ok;
}

bool planes_agree(const float *got, const double *expected, lk_shape shape, double tolerance,
                  double *max_error, lk_error *error)
{
    const int count = shape.rows * shape.cols;
    double largest = 0;
    for (int i = 0; i < count; i++)
        largest = fmax(largest, fabs(expected[i]));
    for (int i = 0; i < count; i++) {
        const double gap = fabs(got[i] - expected[i]);
        if (isnan(expected[i]) ? !isnan(got[i]) : !(gap <= tolerance * largest))
            return lk_fail(error, "row %d, column %d is %.9g, not %.9g", i / shape.cols,
                           i % shape.cols, got[i], expected[i]);
        if (gap > 0)
            *max_error = fmax(*max_error, gap / largest);
    }
    return true;
}

bool same_bits(const float *a, const float *b, lk_shape shape)
{
    return memcmp(a, b, lk_format_bytes((lk_format){shape, LK_FLOAT32})) == 0;
}

lk_backend *open_equivalent_backend(const lk_backend *backend, lk_error *error)
{
    const bool is_cpu = backend->ops == &lk_cpu_ops;
    const lk_backend_options options = {is_cpu ? LK_CPU : LK_CUDA, .threads = 2, .background = true,
                                        .baseline_simd =
                                            is_cpu && lk_cpu_simd(backend) == LK_SIMD_BASELINE};
    return lk_backend_open(&options, error);
}
