/* K-SVD as it is defined, in doubles and with no regard for speed. */
#pragma once

#include "kernels/base/image.h"
#include "kernels/base/post_params.h"

/* Learns from the plane and denoises it. Free the result. */
double *ksvd_reference(const lk_ksvd_params *params, lk_shape shape, const float *noisy);
