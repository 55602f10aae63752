#include "kernels/metric/scorer.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/cpu/backend.h"
#include "kernels/metric/scoring_memory.h"

static const struct {
    int plans;         /* a metric and a probe for each of the setting's eight `shapes` */
    size_t plan_bytes; /* of unused plans; enough for clarity on those eight shapes */
    int idle_jobs;     /* as many bursts as are commonly open at once */
} cache_limits = {.plans = 16, .plan_bytes = 56 * LK_MIB, .idle_jobs = 4};

enum {
    FEATURE_ALIGNMENT = 256, /* bytes, as cudaMalloc aligns */
    MIN_PROBED_SIDE = 32,    /* pixels; a narrower area gives the probe too little to register */
};

typedef struct cached_plan {
    struct cached_plan *next;
    lk_plan plan;
    int users;
} cached_plan;

/* What a job measures in each frame. lk_score_params explains the probe. */
typedef enum role { METRIC, PROBE, FRAME_STATS, ROLES } role;

typedef struct part {
    cached_plan *cached; /* or NULL if the job has no such part */
    size_t offset;       /* of its first frame's features */
} part;

struct lk_score_job {
    lk_score_job *next; /* while idle */
    lk_scorer *scorer;
    part parts[ROLES];
    lk_format format;
    int count;
    char *features; /* on the device */
    size_t capacity_bytes;
};

struct lk_scorer {
    lk_backend *backend;
    cached_plan *plans; /* the most recently used first */
    lk_score_job *idle;
    int idle_count;
    void *frame_stats; /* on the host, pinned */
    size_t frame_stats_bytes;
};

lk_scorer *lk_scorer_new(lk_backend *backend)
{
    lk_scorer *self = calloc(1, sizeof *self);
    if (self)
        self->backend = backend;
    return self;
}

static void free_plan(lk_scorer *self, cached_plan *cached)
{
    self->backend->ops->unplan(self->backend, &cached->plan);
    lk_calibration_unref(cached->plan.params.calibration);
    free(cached);
}

/*
 * Frees the unused plans that are not among the first `kept`, that go beyond the limit on bytes, or
 * whose calibration is replaced.
 */
static void trim_plans(lk_scorer *self, int kept, const lk_calibration *current)
{
    size_t bytes = 0;
    for (cached_plan **link = &self->plans; *link; kept--) {
        cached_plan *cached = *link;
        const lk_calibration *held = cached->plan.params.calibration;
        const bool replaced = held && current && held != current;
        bytes += cached->users == 0 ? lk_plan_bytes(&cached->plan) : 0;
        if ((kept > 0 && !replaced && bytes <= cache_limits.plan_bytes) || cached->users > 0) {
            link = &cached->next;
        } else {
            *link = cached->next;
            free_plan(self, cached);
        }
    }
}

static void free_job(lk_score_job *job)
{
    lk_backend *backend = job->scorer->backend;
    backend->ops->free(backend, job->features);
    free(job);
}

static void free_frame_stats(lk_scorer *self)
{
    if (self->frame_stats_bytes)
        self->backend->ops->unpin(self->backend, self->frame_stats);
    free(self->frame_stats);
    self->frame_stats = NULL;
    self->frame_stats_bytes = 0;
}

static void free_idle_jobs(lk_scorer *self)
{
    for (; self->idle; self->idle_count--) {
        lk_score_job *job = self->idle;
        self->idle = job->next;
        free_job(job);
    }
}

void lk_scorer_trim(lk_scorer *self)
{
    free_idle_jobs(self);
    /* No plan has this calibration, so every plan with one counts as replaced. */
    trim_plans(self, cache_limits.plans, &(lk_calibration){0});
    free_frame_stats(self);
    if (self->backend->ops == &lk_cpu_ops)
        lk_thread_pool_trim(lk_cpu_thread_pool(self->backend));
}

void lk_scorer_free(lk_scorer *self)
{
    if (!self)
        return;
    free_idle_jobs(self);
    trim_plans(self, 0, NULL);
    free_frame_stats(self);
    free(self);
}

