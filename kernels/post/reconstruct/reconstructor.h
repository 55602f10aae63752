/*
 * Makes the image that a telescope would give without the atmosphere, from all the frames of a
 * group, on either back end. docs/methods/reconstruction.md gives the method.
 *
 * Only one thread at a time may use a reconstructor. A function that fails returns false or NULL
 * and sets `error`, after which the next call must be `lk_reconstructor_begin` or `_free`.
 */
#pragma once

#include "kernels/base/backend.h"
#include "kernels/post/frame_set.h"
#include "kernels/post/seeing/seeing_meter.h"

typedef struct lk_reconstructor lk_reconstructor;

typedef struct lk_reconstruct_options {
    lk_optics optics;      /* in the frames' pixels, even for Bayer frames */
    bool remove_telescope; /* Also undoes the blur of the perfect telescope. */
} lk_reconstruct_options;

/* What a reconstruction assumed, in the frames' pixels. */
typedef struct lk_reconstruct_report {
    double cutoff;        /* that of the options, or else a guess; in cycles per pixel */
    lk_seeing_fit seeing; /* The amplitudes were restored for this seeing. */
} lk_reconstruct_report;

/*
 * `backend` must outlive the reconstructor. With `bayer`, each colour is reconstructed by itself,
 * and `shape` is at least 2 x 2. This call is slow, takes FFTW's planner lock, and on a GPU stalls
 * other streams, so keep the reconstructor between bursts.
 */
lk_reconstructor *lk_reconstructor_new(lk_backend *backend, lk_shape shape, bool bayer,
                                       lk_error *error);
/* `self` may be NULL. */
void lk_reconstructor_free(lk_reconstructor *self);

/* An upper bound on the host memory of a reconstructor on the CPU, without the frames. */
size_t lk_reconstructor_bytes(lk_shape shape);

/*
 * Starts a reconstruction, and forgets any earlier one. It copies the arrays of `frames`. Their
 * pixels and calibration must last until the last step. A frame other than the reference may have
 * a shift of NaN, and is then placed by the reconstructor.
 */
bool lk_reconstructor_begin(lk_reconstructor *self, const lk_frame_set *frames,
                            const lk_reconstruct_options *options, lk_error *error);

/* Does a small share of the work, and waits for it. Repeat until `lk_reconstructor_is_done`. */
bool lk_reconstructor_step(lk_reconstructor *self, lk_error *error);
bool lk_reconstructor_is_done(const lk_reconstructor *self);

/* Once it is done, returns the shift of a frame of the set, or NaN if that had to be left out. */
lk_shift lk_reconstructor_shift(const lk_reconstructor *self, int position);

/*
 * Copies the finished image to `image` in host memory. It has the frames' mean brightness, and is
 * NaN where no frame had a pixel.
 */
bool lk_reconstructor_finish(lk_reconstructor *self, float *image, lk_reconstruct_report *report,
                             lk_error *error);
