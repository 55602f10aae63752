#include "daemon/device/timed_scorer.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/util/cleanup.h"

/*
 * A sleeping thread can take 0.15 ms to wake, which is longer than most calls. So the caller spins
 * for as long as a call usually takes. On busy cores a longer spin would be in the worker's way.
 */
static const struct {
    int frame_spin_ns, burst_spin_ns;
    size_t min_pinned_bytes_per_ms; /* a tenth of the usual rate; extends the deadline of pinning */
} timing = {.frame_spin_ns = 250000, .burst_spin_ns = 1000000, .min_pinned_bytes_per_ms = 250000};

/* A call's arguments and results. They are copies, since a call may outlive its caller's. */
typedef struct call {
    lk_score_job *job;
    lk_score_params params;
    lk_format format;
    int count;
    lk_run_location frames;
    const void *frame_stats;
    void *memory;
    size_t bytes;
    bool use[LK_MAX_FRAMES];
    lk_scores scores;
} call;

/* The caller may touch the members only while the worker is free. */
struct lk_timed_scorer {
    lk_backend *backend;
    lk_worker *worker;
    int timeout_ms;
    lk_scorer *scorer;
    void *pinned; /* or NULL */
    call call;

    /* A job that nobody needs any more, which the next task ends first; or NULL. */
    lk_score_job *obsolete;

    /* These are the caller's at all times. */
    lk_score_job *scored;    /* the job of the last call, if that call scored it */
    lk_score_job **deferred; /* jobs that were ended while the worker was stuck */
    int deferred_count;
};

/* Every task starts with this. */
static call *start_task(lk_timed_scorer *self)
{
    lk_score_job_end(self->obsolete);
    self->obsolete = NULL;
    return &self->call;
}

/* The new job counts as obsolete until the caller takes it, since the caller may have timed out. */
static bool begin_task(void *context, lk_error *error)
{
    lk_timed_scorer *self = context;
    const call *c = start_task(self);
    self->obsolete = lk_scorer_begin(self->scorer, &c->params, c->format, c->count, error);
    lk_calibration_unref(c->params.calibration);
    lk_calibration_unref(c->params.probe_calibration);
    return self->obsolete != NULL;
}

static bool measure_task(void *context, lk_error *error)
{
    const call *c = start_task(context);
    return lk_score_job_measure(c->job, &c->frames, error);
}

static bool frame_stats_task(void *context, lk_error *error)
{
    call *c = start_task(context);
    c->frame_stats = lk_score_job_frame_stats(c->job, error);
    return c->frame_stats != NULL;
}

static bool score_task(void *context, lk_error *error)
{
    call *c = start_task(context);
    return lk_score_job_score(c->job, c->use, &c->scores, error);
}

static bool end_task(void *context, lk_error *error)
{
    (void)error;
    lk_score_job_end(start_task(context)->job);
    return true;
}

static bool trim_task(void *context, lk_error *error)
{
    lk_timed_scorer *self = context;
    (void)error;
    start_task(self);
    lk_scorer_trim(self->scorer);
    return true;
}

static void unpin(lk_timed_scorer *self)
{
    if (self->pinned)
        self->backend->ops->unpin(self->backend, self->pinned);
    self->pinned = NULL;
}

static bool pin_task(void *context, lk_error *error)
{
    lk_timed_scorer *self = context;
    const call *c = start_task(self);
    unpin(self);
    if (self->backend->ops->pin(self->backend, c->memory, c->bytes, error))
        self->pinned = c->memory;
    return self->pinned != NULL;
}

static lk_deadline deadline_with_spin(const lk_timed_scorer *self, int spin_ns)
{
    return (lk_deadline){.ms = self->timeout_ms, .spin_ns = spin_ns};
}

static bool run(lk_timed_scorer *self, lk_task_fn *task, lk_error *error)
{
    const int spin_ns = task == measure_task ? timing.frame_spin_ns : timing.burst_spin_ns;
    return lk_worker_run(self->worker, task, self, deadline_with_spin(self, spin_ns), error);
}

/* Starts to fill in `call`, for `job` or NULL. Fails while the worker is stuck. */
static bool start_call(lk_timed_scorer *self, lk_score_job *job, lk_error *error)
{
    self->scored = NULL;
    bool ok = lk_worker_is_free(self->worker, error);
    while (ok && self->deferred_count > 0) {
        self->call.job = self->deferred[--self->deferred_count];
        ok = run(self, end_task, error);
    }
    if (ok)
        self->call.job = job;
    return ok;
}

