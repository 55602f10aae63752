/*
 * The back ends under test, which are the CPU at each SIMD level and CUDA, and the results of each
 * suite on each of them. Only the main thread may use this.
 */
#pragma once

#include "kernels/base/backend.h"

enum { BACKENDS = 3 };

/*
 * Opens the back ends. It fails if a CPU one cannot open, or if CUDA cannot and `require_gpu` is
 * set.
 */
bool backends_open(bool require_gpu);
void backends_close(void);

/* Returns back end `number`, which is below BACKENDS, or NULL if this machine lacks it. */
lk_backend *backend_at(int number);

/*
 * Runs one case on one back end, and raises `*max_error` to the largest relative error that it saw.
 * If the case fails, it returns false and sets `error`.
 */
typedef bool case_function(lk_backend *backend, const void *context, double *max_error,
                           lk_error *error);

/*
 * Runs a case on every back end and counts it under `suite`. `format` names the case if it fails.
 */
void backends_run_case(const char *suite, case_function *run, const void *context,
                       const char *format, ...) LK_PRINTF(4, 5);

/* While `skip` is set, cases run only on the CPU. */
void backends_skip_gpu(bool skip);

/* Prints the results, and returns whether at least one case ran and none failed. */
bool backends_report(void);
