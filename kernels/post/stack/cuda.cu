#include "kernels/cuda/backend.cuh"

static void *absent(lk_backend *, const lk_post_recipe *, lk_shape, lk_error *error)
{
    lk_error_set(error, "stack is not written yet");
    return nullptr;
}

const lk_stacker_ops lk_cuda_stacker = {absent, nullptr, nullptr, nullptr, nullptr};
