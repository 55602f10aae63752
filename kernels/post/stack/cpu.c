/* Work is cut into bands by the shape alone, so no result depends on the number of threads. */
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/thread_pool.h"
#include "kernels/post/stack/lanczos.h"

enum {
    BAND_ROWS = 64,
    STRIP_COLS = 512, /* a band is moved a strip at a time, which stays in the cache */
    MARGIN = LK_LANCZOS_TAPS - 1,
};

typedef struct stacker {
    lk_thread_pool *workers;
    lk_part *part;
    lk_shape shape;
    double *sums, *gains;

    /* What the bands are working on. */
    const float *frame;
    lk_lanczos down, across;
    lk_brightness brightness;
} stacker;

typedef struct scratch {
    float line[STRIP_COLS + MARGIN], moved[BAND_ROWS + MARGIN][STRIP_COLS];
} scratch;

static size_t area_of(lk_shape shape)
{
    return (size_t)shape.rows * shape.cols;
}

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

LK_INLINE void move_band(const stacker *self, int band, scratch *work)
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
                work->moved[y][x] = lk_lanczos_blend(&across, &work->line[x], 1);
        }
        for (int y = 0; y < rows; y++) {
            double *sums = self->sums + (size_t)(top + y) * shape.cols + left;
            double *gains = self->gains + (size_t)(top + y) * shape.cols + left;
#pragma omp simd
            for (int x = 0; x < cols; x++)
                lk_stack_add(&sums[x], &gains[x],
                             lk_lanczos_blend(&down, &work->moved[y][x], STRIP_COLS), brightness);
        }
    }
}

static void band_baseline(void *self, int band, void *work)
{
    move_band(self, band, work);
}

LK_TARGET_AVX2
static void band_avx2(void *self, int band, void *work)
{
    move_band(self, band, work);
}

static bool begin(void *argument, lk_error *error)
{
    (void)error;
    stacker *self = argument;
    memset(self->sums, 0, area_of(self->shape) * sizeof *self->sums);
    memset(self->gains, 0, area_of(self->shape) * sizeof *self->gains);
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
    lk_thread_pool_share(self->workers, self->part, self, LK_CEIL_DIV(self->shape.rows, BAND_ROWS));
    return true;
}

static bool finish(void *argument, lk_brightness brightness, float *mean, lk_error *error)
{
    (void)error;
    const stacker *self = argument;
    for (size_t i = 0; i < area_of(self->shape); i++)
        mean[i] = lk_stack_mean(self->sums[i], self->gains[i], brightness);
    return true;
}

static void close_stacker(void *argument)
{
    stacker *self = argument;
    free(self->sums);
    free(self->gains);
    free(self);
}

static void *open_stacker(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                          lk_error *error)
{
    (void)params;
    stacker *self = calloc(1, sizeof *self);
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    self->workers = lk_cpu_thread_pool(backend);
    self->part = lk_cpu_simd(backend) == LK_SIMD_AVX2 ? band_avx2 : band_baseline;
    self->shape = shape;
    self->sums = calloc(area_of(shape), sizeof *self->sums);
    self->gains = calloc(area_of(shape), sizeof *self->gains);
    if (((self->sums && self->gains) || lk_fail_memory(error)) &&
        lk_thread_pool_reserve(self->workers, sizeof(scratch), error))
        return self;
    close_stacker(self);
    return NULL;
}

const lk_stacker_ops lk_cpu_stacker = {open_stacker, close_stacker, begin, add, finish};
