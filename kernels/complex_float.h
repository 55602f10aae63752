/* A complex number for both C and CUDA, laid out as FFTW's and cuFFT's. */
#pragma once

typedef struct __attribute__((aligned(8))) lk_complex {
    float re, im;
} lk_complex;
