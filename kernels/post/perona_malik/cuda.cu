#include "kernels/cuda/backend.cuh"

static void *absent(lk_backend *, const lk_post_recipe *, lk_shape, lk_error *error)
{
    lk_error_set(error, "perona_malik is not written yet");
    return nullptr;
}

const lk_filter_ops lk_cuda_perona_malik = {absent, nullptr, nullptr, nullptr};
