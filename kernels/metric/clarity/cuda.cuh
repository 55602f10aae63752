/* The types that clarity's CUDA files share. Only the thread that owns the queue uses them. */
#pragma once

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/kernel_api.cuh"
#include "kernels/metric/clarity/registration.h"
#include "kernels/metric/clarity/tile.h"

/* The block size of kernels that have a block for each tile, and a warp for each ring. */
constexpr int LK_CLARITY_RING_THREADS = LK_CLARITY_RINGS * LK_WARP_THREADS;

/* A plan's device memory. The arrays are indexed by tile, and then by bin or ring. */
struct lk_clarity_buffers {
    lk_clarity_layout *layout;

    /* These describe the burst that is being scored. */
    int *frame_of;
    float *tile_weights, *coherences;
    bool *varies; /* One flag for all tiles. */
    lk_clarity_powers *powers;
    lk_clarity_mean *means;
    lk_clarity_moments *moments;
    lk_complex *patterns, *references;
    float *weights;
    float2 *waves; /* `lk_clarity_cuda_make_waves` fills this. */
};

/* The `state` of a plan. */
struct lk_clarity_cuda {
    lk_clarity_layout layout; /* Its `bins` are in device memory. */
    lk_clarity_buffers device;
    /*
     * A transform is of a fixed number of tiles, even if fewer have come. Every run from the host
     * takes that of `run_frames`, so no result depends on when frames arrive. Longer runs, on the
     * device, take that of a whole batch.
     */
    int run_frames;
    lk_cuda_transform run_transform, batch_transform;

    lk_clarity_records records; /* Those of the burst that is being scored, in pinned memory. */
    int frame_capacity;         /* The number of frames for which `records` has memory. */
};

/*
 * Returns a tile's spectrum in a frame's features, where the spectra follow the records. The extra
 * spectrum numbered `tiles` is the sum of the tiles' cross-spectra from the latest frame pass.
 */
__device__ __forceinline__ lk_complex *lk_clarity_cuda_spectrum(lk_clarity_frame *frame, int tiles,
                                                                int bin_count, int tile)
{
    return reinterpret_cast<lk_complex *>(lk_clarity_records_of(frame) + tiles) + tile * bin_count;
}

/* Calls `visit` for each bin of `ring`, shared among the threads of a warp. */
template <typename F>
__device__ __forceinline__ void lk_clarity_visit_ring(const lk_clarity_layout *layout, int ring,
                                                      F visit)
{
    const int end = layout->ring_start[ring + 1];
    for (int k = layout->ring_start[ring] + threadIdx.x % LK_WARP_THREADS; k < end;
         k += LK_WARP_THREADS)
        visit(k);
}

/* Uploads the cosines and sines that turn a cross-spectrum into a correlation. */
bool lk_clarity_cuda_make_waves(const lk_cuda_queue &queue, lk_clarity_cuda *self, lk_error *error);

/* Returns how much of the queue's scratch memory `lk_clarity_cuda_score` uses. */
size_t lk_clarity_cuda_scoring_bytes(const lk_clarity_layout *layout);

/* Implements `lk_cuda_metric.score`. It waits, and `use` and `scores` are in host memory. */
bool lk_clarity_cuda_score(const lk_cuda_queue &queue, const lk_plan *plan, void *features,
                           int count, const bool *use, lk_scores *scores, lk_error *error);
