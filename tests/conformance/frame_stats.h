/* Holds one back end's survey to one sample. */
#pragma once

#include "kernels/base/backend.h"
#include "tests/conformance/sample.h"

/*
 * Checks every figure of every frame against a plain reference, and that nothing else is written.
 * Raises `worst` to the largest relative error of a cell.
 */
bool survey_trial_run(lk_backend *backend, const lk_plan *plan, const sample *burst, double *worst,
                      lk_error *error);
