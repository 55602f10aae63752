/*
 * Fits D / r0 to the spectral ratio, the power of the frames' mean over their mean power. It works
 * from the sums that seeing_meter.c makes over each ring of frequencies.
 */
#pragma once

#include "kernels/post/seeing/seeing_fit.h"

enum { LK_SEEING_MAX_FFT_SIDE = 128, LK_SEEING_MAX_RINGS = LK_SEEING_MAX_FFT_SIDE / 2 };

/* Sums over a ring's bins, tiles and frames, with each bin divided by its smoothed power. */
typedef struct lk_seeing_ring {
    double signal, noise; /* the frames' mean power, split in two */

    /* The others are summed only up to half the Nyquist frequency. */
    double coherent;  /* the power of the frames' mean, once their tilts are removed */
    double ideal;     /* what that would be if the spectral ratio were 1 */
    double frequency; /* in cycles per pixel, times `signal` */
    double samples;   /* independent measurements */
    /*
     * The frames' variance in amplitude, less that in phase and less what cloud explains. It is
     * measured only up to a quarter of the Nyquist frequency.
     */
    double amplitude_excess;
} lk_seeing_ring;

typedef struct lk_seeing_rings {
    int fft_side; /* Ring i is at i / `fft_side` cycles per pixel. It is 0 if nothing was added. */
    int window;   /* the tiles' shorter side, in pixels */
    int frames;   /* about the most in any one tile, over all its runs */
    lk_seeing_ring at[LK_SEEING_MAX_RINGS];
} lk_seeing_rings;

lk_seeing_fit lk_seeing_fit_rings(const lk_seeing_rings *rings, lk_optics optics);
