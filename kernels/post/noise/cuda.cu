#include "kernels/cuda/backend.cuh"

static void *absent(lk_backend *, const lk_post_recipe *, lk_shape, lk_error *error)
{
    lk_error_set(error, "noise is not written yet");
    return nullptr;
}

const lk_whitener_ops lk_cuda_whitener = {absent, nullptr, nullptr, nullptr, nullptr};
