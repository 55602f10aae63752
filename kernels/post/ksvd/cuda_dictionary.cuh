/*
 * The sparse coder and the dictionary trainer of K-SVD on CUDA. Each struct starts zeroed, and must
 * be closed even if `open` failed. Only the back end's thread may use them. Their pointers are to
 * device memory, and their methods queue work and set `error` if they fail. In the kernels, a warp
 * holds one patch or atom, two pixels to a lane.
 */
#pragma once

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/kernel_api.cuh"
#include "kernels/post/ksvd/ksvd.h"

/* Every dictionary is padded to this many atoms with zeros, which are never chosen. */
constexpr int LK_KSVD_WIDTH = LK_KSVD_MAX_ATOMS;
/* Examples are summed in slices of this many, and padded to whole slices with zeros. */
constexpr int LK_KSVD_SLICE = 512;

struct lk_ksvd_cuda_coder {
    lk_cuda_queue queue;
    lk_ksvd_stop_rule stop;
    /* The arrays hold `capacity` patches, and a matrix product takes `batch`. */
    int capacity, batch;
    float *cosine_atoms, *atoms, *gram;
    float *patches;      /* These are the patches to code, less their means. */
    float *correlations; /* Each patch has LK_KSVD_WIDTH of these. */

    /* Allocates memory for at least `min_capacity` patches. */
    bool open(const lk_cuda_queue &on, const lk_ksvd_params &params, int min_capacity,
              lk_error *error);
    void close() const;
    /* Sets `atoms` back to `cosine_atoms`. */
    bool reset_dictionary(lk_error *error) const;
    /* Recomputes `gram`. Call it whenever the atoms have changed. */
    bool update_gram(lk_error *error) const;
    /*
     * Codes the first `count` patches. If `keys` is null, it writes the part of each residual that
     * is noise to `residuals`, which may be `patches`. Otherwise, for training, it writes the whole
     * residuals and their lk_ksvd_sort_key, and replaces each patch's `correlations` by its
     * weights, which are mostly zeros.
     */
    bool run(int count, float *residuals, uint64_t *keys, lk_error *error) const;
};

struct lk_ksvd_cuda_trainer {
    const lk_ksvd_cuda_coder *coder;
    lk_atom_update update;
    int atom_count, slices;
    float *residuals;
    uint64_t *keys[2];     /* The passes that select the largest keys alternate between these. */
    float *partials, *sum; /* These hold a matrix product by slice, and in total. */
    float *usage;          /* This sums each atom's squared weights. */
    float *old_atoms;
    float *targets; /* These are what one atom should fit. Only LK_SVD has them. */

    bool open(const lk_ksvd_cuda_coder *of, const lk_ksvd_params &params, int examples,
              lk_error *error);
    void close() const;
    /* Codes the examples that are in the coder's patches, and fits its atoms to them. */
    bool round(lk_error *error) const;
};

__device__ __forceinline__ int lk_ksvd_lane()
{
    return threadIdx.x % LK_WARP_THREADS;
}

/* Returns the index of this warp in the whole grid. */
__device__ __forceinline__ int lk_ksvd_warp()
{
    return (blockIdx.x * blockDim.x + threadIdx.x) / LK_WARP_THREADS;
}

/* Loads this lane's two pixels of a patch or an atom. */
__device__ __forceinline__ float2 lk_ksvd_load(const float *patches, int index)
{
    return reinterpret_cast<const float2 *>(patches + index * LK_KSVD_PIXELS)[lk_ksvd_lane()];
}

__device__ __forceinline__ void lk_ksvd_store(float *patches, int index, float2 pixels)
{
    reinterpret_cast<float2 *>(patches + index * LK_KSVD_PIXELS)[lk_ksvd_lane()] = pixels;
}

__device__ __forceinline__ float2 lk_ksvd_add(float2 sum, float weight, float2 pixels)
{
    return {sum.x + weight * pixels.x, sum.y + weight * pixels.y};
}

__device__ __forceinline__ float lk_ksvd_dot(float2 a, float2 b)
{
    return lk_warp_sum(a.x * b.x + a.y * b.y);
}
