/*
 * Times a burst from pinned memory to its ranking, and compares that with only moving its pixels.
 * With --scores-only it times a metric alone, as its peers are. --resident leaves out the upload
 * too.
 */
#include <stdlib.h>

#include "daemon/pipeline/arena.h"
#include "daemon/pipeline/ranker.h"
#include "kernels/cpu/backend.h"
#include "tools/lucky/commands/bench/benchmarks.h"
#include "tools/lucky/display.h"

typedef struct bench {
    const lk_bench *common;
    lk_backend *backend;
    lk_ranker *ranker;
    lk_channel_params params;
    lk_ranking_options options;

    /* These describe the workload that is being timed. */
    lk_format format;
    int frames;
    lk_arena arena;
    void *device_copy;

    /* These are used only with `scores_only`. */
    void *device_output; /* a second copy of the frames, or their features */
    lk_plan plan;
    bool use[LK_MAX_FRAMES];
    lk_scores scores;
} bench;

/* The second workload, whose sides are not friendly to FFTs or wide loads. */
static const struct {
    lk_shape shape;
    int frames;
} second_burst = {{1700, 1700}, 70};

static bool upload(void *context, lk_error *error)
{
    const bench *self = context;
    return self->backend->ops->copy(self->backend, self->device_copy, self->arena.memory,
                                    self->arena.bytes, error);
}

static bool rank(void *context, lk_error *error)
{
    const bench *self = context;
    lk_burst *burst = lk_bench_rank(self->ranker, &self->params, self->arena.memory, self->format,
                                    self->frames, error);
    /* A burst that went to the CPU would give the wrong time. */
    const bool ok = burst && (!burst->failover.reason.text[0] ||
                              lk_fail(error, "%s", burst->failover.reason.text));
    lk_burst_unref(burst);
    return ok;
}

static void show(const bench *self, const char *what, lk_timing timing)
{
    const lk_shape shape = self->format.shape;
    const double rate = (double)self->arena.bytes / timing.ms / 1e6;
    if (self->common->json) {
        json_t *row = json_pack("{s:s, s:i, s:[i, i], s:s, s:f, s:f, s:f, s:f}", "backend",
                                self->backend->ops->name, "frames", self->frames, "shape",
                                shape.rows, shape.cols, "what", what, "ms", timing.ms, "gb_per_s",
                                rate, "yardstick_ms", timing.baseline_ms, "ratio", timing.ratio);
        lk_show_json(row);
        json_decref(row);
    } else {
        printf("%5d x %5d x %-5d  %-16s%10.2f%9.1f%8.3f\n", self->frames, shape.cols, shape.rows,
               what, timing.ms, rate, timing.ratio);
    }
}

static bool copy_resident(void *context, lk_error *error)
{
    const bench *self = context;
    return self->backend->ops->copy(self->backend, self->device_output, self->device_copy,
                                    lk_arena_stride(self->format) * self->frames, error);
}

static lk_frame_run frames_at(const bench *self, const void *memory)
{
    return (lk_frame_run){lk_view_of(memory, self->format), lk_arena_stride(self->format),
                          self->frames};
}

/* The runs are as long as the ranker's. */
static bool measure_from_host(const bench *self, lk_measure_step step, lk_error *error)
{
    const lk_frame_run frames = frames_at(self, self->arena.memory);
    const int length = lk_run_length(frames.stride_bytes);
    bool ok = true;
    for (int first = 0; ok && first < frames.count; first += length) {
        const lk_measure_step part = lk_measure_step_from(step, first);
        ok = self->backend->ops->measure(self->backend, lk_frame_run_part(frames, first, length),
                                         &part, 1, error);
    }
    return ok;
}

static bool score(void *context, lk_error *error)
{
    bench *self = context;
    const lk_backend_ops *ops = self->backend->ops;
    const lk_measure_step step = {.plan = &self->plan, .features = self->device_output};
    return (self->options.resident
                ? ops->measure_resident(self->backend, frames_at(self, self->device_copy), step,
                                        error)
                : measure_from_host(self, step, error)) &&
           ops->score(self->backend, &self->plan, self->device_output, self->frames, self->use,
                      &self->scores, error);
}

