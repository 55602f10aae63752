/* A reference implementation of K-SVD as docs/methods/denoisers.md defines it, in doubles. */
#pragma once

#include "kernels/base/image.h"
#include "kernels/base/post_params.h"

/* Learns a dictionary from `noisy`, and returns `noisy` denoised. The caller frees the result. */
double *ksvd_reference(const lk_ksvd_params *params, lk_shape shape, const float *noisy);
