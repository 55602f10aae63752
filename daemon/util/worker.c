#include "daemon/util/worker.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/thread.h"

enum { GLANCE_MS = 100, GRACE_MS = 1000 };

struct lk_worker {
    const char *name;
    bool lowly;
    pthread_t thread;

    /* The thread's while there is an errand, and otherwise the owner's. */
    void *context;
    bool ok;
    lk_error error;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    lk_task_fn *task;
    bool stuck, stopping;
    int64_t waited_ms; /* before the errand was left behind */
};

static atomic_int stuck_deputies;

/*
 * The lowest steps of the usual classes, and not the idle ones. Those can be starved outright while
 * they hold something in the kernel that the frames need, such as the file system's journal.
 */
static void stand_back(void)
{
    enum { NICEST = 19, IOPRIO_OF_THREAD = 1, LAST_BEST_EFFORT = 2 << 13 | 7 };
    if (setpriority(PRIO_PROCESS, gettid(), NICEST) != 0 ||
        syscall(SYS_ioprio_set, IOPRIO_OF_THREAD, 0, LAST_BEST_EFFORT) != 0)
        lk_log(LK_WARNING, "cannot lower the priority of the post-stages: %s", strerror(errno));
}

static void *serve(void *argument)
{
    lk_worker *self = argument;
    pthread_setname_np(pthread_self(), self->name);
    if (self->lowly)
        stand_back();
    pthread_mutex_lock(&self->lock);
    while (!self->stopping) {
        lk_task_fn *task = self->task;
        if (!task) {
            pthread_cond_wait(&self->changed, &self->lock);
            continue;
        }
        pthread_mutex_unlock(&self->lock);
        self->ok = task(self->context, &self->error);
        pthread_mutex_lock(&self->lock);
        stuck_deputies -= self->stuck;
        self->stuck = false;
        self->task = NULL;
        pthread_cond_signal(&self->changed);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

lk_worker *lk_worker_start(const char *name, bool lowly, lk_error *error)
{
    lk_worker *self = calloc(1, sizeof *self);
    if (self) {
        self->name = name;
        self->lowly = lowly;
        pthread_mutex_init(&self->lock, NULL);
        lk_cond_init(&self->changed);
        errno = pthread_create(&self->thread, NULL, serve, self);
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
    lk_thread_stop(self->thread, &self->lock, &self->changed, &self->stopping);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static bool fail_stuck(const lk_worker *self, lk_error *error)
{
    return lk_fail(error, "the device gave no answer within %d ms", (int)self->waited_ms);
}

bool lk_worker_is_free(lk_worker *self, lk_error *error)
{
    if (!self)
        return true;
    pthread_mutex_lock(&self->lock);
    const bool stuck = self->stuck;
    pthread_mutex_unlock(&self->lock);
    return !stuck || fail_stuck(self, error);
}

/* With the lock held. Returns whether the errand ended in time. */
static bool await(lk_worker *self, lk_deadline deadline)
{
    const int64_t start_ns = lk_clock_ns();
    int64_t limit_ms = deadline.ms ? deadline.ms : INT64_MAX;
    for (int64_t waited_ms = 0; self->task && waited_ms < limit_ms;) {
        if (deadline.stopping && *deadline.stopping)
            limit_ms = LK_MIN(limit_ms, waited_ms + GRACE_MS);
        const struct timespec glance =
            lk_timespec_after((int)LK_MIN(limit_ms - waited_ms, GLANCE_MS));
        pthread_cond_timedwait(&self->changed, &self->lock, &glance);
        waited_ms = (lk_clock_ns() - start_ns) / LK_NS_PER_MS;
    }
    self->waited_ms = limit_ms;
    self->stuck = self->task != NULL;
    stuck_deputies += self->stuck;
    return !self->stuck;
}

bool lk_worker_run(lk_worker *self, lk_task_fn *task, void *context, lk_deadline deadline,
                   lk_error *error)
{
    if (!self)
        return task(context, error);
    if (!lk_worker_is_free(self, error))
        return false;
    pthread_mutex_lock(&self->lock);
    self->task = task;
    self->context = context;
    pthread_cond_signal(&self->changed);
    const bool ended = await(self, deadline);
    pthread_mutex_unlock(&self->lock);
    if (!ended)
        return fail_stuck(self, error);
    return self->ok || lk_fail(error, "%s", self->error.text);
}

bool lk_worker_any_stuck(void)
{
    return stuck_deputies > 0;
}
