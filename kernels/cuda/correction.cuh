/* A plan's calibration on the device. */
#pragma once

#include "kernels/cuda/backend.cuh"

/*
 * Copies its maps from the host and points it at the copy. Free it afterwards even if this fails.
 */
bool lk_cuda_correction_upload(const lk_cuda_queue &queue, lk_plan *plan, lk_error *error);
void lk_cuda_correction_free(lk_plan *plan);

/* Queues the writing of `raw`, corrected, into the float32 pixels of `copy`. */
bool lk_cuda_correct(const lk_cuda_queue &queue, const lk_plan *plan, lk_view raw, lk_view copy,
                     lk_error *error);
