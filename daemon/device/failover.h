/*
 * GPU failover, for ranking, compression and each post-stage: decides whether a burst is computed
 * on the GPU or on the CPU.
 *
 * A burst starts on the GPU. If that fails, the caller starts the burst again on the CPU. Only if
 * the CPU then succeeds was the GPU at fault, and not the burst. A try on a faulty GPU can be slow,
 * so after failures in a row the GPU is skipped for 0, 1, 3, 7... up to 63 bursts (the backoff).
 *
 * One thread at a time.
 */
#pragma once

#include "kernels/base/error.h"

/* The recent history of one GPU with one kind of work. Zero it to start. */
typedef struct lk_failover {
    lk_error reason;    /* of the latest failure; empty once the GPU has done a burst again */
    int bursts_to_skip; /* left of the current backoff */
    int next_backoff;   /* in bursts */
    int failures;       /* since the start */
} lk_failover;

/* Where one burst is being computed. */
typedef struct lk_failover_attempt {
    lk_error reason; /* why the CPU replaces the GPU; empty if it does not */
    bool on_gpu;
    bool is_unconfirmed; /* the GPU failed, and the CPU has not yet succeeded in its place */
    int failures_at_start;
} lk_failover_attempt;

/* Starts a burst: on the GPU, unless there is none or its backoff is running. */
lk_failover_attempt lk_failover_begin(lk_failover *self, bool has_gpu);

/*
 * Call it when a step of the burst has failed with `cause`. Returns true if the caller is to start
 * the burst again on the CPU, and false if it was on the CPU already.
 */
bool lk_failover_switch_to_cpu(lk_failover_attempt *attempt, const lk_error *cause);

/*
 * Bursts that are open at once share the GPU's queue, so a failure in one may have corrupted the
 * others. Returns true if that has happened to this one, which is then switched to the CPU.
 */
bool lk_failover_switch_if_affected(const lk_failover *self, lk_failover_attempt *attempt);

/* Call it when a step has succeeded. After a switch to the CPU, this starts the GPU's backoff. */
void lk_failover_report_progress(lk_failover *self, lk_failover_attempt *attempt);

/* Call it when the whole burst has succeeded. On the GPU, this resets the backoff. */
void lk_failover_report_success(lk_failover *self, const lk_failover_attempt *attempt);
