/* Holds one back end to one sample. */
#pragma once

#include "kernels/base/backend.h"
#include "tests/conformance/sample.h"

/*
 * Checks the scores against the reference's, from host and device memory, that the order of arrival
 * does not change them, and that nothing is written outside a frame's features. Raises `worst` to
 * the largest relative error.
 */
bool trial_run(lk_backend *backend, const lk_plan *plan, const sample *burst, double *worst,
               lk_error *error);
