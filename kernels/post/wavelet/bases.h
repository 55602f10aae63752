/* The filter taps of each wavelet basis, as PyWavelets defines them. Any thread may read them. */
#pragma once

#include "kernels/base/post_params.h"

LK_BEGIN_C

enum { LK_WAVELET_MAX_TAPS = 30 };

typedef struct lk_wavelet_basis {
    int length; /* All four filters have this many taps, which is even. */
    /* Index 0 is the low-pass filter, and index 1 is the high-pass filter. */
    float analysis[2][LK_WAVELET_MAX_TAPS], synthesis[2][LK_WAVELET_MAX_TAPS];
} lk_wavelet_basis;

/* `number` is an index into lk_wavelet_names. */
lk_wavelet_basis lk_wavelet_basis_of(int number);

LK_END_C
