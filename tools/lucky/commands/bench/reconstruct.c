/*
 * `lucky bench` for the reconstruction: times a ranked burst from the back end's memory to its
 * image in host memory, and compares that with only the Fourier transforms of its tiles. The
 * simulated sensor has flaws, so that none of their correction is skipped. Runs on the main thread.
 */
#include <stdlib.h>

#include "daemon/pipeline/arena.h"
#include "daemon/pipeline/ranker.h"
#include "kernels/post/reconstruct/reconstructor.h"
#include "kernels/post/reconstruct/tiles.h"
#include "tools/lucky/commands/bench/benchmarks.h"
#include "tools/lucky/display.h"

enum { TRANSFORMS = 3 };

typedef struct reconstruct_bench {
    const lk_bench *bench;
    lk_frame_set set;
    lk_reconstructor *reconstructor;
    float *image;
    char *device_frames;

    /* The yardstick transforms these planes again and again. */
    void *fft, *planes;
    int plane_count;

    const void *pixels[LK_MAX_FRAMES];
    lk_shift shifts[LK_MAX_FRAMES];
} reconstruct_bench;

/* Lists the frames with their shifts from the first. One that is not placed follows the last. */
static bool register_frames(reconstruct_bench *self, void *frames, int count, lk_error *error)
{
    lk_channel_params params = self->bench->settings->params;
    params.screen = false; /* which would set aside the frames that a long burst repeats */
    lk_ranker *ranker = lk_ranker_new(&(lk_ranker_options){.backend = self->bench->backend}, error);
    lk_burst *burst =
        ranker ? lk_bench_rank(ranker, &params, frames, self->set.format, count, error) : NULL;
    lk_alignment origin = {0}, last = {0};
    for (int i = 0; burst && i < count; i++) {
        const lk_alignment found = burst->slots[i].alignment;
        last = burst->slots[i].rank && found.placed ? found : last;
        origin = i == 0 ? last : origin;
        self->pixels[i] = self->device_frames + i * lk_arena_stride(self->set.format);
        self->shifts[i] = (lk_shift){last.rows - origin.rows, last.cols - origin.cols};
    }
    self->set.count = count;
    const bool ok = burst != NULL;
    lk_burst_unref(burst);
    lk_ranker_free(ranker);
    return ok;
}

static bool load_frames(reconstruct_bench *self, int count, lk_error *error)
{
    lk_backend *backend = self->bench->backend;
    const size_t bytes = lk_arena_stride(self->set.format) * count;
    void *frames = lk_alloc_zeroed(bytes, error);
    const bool ok = frames &&
                    lk_bench_simulate(frames, self->set.format, count, LK_SENSOR, error) &&
                    (self->device_frames = backend->ops->alloc(backend, bytes, error)) &&
                    backend->ops->copy(backend, self->device_frames, frames, bytes, error) &&
                    register_frames(self, frames, count, error);
    free(frames);
    return ok;
}

static bool open_yardstick(reconstruct_bench *self, lk_error *error)
{
    lk_backend *backend = self->bench->backend;
    const lk_fft_ops *fft = backend->ops->post->fft;
    self->plane_count = fft->best_tile_count;
    const size_t bytes = self->plane_count * sizeof(lk_complex[LK_TILE_BINS]);
    return (self->planes = backend->ops->alloc(backend, bytes, error)) &&
           backend->ops->clear(backend, self->planes, bytes, error) &&
           (self->fft = fft->open(backend, (lk_shape){LK_TILE, LK_TILE}, self->plane_count, error));
}

/* Each frame of a tile is transformed once, and its PSF twice. The coarse pass is extra. */
static bool transform(void *context, lk_error *error)
{
    const reconstruct_bench *self = context;
    lk_backend *backend = self->bench->backend;
    const lk_shape shape = self->set.format.shape;
    const int64_t planes =
        (int64_t)lk_tiles_along(shape.rows) * lk_tiles_along(shape.cols) * self->set.count;
    bool ok = true;
    for (int64_t done = 0; done < planes; done += self->plane_count)
        for (int i = 0; ok && i < TRANSFORMS; i++)
            ok = backend->ops->post->fft->run(self->fft, i % 2 ? LK_FFT_INVERSE : LK_FFT_FORWARD,
                                              self->planes,
                                              (int)LK_MIN(planes - done, self->plane_count), error);
    return ok && backend->ops->wait(backend, error);
}

