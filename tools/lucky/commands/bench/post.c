/*
 * `lucky bench` for the post-stages: times each stage's kernels on a simulated solar frame, and
 * compares them with a plain copy within the back end's memory. Runs on the main thread.
 */
#include <stdlib.h>

#include "daemon/pipeline/arena.h"
#include "kernels/post/denoiser.h"
#include "kernels/post/stack/stacker.h"
#include "tools/lucky/commands/bench/benchmarks.h"
#include "tools/lucky/display.h"

typedef struct post_bench {
    const lk_bench *bench;
    lk_format format;
    float *frames[2], *result;
    void *from, *to; /* in the back end's memory */
    double copy_ms;
    lk_denoiser *denoiser;
    lk_stacker *stacker;
} post_bench;

static bool copy(void *context, lk_error *error)
{
    const post_bench *self = context;
    lk_backend *backend = self->bench->backend;
    return backend->ops->copy(backend, self->to, self->from, lk_format_bytes(self->format), error);
}

static bool denoise(void *context, lk_error *error)
{
    return lk_denoiser_repeat(((post_bench *)context)->denoiser, error);
}

static bool learn_and_denoise(void *context, lk_error *error)
{
    lk_denoiser_reset(((post_bench *)context)->denoiser);
    return denoise(context, error);
}

/* The shift has a fractional part, so that the stacker interpolates. */
static bool stack(void *context, lk_error *error)
{
    const post_bench *self = context;
    return lk_stacker_add(self->stacker, self->frames[1], (lk_shift){1.3, -2.6},
                          (lk_brightness){1, 0}, error);
}

static bool time_row(post_bench *self, const char *what, lk_timed_fn *work, lk_error *error)
{
    const lk_shape shape = self->format.shape;
    lk_timing timing;
    if (!lk_bench_time(self->bench, work, NULL, self, &timing, error))
        return false;
    const double ms = timing.ms;
    if (work == copy)
        self->copy_ms = ms;
    if (self->bench->json) {
        json_t *row = json_pack("{s:s, s:[i, i], s:s, s:f, s:f}", "backend",
                                self->bench->backend->ops->name, "shape", shape.rows, shape.cols,
                                "what", what, "ms", ms, "ratio", ms / self->copy_ms);
        lk_show_json(row);
        json_decref(row);
    } else {
        printf("%5d x %-5d  %-22s%10.3f%10.1f\n", shape.cols, shape.rows, what, ms,
               ms / self->copy_ms);
    }
    return true;
}

static bool time_denoiser(post_bench *self, lk_stage method, lk_error *error)
{
    const lk_bench *bench = self->bench;
    self->denoiser =
        lk_denoiser_new(bench->backend, method, &bench->settings->post, self->format.shape, error);
    const bool ok =
        self->denoiser &&
        lk_denoiser_run(self->denoiser, self->frames[0], (lk_partner){.pixels = self->frames[1]},
                        self->result, &(lk_noise){0}, error) &&
        time_row(self, lk_stage_names[method], denoise, error) &&
        (method != LK_KSVD || time_row(self, "ksvd with training", learn_and_denoise, error));
    lk_denoiser_free(self->denoiser);
    return ok;
}

static bool time_stacker(post_bench *self, lk_error *error)
{
    const lk_bench *bench = self->bench;
    self->stacker =
        lk_stacker_new(bench->backend, &bench->settings->post, self->format.shape, error);
    const bool ok = self->stacker && time_row(self, "stack, from the host", stack, error);
    lk_stacker_free(self->stacker);
    return ok;
}

/* A frame so small that the cost of starting each kernel shows. */
static const lk_shape small_shape = {256, 256};

static bool time_shape(const lk_bench *bench, lk_shape shape, unsigned stages, lk_error *error)
{
    lk_backend *backend = bench->backend;
    const lk_format format = {shape, LK_FLOAT32};
    const size_t bytes = lk_arena_stride(format), pitch = bytes / sizeof(float);
    float *memory = malloc(3 * bytes);
    if (!memory)
        return lk_fail_memory(error);
    post_bench self = {bench, format, {memory, memory + pitch}, .result = memory + 2 * pitch};
    bool ok = lk_bench_simulate(memory, format, LK_LENGTH(self.frames), LK_BRIGHT, error) &&
              (self.from = backend->ops->alloc(backend, bytes, error)) &&
              (self.to = backend->ops->alloc(backend, bytes, error)) &&
              backend->ops->copy(backend, self.from, self.frames[0], bytes, error) &&
              time_row(&self, "bare copy", copy, error);
    for (lk_stage stage = 0; ok && stage <= LK_STACK; stage++)
        if (stages & 1U << stage)
            ok =
                stage == LK_STACK ? time_stacker(&self, error) : time_denoiser(&self, stage, error);
    backend->ops->free(backend, self.to);
    backend->ops->free(backend, self.from);
    free(memory);
    return ok;
}

bool lk_bench_post(const lk_bench *self, unsigned stages, lk_error *error)
{
    if (!self->json)
        printf("A frame already in the memory of %s (%s); the median of %d runs.\n\n"
               "%-37s%10s%10s\n",
               self->backend->ops->name, self->backend->device, self->repeats, "float32 frame",
               "ms", "ratio");
    if (self->shape.rows)
        return time_shape(self, self->shape, stages, error);
    return time_shape(self, LK_REFERENCE_SHAPE, stages, error) &&
           time_shape(self, small_shape, stages, error);
}
