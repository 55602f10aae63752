/* A real luckyd to measure: a child process, with its settings and output in a scratch folder. */
#pragma once

#include <sys/types.h>

#include "daemon/util/files.h"
#include "tools/lucky/commands/bench/camera.h"

/* Zeroed, it is stopped. */
typedef struct lk_subject {
    pid_t pid;
    lk_path folder;
    char events[LK_ENDPOINT_SIZE];
} lk_subject;

/*
 * Starts it with a channel for each of the cameras, and waits until it is ready. Of the settings it
 * takes those of scoring and storing, but no endpoint, folder or post-stage. Stop it either way.
 */
bool lk_subject_start(lk_subject *self, const lk_settings *settings, const char *parent,
                      lk_cameras *cameras, bool dry_run, lk_error *error);

/* Removes its folder, with all that it holds. If it `failed`, shows its log first. */
void lk_subject_stop(lk_subject *self, bool failed);

/* The CPU time that it has used, also that of threads that have ended. */
double lk_subject_cpu_s(const lk_subject *self);

/* The same as a new object, summed by the names of the threads that it has now. */
json_t *lk_subject_threads(const lk_subject *self);

/* The most memory that it has held. */
double lk_subject_peak_mib(const lk_subject *self);
