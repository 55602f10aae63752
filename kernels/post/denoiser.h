/*
 * Denoises frames of one shape by one method: whiten, filter, safeguard, restore. Frames are floats
 * in host memory, in which a pixel that is not finite is missing. One thread at a time.
 */
#pragma once

#include "kernels/base/backend.h"

typedef struct lk_denoiser lk_denoiser;

/* Borrows the back end. Slow, and on a GPU it holds up other streams: keep it between bursts. */
lk_denoiser *lk_denoiser_new(lk_backend *backend, lk_stage method, const lk_post_params *params,
                             lk_shape shape, lk_error *error);
/* Accepts NULL. */
void lk_denoiser_free(lk_denoiser *self);

/* The next frame begins a burst. A method that learns does so from a burst's first noisy frame. */
void lk_denoiser_forget(lk_denoiser *self);

/* Another frame of the same burst and group. Zeroed, there is none. */
typedef struct lk_partner {
    const float *pixels;
    lk_shift shift; /* of its scene from the frame's; 0 if that is not known */
    /* Leaves the frame as it is unless the two share detail. See lk_noise_needs_partner. */
    bool must_match;
} lk_partner;

/*
 * An estimate of the noise leaves out the detail that the partner has too. `clean` may be `frame`;
 * its missing pixels are NaN, and those that hold a value for "no data" keep it.
 */
bool lk_denoiser_run(lk_denoiser *self, const float *frame, lk_partner partner, float *clean,
                     lk_noise *noise, lk_error *error);

/* Does the last frame again, where it lies in the back end's memory, and waits. For benchmarks. */
bool lk_denoiser_repeat(lk_denoiser *self, lk_error *error);