lk_score_job *lk_timed_scorer_begin(lk_timed_scorer *self, const lk_score_params *params,
                                    lk_format format, int count, lk_error *error)
{
    if (!start_call(self, NULL, error))
        return NULL;
    lk_calibration_ref(params->calibration);
    lk_calibration_ref(params->probe_calibration);
    self->call.params = *params;
    self->call.format = format;
    self->call.count = count;
    if (!run(self, begin_task, error))
        return NULL;
    lk_score_job *job = self->obsolete;
    self->obsolete = NULL;
    return job;
}

bool lk_timed_scorer_measure(lk_timed_scorer *self, lk_score_job *job,
                             const lk_run_location *frames, lk_error *error)
{
    if (!start_call(self, job, error))
        return false;
    self->call.frames = *frames;
    return run(self, measure_task, error);
}

const void *lk_timed_scorer_frame_stats(lk_timed_scorer *self, lk_score_job *job, lk_error *error)
{
    const bool ok = start_call(self, job, error) && run(self, frame_stats_task, error);
    return ok ? self->call.frame_stats : NULL;
}

/* Both tasks are submitted at once, so that the GPU does not idle while this thread wakes up. */
static bool score_beside_callback(lk_timed_scorer *self, const lk_frame_stats_callback *callback,
                                  lk_error *error)
{
    const lk_deadline deadline = deadline_with_spin(self, timing.burst_spin_ns);
    lk_worker_submit(self->worker, frame_stats_task, self);
    lk_worker_submit(self->worker, score_task, self);
    if (!lk_worker_wait(self->worker, deadline, error))
        return false;
    callback->function(callback->context, self->call.frame_stats);
    return lk_worker_wait(self->worker, deadline, error);
}

bool lk_timed_scorer_score(lk_timed_scorer *self, lk_score_job *job, int count, const bool *use,
                           const lk_frame_stats_callback *callback, lk_scores *scores,
                           lk_error *error)
{
    if (!start_call(self, job, error))
        return false;
    memcpy(self->call.use, use, count * sizeof *use);
    if (!(callback ? score_beside_callback(self, callback, error) : run(self, score_task, error)))
        return false;
    self->scored = job;
    memcpy(scores, &self->call.scores, lk_scores_bytes(count));
    scores->varies = self->call.scores.varies;
    memcpy(scores->alignments, self->call.scores.alignments, count * sizeof(lk_alignment));
    return true;
}

/* If memory is short, the job is leaked. */
static void defer_end(lk_timed_scorer *self, lk_score_job *job)
{
    lk_score_job **grown =
        reallocarray(self->deferred, self->deferred_count + 1, sizeof(lk_score_job *));
    if (grown) {
        self->deferred = grown;
        self->deferred[self->deferred_count++] = job;
    }
}

void lk_timed_scorer_end(lk_timed_scorer *self, lk_score_job *job)
{
    lk_error ignored;
    if (!job)
        return;
    if (job == self->scored && self->worker) {
        /* The GPU has finished with its frames, so the ranking need not wait for the worker. */
        self->obsolete = job;
        self->scored = NULL;
    } else if (start_call(self, job, &ignored)) {
        run(self, end_task, &ignored);
    } else {
        defer_end(self, job);
    }
}

void lk_timed_scorer_trim(lk_timed_scorer *self)
{
    lk_error ignored;
    if (start_call(self, NULL, &ignored))
        run(self, trim_task, &ignored);
}

bool lk_timed_scorer_pin(lk_timed_scorer *self, void *memory, size_t bytes, lk_error *error)
{
    if (!start_call(self, NULL, error))
        return false;
    self->call.memory = memory;
    self->call.bytes = bytes;
    const lk_deadline deadline = {.ms = self->timeout_ms +
                                        (int)(bytes / timing.min_pinned_bytes_per_ms)};
    return lk_worker_run(self->worker, pin_task, self, deadline, error);
}

lk_timed_scorer *lk_timed_scorer_new(lk_backend *backend, lk_worker *worker, int timeout_ms)
{
    lk_timed_scorer *self = calloc(1, sizeof *self);
    if (!self || !(self->scorer = lk_scorer_new(backend))) {
        free(self);
        return NULL;
    }
    self->backend = backend;
    self->worker = worker;
    self->timeout_ms = timeout_ms;
    return self;
}

static void free_scorer(void *object)
{
    lk_timed_scorer *self = object;
    lk_score_job_end(self->obsolete);
    while (self->deferred_count > 0)
        lk_score_job_end(self->deferred[--self->deferred_count]);
    lk_scorer_free(self->scorer);
    unpin(self);
    free(self->deferred);
    free(self);
}

void lk_timed_scorer_free(lk_timed_scorer *self)
{
    if (self && !self->worker)
        free_scorer(self);
    else
        lk_cleanup(free_scorer, self);
}
