#include "kernels/scorer.h"

#include <stdlib.h>

enum { PLANS_KEPT = 12, IDLE_JOBS_KEPT = 4 };

typedef struct cached_plan {
    struct cached_plan *next;
    lk_plan plan;
    int users;
} cached_plan;

struct lk_job {
    lk_job *next; /* while idle */
    lk_scorer *scorer;
    cached_plan *cached;
    lk_format format;
    int count;
    char *features; /* on the device */
    size_t capacity_bytes;
};

struct lk_scorer {
    lk_backend *backend;
    cached_plan *plans; /* the most recently used first */
    lk_job *idle;
    int idle_count;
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
    free(cached);
}

/* Frees the unused plans that are not among the first `kept`. */
static void trim_plans(lk_scorer *self, int kept)
{
    for (cached_plan **link = &self->plans; *link; kept--) {
        cached_plan *cached = *link;
        if (kept > 0 || cached->users > 0) {
            link = &cached->next;
        } else {
            *link = cached->next;
            free_plan(self, cached);
        }
    }
}

static void free_job(lk_job *job)
{
    lk_backend *backend = job->scorer->backend;
    backend->ops->free(backend, job->features);
    free(job);
}

void lk_scorer_free(lk_scorer *self)
{
    if (!self)
        return;
    while (self->idle) {
        lk_job *job = self->idle;
        self->idle = job->next;
        free_job(job);
    }
    trim_plans(self, 0);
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
    trim_plans(self, PLANS_KEPT - 1);

    cached_plan *cached = calloc(1, sizeof *cached);
    if (!cached) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    cached->plan = *wanted;
    if (!self->backend->ops->plan(self->backend, &cached->plan, error)) {
        free_plan(self, cached);
        return NULL;
    }
    return cached;
}

/* An idle job, or else a new one, with `bytes` of zeroed features. */
static lk_job *take_job(lk_scorer *self, size_t bytes, lk_error *error)
{
    lk_backend *backend = self->backend;
    lk_job *job = self->idle;
    if (job) {
        self->idle = job->next;
        self->idle_count--;
    } else if (!(job = calloc(1, sizeof *job))) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    job->scorer = self;

    if (job->capacity_bytes < bytes) {
        backend->ops->free(backend, job->features);
        job->features = backend->ops->alloc(backend, bytes, error);
        job->capacity_bytes = bytes;
    }
    if (!job->features || !backend->ops->clear(backend, job->features, bytes, error)) {
        free_job(job);
        return NULL;
    }
    return job;
}

lk_job *lk_scorer_begin(lk_scorer *self, const lk_recipe *recipe, lk_format format, int count,
                        lk_error *error)
{
    lk_plan wanted;
    if (!lk_plan_init(&wanted, recipe, format.shape, error))
        return NULL;
    cached_plan *cached = take_plan(self, &wanted, error);
    if (!cached)
        return NULL;
    cached->next = self->plans;
    self->plans = cached;

    lk_job *job = take_job(self, cached->plan.feature_bytes * count, error);
    if (job) {
        cached->users++;
        job->cached = cached;
        job->format = format;
        job->count = count;
    }
    return job;
}

bool lk_job_measure(lk_job *self, int index, const void *frame, lk_error *error)
{
    lk_backend *backend = self->scorer->backend;
    const lk_plan *plan = &self->cached->plan;
    return backend->ops->measure(backend, plan, lk_view_of(frame, self->format, plan->area),
                                 self->features + plan->feature_bytes * index, error);
}

bool lk_job_score(lk_job *self, const bool *use, double *scores, lk_error *error)
{
    lk_backend *backend = self->scorer->backend;
    return backend->ops->score(backend, &self->cached->plan, self->features, self->count, use,
                               scores, error);
}

void lk_job_end(lk_job *self)
{
    if (!self)
        return;
    lk_scorer *scorer = self->scorer;
    lk_error ignored; /* a back end that has failed reads no more frames either */
    scorer->backend->ops->wait(scorer->backend, &ignored);

    self->cached->users--;
    if (scorer->idle_count == IDLE_JOBS_KEPT) {
        free_job(self);
        return;
    }
    self->next = scorer->idle;
    scorer->idle = self;
    scorer->idle_count++;
}
