/*
 * The post-stages' arithmetic on one back end, done by a deputy. The back end opens when it is
 * first needed, and denoisers and stackers are kept from burst to burst. Each stage has one burst
 * in hand at a time, and the stages may take turns frame by frame. One thread at a time.
 */
#pragma once

#include "daemon/pipeline/bayer.h"
#include "daemon/util/worker.h"
#include "kernels/base/backend.h"

typedef struct lk_engine lk_engine;

typedef struct lk_engine_options {
    lk_backend_choice choice; /* not LK_AUTO */
    int threads;
    int shapes;        /* that each stage is to stay ready for, up to 8 */
    lk_worker *worker; /* borrowed; or NULL */
    lk_deadline deadline;
    int gpu; /* which one, with LK_CUDA */
} lk_engine_options;

/* NULL if out of memory. */
lk_engine *lk_engine_new(const lk_engine_options *options);
/* Its deputy must be free. Accepts NULL. */
void lk_engine_free(lk_engine *self);

/* Lends the back end, which is opened if need be, until the engine's next call. NULL on failure. */
lk_backend *lk_engine_backend(lk_engine *self, lk_error *error);

/* Starts a stage on a new burst. After a failure of any of these calls, it has to start again. */
bool lk_engine_begin(lk_engine *self, lk_stage stage, const lk_post_params *post_params,
                     lk_shape shape, bool bayer, lk_error *error);

/* Where a frame is put, and its result appears, until the next lk_engine_begin. NULL if stuck. */
float *lk_engine_plane(lk_engine *self, lk_error *error);

/* Likewise for a denoiser's partner frame: see lk_denoiser_run. */
float *lk_engine_partner(lk_engine *self, lk_error *error);

/* Denoises the plane, and gives the noise that it had. A partner's pixels are lk_engine_partner. */
bool lk_engine_denoise(lk_engine *self, lk_stage stage, lk_partner partner, lk_noise *noise,
                       lk_error *error);

/* Moves the plane back by `shift` and adds it to the stack. A mosaic has a brightness by colour. */
bool lk_engine_stack(lk_engine *self, lk_shift shift, const lk_brightness brightness[LK_COLOURS],
                     lk_error *error);

/* Puts the stack's mean in the plane. */
bool lk_engine_finish(lk_engine *self, lk_error *error);

/* Runs a stage on made-up frames, so that its memory and kernels are ready for the first burst. */
bool lk_engine_warm_up(lk_engine *self, lk_stage stage, const lk_post_params *post_params,
                       lk_shape shape, lk_error *error);

/* Frees what is kept for a stage, unless the deputy is stuck. */
void lk_engine_release(lk_engine *self, lk_stage stage);
