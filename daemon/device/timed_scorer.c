#include "daemon/device/timed_scorer.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/util/thread.h"

/*
 * A sleeping thread can take 0.15 ms to wake, which is longer than most calls. So the caller spins
 * for as long as such a call usually takes, and the thread for the next of a run. No longer, since
 * on busy cores each may be in the other's way; and a yield would give away a whole time slice.
 */
enum { FRAME_SPIN_NS = 250000, BURST_SPIN_NS = 1000000, NEXT_CALL_SPIN_NS = 50000 };

/* A tenth of the usual rate. Pinning is given this much time on top of any other call's. */
enum { LEAST_PINNED_BYTES_A_MS = 250000 };

/* A call's arguments and results live here, since they may have to outlast the caller's. */
typedef struct call {
    bool (*work)(lk_timed_scorer *self);
    lk_score_job *job;
    lk_score_job *retired; /* to be ended first; or NULL */
    lk_score_params score_params;
    lk_format format;
    int number; /* of frames, or of one */
    const void *frame, *frame_stats;
    lk_cutout cutout;
    void *memory; /* to pin */
    size_t bytes;
    bool use[LK_MAX_FRAMES];
    lk_scores scores;
    bool ok;
    lk_error error;
} call;

/* Of a call. One that is HALFWAY has fetched its surveys, and is scoring. */
typedef enum stage { ASKED, HALFWAY, DONE } stage;

struct lk_timed_scorer {
    int timeout_ms;
    pthread_t thread;

    /* The thread's until the call is DONE, and then the caller's. */
    lk_backend *backend;
    lk_scorer *scorer;
    void *pinned; /* or NULL */
    call call;

    lk_score_job *scored;   /* the caller's: the job of the last call, if that call scored it */
    lk_score_job **orphans; /* the caller's: jobs that it ended while the thread was stuck */
    int orphan_count;

    pthread_mutex_t lock; /* guards the rest, though `stage` is polled without it */
    pthread_cond_t changed;
    _Atomic stage stage;
    bool stuck, stopping;
};

static atomic_int stuck_guards;

