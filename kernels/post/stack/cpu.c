/*
 * The CPU back end's lk_stacker_ops. The bands that the pool's threads take depend only on the
 * shape, so no result depends on the number of threads.
 */
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/backend.h"
#include "kernels/post/stack/lanczos.h"

enum {
    BAND_ROWS = 64,
    STRIP_COLS = 512, /* A band is shifted in strips, each of which stays in the cache. */
    MARGIN = LK_LANCZOS_TAPS - 1,
};

typedef struct stacker {
    lk_thread_pool *pool;
    lk_loop_body *add_band;
    lk_shape shape;
    double *sums, *gains;

    /* The members below describe the frame that is being added. */
    const float *frame;
    lk_lanczos down, across;
    lk_brightness brightness;

    _Alignas(16) double planes[]; /* It holds `sums` and `gains`. */
} stacker;

typedef struct strip_buffers {
    float line[STRIP_COLS + MARGIN], shifted[BAND_ROWS + MARGIN][STRIP_COLS];
} strip_buffers;

/* Copies pixels of a row of the frame. Those beyond its edges are missing. */
LK_INLINE void read_line(const stacker *self, int row, int col, int count, float *line)
{
    const lk_shape shape = self->shape;
    const int first = LK_MAX(col, 0), end = LK_MIN(col + count, shape.cols);
    const bool in_view = row >= 0 && row < shape.rows && first < end;
    if (!in_view || end - first < count)
        for (int x = 0; x < count; x++)
            line[x] = NAN;
    if (in_view)
        memcpy(line + first - col, self->frame + (size_t)row * shape.cols + first,
               (end - first) * sizeof *line);
}

LK_INLINE void shift_band(const stacker *self, int band, strip_buffers *work)
{
    const lk_shape shape = self->shape;
    const lk_lanczos down = self->down, across = self->across;
    const lk_brightness brightness = self->brightness;
    const int top = band * BAND_ROWS, rows = LK_MIN(BAND_ROWS, shape.rows - top);
    for (int left = 0; left < shape.cols; left += STRIP_COLS) {
        const int cols = LK_MIN(STRIP_COLS, shape.cols - left);
        for (int y = 0; y < rows + MARGIN; y++) {
            read_line(self, top + y + down.first, left + across.first, cols + MARGIN, work->line);
#pragma omp simd
            for (int x = 0; x < cols; x++)
                work->shifted[y][x] = lk_lanczos_interpolate(&across, &work->line[x], 1);
        }
        for (int y = 0; y < rows; y++) {
            double *sums = self->sums + (size_t)(top + y) * shape.cols + left;
            double *gains = self->gains + (size_t)(top + y) * shape.cols + left;
#pragma omp simd
            for (int x = 0; x < cols; x++)
                lk_stack_add(&sums[x], &gains[x],
                             lk_lanczos_interpolate(&down, &work->shifted[y][x], STRIP_COLS),
                             brightness);
        }
    }
}

LK_SIMD_LOOP_BODIES(shift_band)

static bool begin(void *argument, lk_error *error)
{
    (void)error;
    stacker *self = argument;
    memset(self->sums, 0, lk_pixel_count(self->shape) * sizeof *self->sums);
    memset(self->gains, 0, lk_pixel_count(self->shape) * sizeof *self->gains);
    return true;
}

static bool add(void *argument, const float *frame, lk_shift shift, lk_brightness brightness,
                lk_error *error)
{
    (void)error;
    stacker *self = argument;
    self->frame = frame;
    self->down = lk_lanczos_for(shift.rows);
    self->across = lk_lanczos_for(shift.cols);
    self->brightness = brightness;
    lk_thread_pool_parallel_for(self->pool, self->add_band, self,
                                LK_CEIL_DIV(self->shape.rows, BAND_ROWS));
    return true;
}

static bool finish(void *argument, lk_brightness brightness, float *mean, lk_error *error)
{
    (void)error;
    const stacker *self = argument;
    for (size_t i = 0; i < lk_pixel_count(self->shape); i++)
        mean[i] = lk_stack_mean(self->sums[i], self->gains[i], brightness);
    return true;
}

static void *open_stacker(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                          lk_error *error)
{
    (void)params;
    if (!lk_thread_pool_reserve(lk_cpu_thread_pool(backend), sizeof(strip_buffers), error))
        return NULL;
    const size_t pixels = lk_pixel_count(shape);
    stacker *self = lk_alloc_zeroed(sizeof *self + 2 * pixels * sizeof(double), error);
    if (!self)
        return NULL;
    self->pool = lk_cpu_thread_pool(backend);
    self->add_band = lk_cpu_simd(backend) == LK_SIMD_AVX2 ? shift_band_avx2 : shift_band_baseline;
    self->shape = shape;
    self->sums = self->planes;
    self->gains = self->planes + pixels;
    return self;
}

const lk_stacker_ops lk_cpu_stacker = {open_stacker, free, begin, add, finish};
