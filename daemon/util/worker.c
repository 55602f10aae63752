#include "daemon/util/worker.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/util/clock.h"
#include "daemon/util/log.h"

enum { MAX_TASKS = 2 };

static const struct {
    int stop_check_ms; /* how often a waiting owner looks at `stopping` */
    int stop_grace_ms; /* lets a healthy task finish at shutdown */
    int idle_spin_ns;  /* covers the gap between calls of a series; longer wastes a busy core */
} timing = {.stop_check_ms = 100, .stop_grace_ms = 1000, .idle_spin_ns = 50000};

typedef struct task {
    lk_task_fn *function;
    void *context;
    bool ok;
    lk_error error;
} task;

struct lk_worker {
    const char *name;
    lk_worker_kind kind;
    pthread_t thread;

    /* Task number n lies at n % MAX_TASKS. The thread owns it from `submitted` to `finished`. */
    task tasks[MAX_TASKS];
    int64_t awaited; /* the tasks that the owner has waited for or abandoned */
    int missed_ms;   /* the deadline that was missed last */

    pthread_mutex_t lock; /* guards changes to the rest, which may be read without it */
    pthread_cond_t changed;
    _Atomic int64_t submitted, finished;
    atomic_bool stuck;
    bool stopping;
};

static atomic_int stuck_workers;

/*
 * Takes the lowest steps of the normal scheduling classes. The idle classes can be starved outright
 * while they hold something in the kernel that storing needs, such as the file system's journal.
 */
static void lower_priority(void)
{
    enum { LOWEST_NICE = 19, IOPRIO_OF_THREAD = 1, LOWEST_BEST_EFFORT = 2 << 13 | 7 };
    static atomic_flag has_warned = ATOMIC_FLAG_INIT; /* Each product starts such a thread. */
    if ((setpriority(PRIO_PROCESS, gettid(), LOWEST_NICE) != 0 ||
         syscall(SYS_ioprio_set, IOPRIO_OF_THREAD, 0, LOWEST_BEST_EFFORT) != 0) &&
        !atomic_flag_test_and_set(&has_warned))
        lk_log(LK_WARNING, "cannot lower the priority of the post-stages: %s", strerror(errno));
}

/* It does not yield, since that would give away a whole time slice. */
static void spin_until(const _Atomic int64_t *counter, int64_t wanted, int max_ns)
{
    const int64_t until_ns = lk_clock_ns() + max_ns;
    while (*counter < wanted && lk_clock_ns() < until_ns)
        continue;
}

/* Sleeps until there is a task. Returns NULL when the worker is stopping. */
static task *next_task(lk_worker *self)
{
    pthread_mutex_lock(&self->lock);
    while (self->finished == self->submitted && !self->stopping)
        pthread_cond_wait(&self->changed, &self->lock);
    task *next = self->stopping ? NULL : &self->tasks[self->finished % MAX_TASKS];
    pthread_mutex_unlock(&self->lock);
    return next;
}

static void finish_task(lk_worker *self)
{
    pthread_mutex_lock(&self->lock);
    if (++self->finished == self->submitted && self->stuck) {
        self->stuck = false;
        stuck_workers--;
    }
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

static void *run_tasks(void *argument)
{
    lk_worker *self = argument;
    pthread_setname_np(pthread_self(), self->name);
    if (self->kind == LK_WORKER_LOW_PRIORITY)
        lower_priority();
    for (task *next; (next = next_task(self));) {
        next->ok = next->function(next->context, &next->error);
        finish_task(self);
        if (self->kind == LK_WORKER_LOW_LATENCY)
            spin_until(&self->submitted, self->finished + 1, timing.idle_spin_ns);
    }
    return NULL;
}

lk_worker *lk_worker_start(const char *name, lk_worker_kind kind, lk_error *error)
{
    lk_worker *self = calloc(1, sizeof *self);
    if (self) {
        self->name = name;
        self->kind = kind;
        pthread_mutex_init(&self->lock, NULL);
        pthread_condattr_t monotonic;
        pthread_condattr_init(&monotonic);
        pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
        pthread_cond_init(&self->changed, &monotonic);
        pthread_condattr_destroy(&monotonic);
        errno = pthread_create(&self->thread, NULL, run_tasks, self);
        if (errno == 0)
            return self;
    }
    lk_error_set_errno(error, "cannot start a thread");
    free(self);
    return NULL;
}

void lk_worker_stop(lk_worker *self)
{
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static bool fail_stuck(const lk_worker *self, lk_error *error)
{
    return lk_fail(error, "the device gave no answer within %d ms", self->missed_ms);
}

bool lk_worker_is_free(lk_worker *self, lk_error *error)
{
    return !self || !self->stuck || fail_stuck(self, error);
}

void lk_worker_submit(lk_worker *self, lk_task_fn *function, void *context)
{
    assert(!self->stuck && self->submitted - self->awaited < MAX_TASKS);
    task *next = &self->tasks[self->submitted % MAX_TASKS];
    next->function = function;
    next->context = context;
    pthread_mutex_lock(&self->lock);
    self->submitted++;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

/* Sleeps until `count` tasks have finished. If the deadline passes first, the worker is stuck. */
static bool sleep_until_finished(lk_worker *self, int64_t count, lk_deadline deadline)
{
    const int64_t start_ns = lk_clock_ns();
    int64_t limit_ms = deadline.ms ? deadline.ms : INT64_MAX;
    pthread_mutex_lock(&self->lock);
    for (int64_t waited_ms = 0; self->finished < count && waited_ms < limit_ms;) {
        if (deadline.stopping && *deadline.stopping)
            limit_ms = LK_MIN(limit_ms, waited_ms + timing.stop_grace_ms);
        const int64_t until_ns =
            lk_clock_ns() + LK_MIN(limit_ms - waited_ms, timing.stop_check_ms) * LK_NS_PER_MS;
        const struct timespec until = {until_ns / LK_NS_PER_S, until_ns % LK_NS_PER_S};
        pthread_cond_timedwait(&self->changed, &self->lock, &until);
        waited_ms = (lk_clock_ns() - start_ns) / LK_NS_PER_MS;
    }
    const bool in_time = self->finished >= count;
    if (!in_time) {
        self->missed_ms = (int)limit_ms;
        self->stuck = true;
        stuck_workers++;
    }
    pthread_mutex_unlock(&self->lock);
    return in_time;
}

bool lk_worker_wait(lk_worker *self, lk_deadline deadline, lk_error *error)
{
    const task *oldest = &self->tasks[self->awaited++ % MAX_TASKS];
    spin_until(&self->finished, self->awaited, deadline.spin_ns);
    const bool in_time = sleep_until_finished(self, self->awaited, deadline);
    if (in_time && oldest->ok)
        return true;
    self->awaited = self->submitted;
    if (!in_time || !sleep_until_finished(self, self->awaited, deadline))
        return fail_stuck(self, error);
    return lk_fail(error, "%s", oldest->error.text);
}

bool lk_worker_run(lk_worker *self, lk_task_fn *function, void *context, lk_deadline deadline,
                   lk_error *error)
{
    if (!self)
        return function(context, error);
    if (!lk_worker_is_free(self, error))
        return false;
    lk_worker_submit(self, function, context);
    return lk_worker_wait(self, deadline, error);
}

bool lk_worker_any_stuck(void)
{
    return stuck_workers > 0;
}