static void announce(lk_timed_scorer *self, stage reached)
{
    pthread_mutex_lock(&self->lock);
    self->stage = reached;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

/* Returns once the stage is from `first` to `last`, or the time is up. */
static void poll_stage(const lk_timed_scorer *self, stage first, stage last, int64_t span_ns)
{
    const int64_t until_ns = lk_clock_ns() + span_ns;
    while ((self->stage < first || self->stage > last) && lk_clock_ns() < until_ns)
        continue;
}

static bool do_begin(lk_timed_scorer *self)
{
    call *c = &self->call;
    c->job = lk_scorer_begin(self->scorer, &c->score_params, c->format, c->number, &c->error);
    lk_calibration_drop(c->score_params.calibration);
    lk_calibration_drop(c->score_params.probe_calibration);
    return c->job != NULL;
}

static bool do_measure(lk_timed_scorer *self)
{
    call *c = &self->call;
    return lk_score_job_measure(c->job, c->number, c->frame, c->cutout, &c->error);
}

static bool do_frame_stats(lk_timed_scorer *self)
{
    call *c = &self->call;
    c->frame_stats = lk_score_job_frame_stats(c->job, &c->error);
    return c->frame_stats != NULL;
}

static bool do_score(lk_timed_scorer *self)
{
    call *c = &self->call;
    return lk_score_job_score(c->job, c->use, &c->scores, &c->error);
}

/* The device does not wait to be asked for the second half. */
static bool do_frame_stats_and_score(lk_timed_scorer *self)
{
    if (!do_frame_stats(self))
        return false;
    announce(self, HALFWAY);
    return do_score(self);
}

static bool do_end(lk_timed_scorer *self)
{
    lk_score_job_end(self->call.job);
    return true;
}

static bool do_trim(lk_timed_scorer *self)
{
    lk_scorer_trim(self->scorer);
    return true;
}

static void unpin(lk_timed_scorer *self)
{
    if (self->pinned)
        self->backend->ops->unpin(self->backend, self->pinned);
    self->pinned = NULL;
}

static bool do_pin(lk_timed_scorer *self)
{
    call *c = &self->call;
    unpin(self);
    if (self->backend->ops->pin(self->backend, c->memory, c->bytes, &c->error))
        self->pinned = c->memory;
    return self->pinned != NULL;
}

static void make_call(lk_timed_scorer *self)
{
    lk_score_job_end(self->call.retired);
    self->call.retired = NULL;
    self->call.ok = self->call.work(self);
}

static void *serve(void *argument)
{
    lk_timed_scorer *self = argument;
    pthread_setname_np(pthread_self(), "device");
    pthread_mutex_lock(&self->lock);
    while (!self->stopping) {
        if (self->stage == DONE) {
            pthread_cond_wait(&self->changed, &self->lock);
            continue;
        }
        pthread_mutex_unlock(&self->lock);
        make_call(self);
        pthread_mutex_lock(&self->lock);

        if (self->stuck && self->call.work == do_begin) { /* nobody is waiting for this job */
            self->call.work = do_end;
            continue;
        }
        stuck_guards -= self->stuck;
        self->stuck = false;
        self->stage = DONE;
        pthread_cond_signal(&self->changed);

        pthread_mutex_unlock(&self->lock);
        poll_stage(self, ASKED, ASKED, NEXT_CALL_SPIN_NS);
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

/* Returns whether the thread, if there is one, got that far in time. */
static bool await(lk_timed_scorer *self, stage wanted, int spin_ns)
{
    const struct timespec deadline = lk_timespec_after(self->timeout_ms);
    poll_stage(self, wanted, DONE, spin_ns);
    pthread_mutex_lock(&self->lock);
    while (self->stage < wanted &&
           pthread_cond_timedwait(&self->changed, &self->lock, &deadline) == 0)
        continue;
    const bool stuck = self->stuck = self->stage < wanted;
    stuck_guards += stuck;
    pthread_mutex_unlock(&self->lock);
    return !stuck;
}

static bool fail_stuck(const lk_timed_scorer *self, lk_error *error)
{
    return lk_fail(error, "the device gave no answer within %d ms", self->timeout_ms);
}

static void start(lk_timed_scorer *self, bool (*work)(lk_timed_scorer *), lk_score_job *job)
{
    self->call.work = work;
    self->call.job = job;
    self->scored = NULL;
    announce(self, ASKED);
    if (self->timeout_ms == 0) {
        make_call(self);
        announce(self, DONE);
    }
}

static bool finish(lk_timed_scorer *self, int spin_ns, lk_error *error)
{
    if (!await(self, DONE, spin_ns))
        return fail_stuck(self, error);
    return self->call.ok || lk_fail(error, "%s", self->call.error.text);
}

static bool run(lk_timed_scorer *self, bool (*work)(lk_timed_scorer *), lk_score_job *job,
                lk_error *error)
{
    start(self, work, job);
    return finish(self, work == do_measure ? FRAME_SPIN_NS : BURST_SPIN_NS, error);
}

/* Whether `call` is the caller's to fill in. */
static bool is_ready(lk_timed_scorer *self, lk_error *error)
{
    bool ready = self->stage == DONE;
    while (ready && self->orphan_count > 0)
        ready = run(self, do_end, self->orphans[--self->orphan_count], error);
    return ready || fail_stuck(self, error);
}

lk_score_job *lk_timed_scorer_begin(lk_timed_scorer *self, const lk_score_params *score_params,
                                    lk_format format, int count, lk_error *error)
{
    if (!is_ready(self, error))
        return NULL;
    lk_calibration_hold(score_params->calibration);
    lk_calibration_hold(score_params->probe_calibration);
    self->call.score_params = *score_params;
    self->call.format = format;
    self->call.number = count;
    return run(self, do_begin, NULL, error) ? self->call.job : NULL;
}

bool lk_timed_scorer_measure(lk_timed_scorer *self, lk_score_job *job, int index, const void *frame,
                             lk_cutout cutout, lk_error *error)
{
    if (!is_ready(self, error))
        return false;
    self->call.number = index;
    self->call.frame = frame;
    self->call.cutout = cutout;
    return run(self, do_measure, job, error);
}

const void *lk_timed_scorer_frame_stats(lk_timed_scorer *self, lk_score_job *job, lk_error *error)
{
    return is_ready(self, error) && run(self, do_frame_stats, job, error) ? self->call.frame_stats
                                                                          : NULL;
}

bool lk_timed_scorer_score(lk_timed_scorer *self, lk_score_job *job, int count, const bool *use,
                           const lk_meanwhile *meanwhile, lk_scores *scores, lk_error *error)
{
    if (!is_ready(self, error))
        return false;
    memcpy(self->call.use, use, count * sizeof *use);
    self->call.frame_stats = NULL;
    start(self, meanwhile ? do_frame_stats_and_score : do_score, job);
    if (meanwhile && !await(self, HALFWAY, BURST_SPIN_NS))
        return fail_stuck(self, error);
    if (meanwhile && self->call.frame_stats)
        meanwhile->work(meanwhile->context, self->call.frame_stats);
    if (!finish(self, BURST_SPIN_NS, error))
        return false;
    self->scored = job;
    memcpy(scores, &self->call.scores, lk_scores_bytes(count));
    scores->varies = self->call.scores.varies;
    memcpy(scores->alignments, self->call.scores.alignments, count * sizeof(lk_alignment));
    return true;
}

void lk_timed_scorer_end(lk_timed_scorer *self, lk_score_job *job)
{
    lk_error ignored;
    if (!job)
        return;
    if (job == self->scored && self->timeout_ms > 0) {
        /* The frames are let go of already, so the ranking need not wait for the thread. */
        self->call.retired = job;
        self->scored = NULL;
        return;
    }
    if (is_ready(self, &ignored)) {
        run(self, do_end, job, &ignored);
        return;
    }
    lk_score_job **more =
        reallocarray(self->orphans, self->orphan_count + 1, sizeof(lk_score_job *));
    if (more) {
        self->orphans = more;
        self->orphans[self->orphan_count++] = job;
    }
}

void lk_timed_scorer_trim(lk_timed_scorer *self)
{
    lk_error ignored;
    if (is_ready(self, &ignored))
        run(self, do_trim, NULL, &ignored);
}

bool lk_timed_scorer_pin(lk_timed_scorer *self, void *memory, size_t bytes, lk_error *error)
{
    const int usual_ms = self->timeout_ms;
    if (!is_ready(self, error))
        return false;
    self->call.memory = memory;
    self->call.bytes = bytes;
    self->timeout_ms += usual_ms ? (int)(bytes / LEAST_PINNED_BYTES_A_MS) : 0;
    const bool ok = run(self, do_pin, NULL, error);
    self->timeout_ms = usual_ms;
    return ok;
}

lk_timed_scorer *lk_timed_scorer_new(lk_backend *backend, int timeout_ms, lk_error *error)
{
    lk_timed_scorer *self = calloc(1, sizeof *self);
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    self->backend = backend;
    self->stage = DONE;
    pthread_mutex_init(&self->lock, NULL);
    lk_cond_init(&self->changed);
    self->scorer = lk_scorer_new(backend);
    if (!self->scorer ||
        (timeout_ms && (errno = pthread_create(&self->thread, NULL, serve, self)))) {
        lk_error_set_errno(error, "cannot start the device's thread");
        lk_timed_scorer_free(self);
        return NULL;
    }
    self->timeout_ms = timeout_ms;
    return self;
}

void lk_timed_scorer_free(lk_timed_scorer *self)
{
    if (!self || self->stage != DONE)
        return;
    if (self->timeout_ms)
        lk_thread_stop(self->thread, &self->lock, &self->changed, &self->stopping);
    lk_score_job_end(self->call.retired);
    while (self->orphan_count > 0)
        lk_score_job_end(self->orphans[--self->orphan_count]);
    lk_scorer_free(self->scorer);
    unpin(self);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self->orphans);
    free(self);
}

bool lk_timed_scorer_any_stuck(void)
{
    return stuck_guards > 0;
}
