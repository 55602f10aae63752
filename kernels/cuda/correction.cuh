/*
 * Applies a plan's dark, flat and saturation level on the GPU. Only the back end's thread may call
 * these functions. One that fails returns false and sets `error`.
 */
#pragma once

#include "kernels/cuda/kernel_api.cuh"

/*
 * Copies the maps of `plan->correction` to the device, and points it at the copies. Call
 * lk_cuda_correction_free afterwards, even if this fails.
 */
bool lk_cuda_correction_upload(const lk_cuda_queue &queue, lk_plan *plan, lk_error *error);
void lk_cuda_correction_free(lk_plan *plan);

/* Queues a kernel that writes `from`, corrected, to the float32 `to`. Both are on the device. */
bool lk_cuda_correct(const lk_cuda_queue &queue, const lk_plan *plan, lk_frame_run to,
                     lk_frame_run from, lk_error *error);

/* The same without a correction, and so to the same pixel type. It gives frames another pitch. */
bool lk_cuda_copy_frames(const lk_cuda_queue &queue, lk_frame_run to, lk_frame_run from,
                         lk_error *error);
