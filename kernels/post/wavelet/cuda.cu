#include "kernels/cuda/backend.cuh"

static void *absent(lk_backend *, const lk_post_recipe *, lk_shape, lk_error *error)
{
    lk_error_set(error, "wavelet is not written yet");
    return nullptr;
}

const lk_filter_ops lk_cuda_wavelet = {absent, nullptr, nullptr, nullptr};
