/*
 * Matrix products by OpenBLAS, on the calling thread. It is loaded when first needed: linked, it
 * would start a pool of threads before `main` in every program, with no signal blocked.
 */
#pragma once

#include "kernels/base/error.h"

/* Must have succeeded before any product. Any thread may call it, any number of times. */
bool lk_blas_load(lk_error *error);

/* product[i][j] = a[i] . b[j], for rows of `length` floats. No matrix has gaps between its rows. */
void lk_blas_dot_rows(const float *a, int a_rows, const float *b, int b_rows, int length,
                      float *product);

/* Adds the outer product of each row with itself to `sum`, which is `length` squared. */
void lk_blas_add_outer(const float *rows, int count, int length, float *sum);