static bool reconstruct(void *context, lk_error *error)
{
    const reconstruct_bench *self = context;
    bool ok = lk_reconstructor_begin(self->reconstructor, &self->set, &(lk_reconstruct_options){0},
                                     error);
    while (ok && !lk_reconstructor_is_done(self->reconstructor))
        ok = lk_reconstructor_step(self->reconstructor, error);
    return ok && lk_reconstructor_finish(self->reconstructor, self->image,
                                         &(lk_reconstruct_report){0}, error);
}

/* Returns the GPU's free memory, or 0 on the CPU. */
static double free_mib(lk_backend *backend)
{
    size_t free_bytes = 0, total_bytes;
    if (backend->ops->memory_info)
        backend->ops->memory_info(backend, &free_bytes, &total_bytes, &(lk_error){0});
    return (double)free_bytes / LK_MIB;
}

static void show(const reconstruct_bench *self, lk_timing timing, double gpu_mib)
{
    const lk_backend *backend = self->bench->backend;
    const lk_shape shape = self->set.format.shape;
    if (self->bench->json) {
        json_t *row = json_pack("{s:s, s:i, s:[i, i], s:s, s:f, s:f, s:f, s:f}", "backend",
                                backend->ops->name, "frames", self->set.count, "shape", shape.rows,
                                shape.cols, "what", "reconstruct", "ms", timing.ms, "yardstick_ms",
                                timing.baseline_ms, "ratio", timing.ratio, "gpu_mib", gpu_mib);
        lk_show_json(row);
        json_decref(row);
        return;
    }
    printf("A burst in the memory of %s (%s) to its reconstruction; the median of %d runs.\n\n"
           "%-23s%10s%16s%8s%10s\n%5d x %5d x %-7d%10.1f%16.1f%8.2f%10.0f\n",
           backend->ops->name, backend->device, self->bench->repeats, "uint16 frames", "ms",
           "whole FFTs", "ratio", "GPU MiB", self->set.count, shape.cols, shape.rows, timing.ms,
           timing.baseline_ms, timing.ratio, gpu_mib);
}

static bool measure(reconstruct_bench *self, lk_error *error)
{
    lk_backend *backend = self->bench->backend;
    const lk_shape shape = self->set.format.shape;
    const double free_before = free_mib(backend);
    lk_timing timing;
    if (!(self->reconstructor = lk_reconstructor_new(backend, shape, false, error)) ||
        !(self->image = lk_alloc_zeroed(lk_pixel_count(shape) * sizeof(float), error)) ||
        !lk_bench_time(self->bench, reconstruct, transform, self, &timing, error))
        return false;
    show(self, timing, free_before - free_mib(backend));
    return true;
}

bool lk_bench_reconstruct(const lk_bench *bench, lk_error *error)
{
    lk_backend *backend = bench->backend;
    const lk_shape shape = bench->shape.rows ? bench->shape : LK_REFERENCE_SHAPE;
    const int frames = bench->settings->params.frames;
    reconstruct_bench *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return false;
    self->bench = bench;
    self->set = (lk_frame_set){{shape, LK_UINT16},
                               shape.cols * sizeof(uint16_t),
                               .pixels = self->pixels,
                               .shifts = self->shifts};
    const bool ok = load_frames(self, frames > 0 ? frames : LK_REFERENCE_FRAMES, error) &&
                    open_yardstick(self, error) && measure(self, error);
    if (self->fft)
        backend->ops->post->fft->close(self->fft);
    lk_reconstructor_free(self->reconstructor);
    backend->ops->free(backend, self->planes);
    backend->ops->free(backend, self->device_frames);
    free(self->image);
    free(self);
    return ok;
}
