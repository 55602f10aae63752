/*
 * Denoises frames of one shape by one method, on either back end. It estimates and whitens the
 * noise (noise/), runs the method's filter (wavelet/, perona_malik/ or ksvd/), gives back what was
 * not noise (detail_restorer/), and converts the result to counts.
 *
 * Frames are floats in host memory, and a pixel that is not finite is missing. Only one thread at a
 * time may use a denoiser. A function that fails returns false or NULL and sets `error`.
 */
#pragma once

#include "kernels/base/backend.h"
#include "kernels/post/noise/precheck.h"

typedef struct lk_denoiser lk_denoiser;

/*
 * `method` is below LK_DENOISERS, and `backend` must outlive the denoiser. This call is slow, and
 * on a GPU it stalls other streams, so keep the denoiser between bursts.
 */
lk_denoiser *lk_denoiser_new(lk_backend *backend, lk_stage method, const lk_post_params *params,
                             lk_shape shape, lk_error *error);
/* `self` may be NULL. */
void lk_denoiser_free(lk_denoiser *self);

/* Starts a new burst. K-SVD then learns its dictionary again, from the first noisy frame. */
void lk_denoiser_reset(lk_denoiser *self);

/*
 * Denoises `frame` into `clean`, which may be the same buffer, and sets `noise` to the model that
 * was used. A `noise->sigma` of 0 means that the frame was left unchanged. Missing pixels become
 * NaN, and pixels that hold a "no data" value keep it.
 */
bool lk_denoiser_run(lk_denoiser *self, const float *frame, lk_partner partner, float *clean,
                     lk_noise *noise, lk_error *error);

/* For benchmarks: denoises the last frame again with no copy to or from the host, and waits. */
bool lk_denoiser_repeat(lk_denoiser *self, lk_error *error);
