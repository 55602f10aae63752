/* The wavelets' filters, tap for tap as PyWavelets has them. */
#pragma once

#include "kernels/base/post_params.h"

LK_BEGIN_C

enum { LK_WAVELET_MOST_TAPS = 30 };

typedef struct lk_wavelet_basis {
    int length; /* of all four filters; even */
    /* The low-pass filter, then the high-pass one. */
    float analysis[2][LK_WAVELET_MOST_TAPS], synthesis[2][LK_WAVELET_MOST_TAPS];
} lk_wavelet_basis;

/* By its place in lk_wavelet_names. */
lk_wavelet_basis lk_wavelet_basis_of(int number);

LK_END_C
