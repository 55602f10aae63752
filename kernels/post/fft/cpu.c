/* The CPU back end's lk_fft_ops, through FFTW. Each thread takes whole planes. */
#include <stdlib.h>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/fftw.h"

/* A thread takes this many small planes at a time, since a queue entry costs a few microseconds. */
enum { PLANES_PER_TASK = 4, SMALL_PLANE_BINS = 65536 };

typedef struct fft {
    lk_thread_pool *pool;
    size_t bins; /* of a plane */
    int planes_per_task;
    fftwf_plan plans[2]; /* by lk_fft_direction */

    /* The arguments of the current call. */
    fftwf_complex *planes;
    int count;
    lk_fft_direction direction;
} fft;

static void close_fft(void *argument)
{
    fft *self = argument;
    for (int i = 0; i < LK_LENGTH(self->plans); i++)
        if (self->plans[i])
            fftwf_destroy_plan(self->plans[i]);
    free(self);
}

static void *open_fft(lk_backend *backend, lk_shape shape, int batch, lk_error *error)
{
    (void)batch;
    fft *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->pool = lk_cpu_thread_pool(backend);
    self->bins = lk_fft_bins(shape);
    self->planes_per_task = self->bins <= SMALL_PLANE_BINS ? PLANES_PER_TASK : 1;
    fftwf_complex *plane = fftwf_alloc_complex(self->bins); /* The planner does not touch it. */
    if (plane) {
        self->plans[LK_FFT_FORWARD] =
            fftwf_plan_dft_r2c_2d(shape.rows, shape.cols, *plane, plane, LK_PLANNER_FLAGS);
        self->plans[LK_FFT_INVERSE] =
            fftwf_plan_dft_c2r_2d(shape.rows, shape.cols, plane, *plane, LK_PLANNER_FLAGS);
    }
    fftwf_free(plane);
    if (self->plans[LK_FFT_FORWARD] && self->plans[LK_FFT_INVERSE])
        return self;
    close_fft(self);
    lk_error_set(error, "out of memory");
    return NULL;
}

static void transform_planes(void *context, int task, void *scratch)
{
    const fft *self = context;
    const int first = task * self->planes_per_task;
    (void)scratch;
    for (int i = first; i < LK_MIN(first + self->planes_per_task, self->count); i++) {
        fftwf_complex *plane = self->planes + i * self->bins;
        if (self->direction == LK_FFT_FORWARD)
            fftwf_execute_dft_r2c(self->plans[LK_FFT_FORWARD], *plane, plane);
        else
            fftwf_execute_dft_c2r(self->plans[LK_FFT_INVERSE], plane, *plane);
    }
}

static bool run(void *argument, lk_fft_direction direction, void *planes, int count,
                lk_error *error)
{
    fft *self = argument;
    (void)error;
    self->planes = planes;
    self->count = count;
    self->direction = direction;
    lk_thread_pool_parallel_for(self->pool, transform_planes, self,
                                LK_CEIL_DIV(count, self->planes_per_task));
    return true;
}

const lk_fft_ops lk_cpu_fft = {open_fft, close_fft, run, .best_tile_count = 128};