/* Takes the plan out of the cache, or makes it. */
static cached_plan *take_plan(lk_scorer *self, const lk_plan *wanted, lk_error *error)
{
    for (cached_plan **link = &self->plans; *link; link = &(*link)->next) {
        cached_plan *cached = *link;
        if (lk_plan_equal(&cached->plan, wanted)) {
            *link = cached->next;
            return cached;
        }
    }
    trim_plans(self, cache_limits.plans - 1, wanted->params.calibration);

    cached_plan *cached = lk_alloc_zeroed(sizeof *cached, error);
    if (!cached)
        return NULL;
    cached->plan = *wanted;
    lk_calibration_ref(wanted->params.calibration);
    if (!self->backend->ops->plan(self->backend, &cached->plan, error)) {
        free_plan(self, cached);
        return NULL;
    }
    return cached;
}

/* An idle job with from `bytes` to `max_bytes` of features, or NULL. */
static lk_score_job *take_idle_job(lk_scorer *self, size_t bytes, size_t max_bytes)
{
    for (lk_score_job **link = &self->idle; *link; link = &(*link)->next) {
        lk_score_job *job = *link;
        if (job->capacity_bytes >= bytes && job->capacity_bytes <= max_bytes) {
            *link = job->next;
            self->idle_count--;
            return job;
        }
    }
    return NULL;
}

/* A job with `bytes` of zeroed features. Memory is only allocated once no job is idle. */
static lk_score_job *take_job(lk_scorer *self, size_t bytes, size_t max_reused_bytes,
                              lk_error *error)
{
    lk_backend *backend = self->backend;
    lk_score_job *job = take_idle_job(self, bytes, max_reused_bytes ? max_reused_bytes : SIZE_MAX);
    if (!job) {
        free_idle_jobs(self);
        if (!(job = lk_alloc_zeroed(sizeof *job, error)))
            return NULL;
        *job = (lk_score_job){.scorer = self,
                              .features = backend->ops->alloc(backend, bytes, error),
                              .capacity_bytes = bytes};
    }
    if (!job->features || !backend->ops->clear(backend, job->features, bytes, error)) {
        free_job(job);
        return NULL;
    }
    return job;
}

static bool add_part(lk_scorer *self, part *to, const lk_plan *wanted, int count, size_t *bytes,
                     lk_error *error)
{
    cached_plan *cached = take_plan(self, wanted, error);
    if (!cached)
        return false;
    cached->users++;
    cached->next = self->plans;
    self->plans = cached;
    *to = (part){cached, *bytes};
    *bytes += LK_ROUND_UP(cached->plan.feature_bytes * count, FEATURE_ALIGNMENT);
    return true;
}

/* The probe's figures describe the metric's ranking, so it keeps to the metric's area if it can. */
static lk_rect area_to_probe(const lk_score_params *params, lk_shape shape)
{
    const lk_rect area = lk_score_params_tiled_area(params, shape);
    const lk_rect both = lk_rect_overlap(area, params->probed);
    return LK_MIN(both.rows, both.cols) >= MIN_PROBED_SIDE ? both : area;
}

static bool add_probe(lk_scorer *self, part *to, const lk_plan *metric, lk_shape shape, int count,
                      size_t *bytes, lk_error *error)
{
    lk_calibration *own = metric->params.probe_calibration;
    const bool tracked = metric->params.tracked.rows > 0; /* then the probe is tracked too */
    const lk_score_params params = {.metric = LK_CLARITY,
                                    .region.rect = tracked ? metric->params.region.rect
                                                           : area_to_probe(&metric->params, shape),
                                    .tracked = metric->params.tracked,
                                    .cutouts_move = metric->params.cutouts_move,
                                    .calibration = own ? own : metric->params.calibration,
                                    .saturation = metric->params.saturation,
                                    .probe = true};
    lk_plan wanted;
    lk_error too_small;
    return metric->params.metric == LK_CLARITY ||
           !lk_plan_init(&wanted, &params, shape, &too_small) ||
           add_part(self, to, &wanted, count, bytes, error);
}

static void release_plans(const part parts[ROLES])
{
    for (role each = 0; each < ROLES; each++)
        if (parts[each].cached)
            parts[each].cached->users--; /* NOLINT(*Malloc): a plan with users is never trimmed */
}

