/*
 * Runs a real luckyd for `lucky bench --daemon` to measure, as a child process whose settings and
 * output are in a scratch folder. Only the main thread uses it.
 */
#pragma once

#include <sys/types.h>

#include "daemon/util/files.h"
#include "tools/lucky/commands/bench/cameras.h"

/* What the daemon does with a ranked burst. */
typedef struct lk_child_work {
    bool dry_run;
    const char *stage; /* the name of its one post-stage, or NULL */
} lk_child_work;

#define LK_CHILD_DRY_RUN ((lk_child_work){.dry_run = true})
#define LK_CHILD_STORES ((lk_child_work){.dry_run = false})

/* A zeroed `lk_child_daemon` is stopped. */
typedef struct lk_child_daemon {
    pid_t pid;
    lk_path folder;
    char events[LK_ENDPOINT_SIZE]; /* the endpoint at which it publishes */
} lk_child_daemon;

/*
 * Starts the daemon in a new folder under `parent`, with a channel for each camera, and waits until
 * it is ready. It gets the scoring and storing `settings`, but no endpoint, folder or post-stage
 * from them. Call `lk_child_daemon_stop` after a failure too.
 */
bool lk_child_daemon_start(lk_child_daemon *self, const lk_settings *settings, const char *parent,
                           lk_cameras *cameras, lk_child_work work, lk_error *error);

/* Kills the daemon and removes its folder. With `failed`, it first prints the daemon's log. */
void lk_child_daemon_stop(lk_child_daemon *self, bool failed);

/* Returns the daemon's CPU time, including that of threads that have ended, or NaN. */
double lk_child_daemon_cpu_s(const lk_child_daemon *self);

/* Returns a new object that maps each name of a running thread to the CPU time of such threads. */
json_t *lk_child_daemon_thread_cpu_s(const lk_child_daemon *self);

/* Returns the daemon's peak resident memory, or NaN. */
double lk_child_daemon_peak_mib(const lk_child_daemon *self);
