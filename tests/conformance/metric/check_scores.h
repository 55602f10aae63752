/* Checks one back end's scores for one test burst. */
#pragma once

#include "kernels/base/backend.h"
#include "tests/conformance/metric/test_burst.h"

/*
 * Checks that the scores match the reference's, for frames in host and in device memory. Also
 * checks that neither the order of arrival nor an earlier scoring changes them, and that nothing is
 * written outside a frame's features. Otherwise it behaves as a case_function.
 */
bool check_scores(lk_backend *backend, const lk_plan *plan, const test_burst *burst,
                  double *max_error, lk_error *error);
