/* Times a metric's own kernels, with no upload, screening or probe to hide them. */
#include <string.h>

#include "tools/lucky/commands/bench/bench.h"

typedef struct trial {
    lk_backend *backend;
    lk_resident frames;
    void *output; /* on the device: the copy, or the features */
    lk_plan plan;
    bool use[LK_MAX_FRAMES];
    lk_scores scores;
} trial;

static bool copy(void *context, lk_error *error)
{
    const trial *self = context;
    return self->backend->ops->copy(self->backend, self->output, self->frames.pixels,
                                    self->frames.stride_bytes * self->frames.count, error);
}

static bool score(void *context, lk_error *error)
{
    trial *self = context;
    const lk_resident *frames = &self->frames;
    const lk_backend_ops *ops = self->backend->ops;
    return ops->measure_resident(self->backend, lk_view_of(frames->pixels, frames->format),
                                 frames->stride_bytes, frames->count,
                                 (lk_step){.plan = &self->plan, .features = self->output}, error) &&
           ops->score(self->backend, &self->plan, self->output, frames->count, self->use,
                      &self->scores, error);
}

static bool time_work(const lk_bench *bench, trial *self, lk_timed *work, size_t bytes_per_frame,
                      double *ms, lk_error *error)
{
    const lk_backend_ops *ops = self->backend->ops;
    self->output = ops->alloc(self->backend, bytes_per_frame * self->frames.count, error);
    const bool ok = self->output && lk_bench_time(bench, work, self, ms, error);
    ops->free(self->backend, self->output);
    return ok;
}

bool lk_bench_resident_copy(const lk_bench *bench, lk_resident frames, double *ms, lk_error *error)
{
    trial self = {bench->backend, .frames = frames};
    return time_work(bench, &self, copy, frames.stride_bytes, ms, error);
}

bool lk_bench_resident(const lk_bench *bench, lk_resident frames,
                       const lk_score_params *score_params, double *ms, lk_error *error)
{
    trial self = {bench->backend, .frames = frames};
    memset(self.use, true, sizeof self.use);
    if (!lk_plan_init(&self.plan, score_params, frames.format.shape, error))
        return false;
    const bool ok = self.backend->ops->plan(self.backend, &self.plan, error) &&
                    time_work(bench, &self, score, self.plan.feature_bytes, ms, error);
    self.backend->ops->unplan(self.backend, &self.plan);
    return ok;
}
