/*
 * Matrix products by OpenBLAS, which run on the calling thread. Any thread may call them. The
 * library is loaded on first use: if it were linked, every program would start its thread pool
 * before `main`, with no signal blocked.
 */
#pragma once

#include "kernels/base/error.h"

/*
 * Loads OpenBLAS and confines it to the calling threads, or sets `error`. It must succeed before
 * any product, and may be called again. Once each success has had its `lk_blas_release`, OpenBLAS
 * has its former number of threads, since numpy may be using the same library.
 */
bool lk_blas_load(lk_error *error);
void lk_blas_release(void);

/* Sets product[i][j] to a[i] . b[j], for rows of `length` floats. All matrices are contiguous. */
void lk_blas_dot_rows(const float *a, int a_rows, const float *b, int b_rows, int length,
                      float *product);

/* Adds each of `count` rows' outer product with itself to the `length` x `length` matrix `sum`. */
void lk_blas_add_outer(const float *rows, int count, int length, float *sum);
