/* K-SVD as it is defined, in doubles and with no regard for speed. */
#pragma once

#include "kernels/image.h"
#include "kernels/post/recipe.h"

/* Learns from the plane and denoises it. Free the result. */
double *ksvd_reference(const lk_ksvd_recipe *recipe, lk_shape shape, const float *noisy);
