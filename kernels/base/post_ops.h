/*
 * The operations that each back end implements for the post-stages. lk_denoiser, lk_stacker and
 * lk_reconstructor (kernels/post) combine them.
 *
 * A plane is `shape` floats in the back end's memory, row after row without gaps, aligned only as a
 * float. Calls may merely queue their work; the back end's `copy` and `wait` finish it. Each set of
 * operations allocates all that it needs in its `open`, and the same input always gives the same
 * bits.
 */
#pragma once

#include "kernels/base/error.h"
#include "kernels/base/image.h"
#include "kernels/base/post_params.h"

LK_BEGIN_C

typedef struct lk_backend lk_backend;

/*
 * Returns the `self` for a set of operations, which borrows only `backend`. Any shape from 1 x 1 up
 * is allowed.
 */
typedef void *lk_post_open(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                           lk_error *error);

/* A pixel of value f has the variance sigma^2 + slope * max(f - base, 0), in counts. */
typedef struct lk_noise {
    double sigma; /* 0 if the frame has no noise, and is left as it is */
    double slope, base;
} lk_noise;

/* Transforms a frame so that its noise has a standard deviation of 1 everywhere, and back. */
typedef struct lk_whitener_ops {
    lk_post_open *open;
    void (*close)(void *self);
    /*
     * Pixels of `frame` that are not finite are missing. Every pixel of `white` is finite.
     * `partner` is another frame of the burst, or NULL: detail that both have is not noise.
     * A `sigma` above 0 is this frame's noise, as if the params gave it.
     */
    bool (*whiten)(void *self, const float *frame, const float *partner, double sigma, float *white,
                   lk_error *error);
    /* Undoes the last `whiten` on `plane`, in place, and restores `frame`'s flux and holes. */
    bool (*restore)(void *self, const float *frame, float *plane, lk_error *error);
    /* Waits for the queue, and gives the noise of the frame that was last whitened. */
    bool (*noise)(void *self, lk_noise *noise, lk_error *error);
} lk_whitener_ops;

/* Removes white noise of deviation 1 from planes that are finite. */
typedef struct lk_filter_ops {
    lk_post_open *open;
    void (*close)(void *self);
    /* Trains the filter afresh on `noisy`. NULL for a filter that needs no training. */
    bool (*learn)(void *self, const float *noisy, lk_error *error);
    /* The two planes do not overlap. */
    bool (*run)(void *self, const float *noisy, float *clean, lk_error *error);
} lk_filter_ops;

/* Undoes the part of a filter's work that removed scene or flux. */
typedef struct lk_detail_restorer_ops {
    lk_post_open *open;
    void (*close)(void *self);
    /* `clean` is what a filter made of `noisy`, and is corrected in place. */
    bool (*apply)(void *self, const float *noisy, float *clean, lk_error *error);
} lk_detail_restorer_ops;

/* How far a frame's scene lies from the reference's, in pixels toward higher rows and columns. */
typedef struct lk_shift {
    double rows, cols;
} lk_shift;

/* A frame shows the reference's value v as gain * v + offset. The gain is positive. */
typedef struct lk_brightness {
    double gain, offset;
} lk_brightness;

/*
 * Shifts planes and averages them at one brightness. An output pixel is the sum of its frames'
 * values minus their offsets, over the sum of their gains. Pixels that are not finite are missing.
 */
typedef struct lk_stacker_ops {
    lk_post_open *open;
    void (*close)(void *self);
    /* Empties the stack. */
    bool (*begin)(void *self, lk_error *error);
    /* Moves the frame back by `shift`, which is at most LK_MAX_SIDE along either axis. */
    bool (*add)(void *self, const float *frame, lk_shift shift, lk_brightness brightness,
                lk_error *error);
    /* Writes the mean, scaled to `brightness`. It is NaN where no frame had a pixel. */
    bool (*finish)(void *self, lk_brightness brightness, float *mean, lk_error *error);
} lk_stacker_ops;

typedef enum lk_fft_direction { LK_FFT_FORWARD, LK_FFT_INVERSE } lk_fft_direction;

/* The complex numbers in the spectrum of a real plane, which has the non-negative columns. */
LK_INLINE size_t lk_fft_bins(lk_shape shape)
{
    return (size_t)shape.rows * (shape.cols / 2 + 1);
}

/*
 * Fourier transforms of real planes, in place and not normalised. A plane's rows are padded to the
 * length of its spectrum's. Both sides are even, and the memory comes from the back end's `alloc`.
 */
typedef struct lk_fft_ops {
    void *(*open)(lk_backend *backend, lk_shape shape, int batch, lk_error *error);
    void (*close)(void *self);
    /* It may overwrite the planes after the first `count`, up to the next multiple of `batch`. */
    bool (*run)(void *self, lk_fft_direction direction, void *planes, int count, lk_error *error);
    /* How many small planes to transform at once, to fill the CPU's cache or keep a GPU busy. */
    int best_tile_count;
} lk_fft_ops;

typedef struct lk_post_ops {
    const lk_whitener_ops *whitener;
    const lk_filter_ops *filters[LK_DENOISERS];
    const lk_detail_restorer_ops *detail_restorer;
    const lk_stacker_ops *stacker;
    const lk_fft_ops *fft;
    /* Call it through LK_RUN_KERNEL. The extent has at most INT_MAX elements, and may be empty. */
    bool (*run_row_kernel)(lk_backend *backend, int kernel, const void *args, lk_shape extent,
                           lk_error *error);
} lk_post_ops;

LK_END_C