/* Times `work` with a `device_output` of `bytes_per_frame`. */
static bool time_with_output(bench *self, lk_timed_fn *work, size_t bytes_per_frame,
                             lk_timing *timing, lk_error *error)
{
    const lk_backend_ops *ops = self->backend->ops;
    self->device_output = ops->alloc(self->backend, bytes_per_frame * self->frames, error);
    const bool ok =
        self->device_output && lk_bench_time(self->common, work, NULL, self, timing, error);
    ops->free(self->backend, self->device_output);
    return ok;
}

static bool time_baseline(bench *self, lk_timing *timing, lk_error *error)
{
    if (!self->options.resident)
        return lk_bench_time(self->common, upload, NULL, self, timing, error);
    return upload(self, error) &&
           time_with_output(self, copy_resident, lk_arena_stride(self->format), timing, error);
}

static bool time_metric(bench *self, double bare_ms, lk_timing *timing, lk_error *error)
{
    if (!self->options.scores_only)
        return lk_bench_time(self->common, rank, upload, self, timing, error);
    memset(self->use, true, sizeof self->use);
    if (!lk_plan_init(&self->plan, &self->params.scoring, self->format.shape, error))
        return false;
    const bool ok = self->backend->ops->plan(self->backend, &self->plan, error) &&
                    time_with_output(self, score, self->plan.feature_bytes, timing, error);
    self->backend->ops->unplan(self->backend, &self->plan);
    timing->baseline_ms = bare_ms;
    timing->ratio = timing->ms / bare_ms;
    return ok;
}

static bool time_metrics(bench *self, lk_error *error)
{
    const bool all = self->options.all_metrics;
    const lk_metric chosen = self->params.scoring.metric;
    lk_timing bare = {0};
    if (!time_baseline(self, &bare, error))
        return false;
    const bool copies = self->options.resident || self->backend->ops == &lk_cpu_ops;
    show(self, copies ? "bare copy" : "bare upload", (lk_timing){bare.ms, bare.ms, 1});

    for (lk_metric metric = all ? 0 : chosen; metric < (all ? LK_METRICS : chosen + 1); metric++) {
        self->params.scoring.metric = metric;
        lk_timing timing = {0};
        if (!time_metric(self, bare.ms, &timing, error))
            return false;
        show(self, lk_metric_names[metric], timing);
    }
    return true;
}

static bool run_workload(bench *self, lk_shape shape, int frames, lk_error *error)
{
    self->format = (lk_format){shape, LK_UINT16};
    self->frames = frames;
    self->device_copy = NULL;
    const size_t bytes = lk_arena_stride(self->format) * frames;
    lk_score_params *score_params = &self->params.scoring;
    if (self->options.calibrate && !(score_params->calibration = lk_calibration_new(shape)))
        return lk_fail_memory(error);
    const bool ok = lk_arena_open(&self->arena, self->backend, bytes, error) &&
                    (self->device_copy = self->backend->ops->alloc(self->backend, bytes, error)) &&
                    lk_bench_simulate(self->arena.memory, self->format, frames, LK_BRIGHT, error) &&
                    time_metrics(self, error);
    self->backend->ops->free(self->backend, self->device_copy);
    lk_arena_close(&self->arena);
    if (self->options.calibrate)
        lk_calibration_unref(score_params->calibration);
    return ok;
}

bool lk_bench_ranking(const lk_bench *common, lk_ranking_options options, lk_error *error)
{
    lk_backend *backend = common->backend;
    const lk_ranker_options ranker_options = {backend, common->fallback,
                                              .worker = common->device_worker,
                                              .timeout_ms = common->settings->gpu_timeout_ms,
                                              .device_pool_bytes = LK_DEFAULT_PIXEL_BYTES};
    bench self = {common, backend, lk_ranker_new(&ranker_options, error), common->settings->params,
                  .options = options};
    if (!self.ranker)
        return false;
    if (!common->json)
        printf("%s on %s (%s); the median of %d runs.\n\n"
               "%-23s%-16s%10s%9s%8s\n",
               options.resident      ? "From device memory to scores"
               : options.scores_only ? "From pinned memory to scores"
                                     : "From pinned memory to a ranking",
               backend->ops->name, backend->device, common->repeats, "uint16 frames", "", "ms",
               "GB/s", "ratio");
    const bool ok = common->shape.rows
                        ? run_workload(&self, common->shape, LK_MAX(self.params.frames, 1), error)
                        : run_workload(&self, LK_REFERENCE_SHAPE, LK_REFERENCE_FRAMES, error) &&
                              run_workload(&self, second_burst.shape, second_burst.frames, error);
    lk_ranker_free(self.ranker);
    return ok;
}
