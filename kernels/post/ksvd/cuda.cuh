/*
 * The parts of K-SVD on CUDA: the coder, and the trainer of its dictionary. Each starts as zeros,
 * and is closed even if it failed to open. A warp holds a patch or an atom, two pixels to a lane.
 */
#pragma once

#include "kernels/cuda/backend.cuh"
#include "kernels/cuda/block.cuh"
#include "kernels/post/ksvd/ksvd.h"

/* Every dictionary is filled up to this with atoms of zeros, which are never chosen. */
constexpr int LK_KSVD_WIDTH = LK_KSVD_MOST_ATOMS;
/* Examples are summed in slices of this many, and filled up to whole slices with zeros. */
constexpr int LK_KSVD_SLICE = 512;

struct lk_ksvd_cuda_coder {
    lk_cuda_queue queue;
    lk_ksvd_goal goal;
    int capacity, batch; /* in patches: of the arrays below, and of one matrix product */
    float *start, *atoms, *gram;
    float *patches;      /* to be coded, less their means */
    float *correlations; /* LK_KSVD_WIDTH for each patch */

    /* Makes room for at least `most` patches. */
    bool open(const lk_cuda_queue &on, const lk_ksvd_params &params, int most, lk_error *error);
    void close() const;
    /* Goes back to the cosines. */
    bool forget(lk_error *error) const;
    /* Call it whenever the atoms have changed. */
    bool refresh(lk_error *error) const;
    /*
     * Codes the first `count` patches, and gives the noise in their residuals, which may be
     * `patches`. Training asks for `claims`. It gets the residuals whole, and each patch's weights,
     * which are mostly zeros, in place of its correlations.
     */
    bool run(int count, float *residuals, uint64_t *claims, lk_error *error) const;
};

struct lk_ksvd_cuda_trainer {
    const lk_ksvd_cuda_coder *coder;
    lk_atom_update update;
    int atom_count, slices;
    float *residuals;
    uint64_t *claims[2];   /* the rounds of their contest go from one to the other */
    float *partials, *sum; /* of a matrix product: by slice, and in all */
    float *usage;          /* each atom's squared weights, summed */
    float *old_atoms;
    float *targets; /* what one atom should fit; only for LK_SVD */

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

/* In the whole grid. */
__device__ __forceinline__ int lk_ksvd_warp()
{
    return (blockIdx.x * blockDim.x + threadIdx.x) / LK_WARP_THREADS;
}

/* This lane's two pixels of a patch or an atom. */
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
