/*
 * Finds each frame's tilt, which is its shift within a tile, from its lowest frequencies, for
 * seeing_meter.c. A wider band would follow the brightest speckle, and make the frames seem more
 * alike than they are.
 */
#pragma once

#include "kernels/base/complex_float.h"
#include "kernels/cpu/fftw.h"
#include "kernels/post/seeing/ring_fit.h"

enum { LK_BAND_MAX_BINS = LK_SEEING_MAX_FFT_SIDE * LK_SEEING_MAX_FFT_SIDE / 8 };

/*
 * The frames' spectra up to half the Nyquist frequency. A band has 2 x `reach` rows, for the
 * frequencies from -`reach` on, of `reach` columns, for those from 0 on.
 */
typedef struct lk_band_stack {
    int reach, window; /* a quarter of the transform's side; the tile's shorter side in pixels */
    int count;
    lk_complex frames[LK_MAX_SEEING_FRAMES][LK_BAND_MAX_BINS];
    float power[LK_BAND_MAX_BINS], smooth_power[LK_BAND_MAX_BINS]; /* the frames' mean */
    float noise[LK_BAND_MAX_BINS];                                 /* its part of `power` */
    double oversampling; /* bins for each independent one */
} lk_band_stack;

/* A slope of the phase, in radians per bin. */
typedef struct lk_tilt {
    double rows, cols;
} lk_tilt;

typedef struct lk_tilt_free_mean {
    lk_tilt tilts[LK_MAX_SEEING_FRAMES]; /* Their mean is 0. */
    lk_complex mean[LK_BAND_MAX_BINS];
    /* The frames' variance in amplitude, less that in phase; 0 beyond half the reach. */
    float amplitude_excess[LK_BAND_MAX_BINS];
    /* The covariance of the tilts' errors from noise, in squared radians per bin. */
    double row_variance, col_variance, covariance;
    double row_motion, col_motion; /* the variances of the tilts themselves, likewise */
    double gain_variance;          /* of the frames' brightness over its mean, as from cloud */
} lk_tilt_free_mean;

/* `inverse` is FFTW's complex-to-real plan of `reach` x `reach`, in place in `scratch`. */
void lk_remove_tilts(const lk_band_stack *stack, fftwf_plan inverse, lk_complex *scratch,
                     lk_tilt_free_mean *result);

/* The share of the mean's power at this bin that the tilts' errors and the cloud leave. */
double lk_coherence_kept(const lk_tilt_free_mean *self, int row, int col);

/* The share of a fixed pattern's power at this bin that stays in the mean without the tilts. */
double lk_pattern_kept(const lk_tilt_free_mean *self, int row, int col);

/*
 * The share of the detail in the frames' plain mean that follows their tilts, as a scene does and a
 * sensor's pattern does not. It holds only for frames that were not registered beforehand.
 */
double lk_moving_share(const lk_band_stack *stack, const lk_tilt_free_mean *aligned);
