/* Checks one back end's lk_frame_stats for one test burst. */
#pragma once

#include "kernels/base/backend.h"
#include "tests/conformance/metric/test_burst.h"

/*
 * Checks every figure of every frame against a plain reference, and that nothing else is written.
 * Otherwise it behaves as a case_function, whose errors are those of the cells.
 */
bool check_frame_stats(lk_backend *backend, const lk_plan *plan, const test_burst *burst,
                       double *max_error, lk_error *error);