lk_score_job *lk_scorer_begin(lk_scorer *self, const lk_score_params *params, lk_format format,
                              int count, lk_error *error)
{
    part parts[ROLES] = {0};
    size_t bytes = 0;
    lk_plan wanted;
    const bool ok = lk_plan_init(&wanted, params, format.shape, error) &&
                    add_part(self, &parts[METRIC], &wanted, count, &bytes, error) &&
                    add_probe(self, &parts[PROBE], &wanted, format.shape, count, &bytes, error) &&
                    (!params->with_frame_stats ||
                     (lk_plan_init(&wanted, &(lk_score_params){.metric = LK_FRAME_STATS},
                                   format.shape, error) &&
                      add_part(self, &parts[FRAME_STATS], &wanted, count, &bytes, error)));
    lk_score_job *job = ok ? take_job(self, bytes, params->max_reused_bytes, error) : NULL;
    if (!job) {
        release_plans(parts);
        return NULL;
    }
    memcpy(job->parts, parts, sizeof parts);
    job->format = format;
    job->count = count;
    return job;
}

bool lk_score_job_measure(lk_score_job *self, const lk_run_location *run, lk_error *error)
{
    lk_backend *backend = self->scorer->backend;
    lk_measure_step steps[ROLES];
    int count = 0;
    for (const part *each = self->parts; each < self->parts + ROLES; each++) {
        const lk_plan *plan = each->cached ? &each->cached->plan : NULL;
        if (plan)
            steps[count++] = (lk_measure_step){
                plan, self->features + each->offset + plan->feature_bytes * run->first,
                run->cutouts};
    }
    const lk_frame_run host = {lk_view_of(run->host, self->format), run->host_stride_bytes,
                               run->count};
    if (!run->device.pixels)
        return backend->ops->measure(backend, host, steps, count, error);
    const lk_frame_run device = {run->device, run->device.pitch_bytes * run->device.rows,
                                 run->count};
    bool ok = !run->host || backend->ops->upload(backend, device, host, error);
    for (int i = 0; ok && i < count; i++)
        ok = backend->ops->measure_resident(backend, device, steps[i], error);
    return ok;
}

static bool reserve_frame_stats(lk_scorer *self, size_t bytes, lk_error *error)
{
    if (bytes <= self->frame_stats_bytes)
        return true;
    const size_t page = sysconf(_SC_PAGESIZE), whole = LK_ROUND_UP(bytes, page);
    free_frame_stats(self);
    if (!(self->frame_stats = aligned_alloc(page, whole)))
        return lk_fail_memory(error);
    if (!self->backend->ops->pin(self->backend, self->frame_stats, whole, error))
        return false;
    self->frame_stats_bytes = whole;
    return true;
}

const void *lk_score_job_frame_stats(lk_score_job *self, lk_error *error)
{
    lk_scorer *scorer = self->scorer;
    const part *stats = &self->parts[FRAME_STATS];
    const size_t bytes = stats->cached->plan.feature_bytes * self->count;
    const bool ok = reserve_frame_stats(scorer, bytes, error) &&
                    scorer->backend->ops->copy(scorer->backend, scorer->frame_stats,
                                               self->features + stats->offset, bytes, error);
    return ok ? scorer->frame_stats : NULL;
}

static bool score_part(lk_score_job *self, role which, const bool *use, lk_scores *scores,
                       lk_error *error)
{
    lk_backend *backend = self->scorer->backend;
    const part *chosen = &self->parts[which];
    return backend->ops->score(backend, &chosen->cached->plan, self->features + chosen->offset,
                               self->count, use, scores, error);
}

bool lk_score_job_score(lk_score_job *self, const bool *use, lk_scores *scores, lk_error *error)
{
    scores->varies = false;
    for (int i = 0; i < self->count; i++) /* the result for frames that are too small to register */
        scores->alignments[i] = (lk_alignment){.placed = true};
    if (!self->parts[PROBE].cached)
        return score_part(self, METRIC, use, scores, error);
    if (!score_part(self, PROBE, use, scores, error))
        return false;
    const double quality = scores->quality, spread_to_noise = scores->spread_to_noise;
    const bool ok = score_part(self, METRIC, use, scores, error);
    scores->quality = quality;
    scores->spread_to_noise = spread_to_noise;
    return ok;
}

void lk_score_job_end(lk_score_job *self)
{
    if (!self)
        return;
    lk_scorer *scorer = self->scorer;
    lk_error ignored; /* a back end that has failed reads no more frames either */
    scorer->backend->ops->wait(scorer->backend, &ignored);

    release_plans(self->parts);
    if (scorer->idle_count == cache_limits.idle_jobs) {
        free_job(self);
        return;
    }
    self->next = scorer->idle;
    scorer->idle = self;
    scorer->idle_count++;
}
