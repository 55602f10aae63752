/* A complex number for both C and CUDA, laid out as FFTW's and cuFFT's. */
#pragma once

#include "kernels/base/common.h"

typedef struct __attribute__((aligned(8))) lk_complex {
    float re, im;
} lk_complex;

LK_INLINE float lk_complex_power(lk_complex a)
{
    return a.re * a.re + a.im * a.im;
}

/* The real part of a times the conjugate of b. */
LK_INLINE float lk_complex_dot(lk_complex a, lk_complex b)
{
    return a.re * b.re + a.im * b.im;
}

LK_INLINE lk_complex lk_complex_scale(lk_complex a, float factor)
{
    return (lk_complex){a.re * factor, a.im * factor};
}

LK_INLINE lk_complex lk_complex_times(lk_complex a, lk_complex b)
{
    return (lk_complex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

LK_INLINE lk_complex lk_complex_times_conjugate(lk_complex a, lk_complex b)
{
    return (lk_complex){a.re * b.re + a.im * b.im, a.im * b.re - a.re * b.im};
}

/* a + factor b */
LK_INLINE lk_complex lk_complex_add(lk_complex a, float factor, lk_complex b)
{
    return (lk_complex){a.re + factor * b.re, a.im + factor * b.im};
}
