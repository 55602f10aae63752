/* What the parts of clarity in CUDA share. */
#pragma once

#include "kernels/cuda/backend.cuh"
#include "kernels/cuda/block.cuh"
#include "kernels/metric/clarity/registration.h"
#include "kernels/metric/clarity/tile.h"

/* Tiles whose neighbours are summed at a time: enough to fill a GPU, and no more than it caches. */
constexpr int LK_CLARITY_BATCH_TILES = 20 * LK_CLARITY_TILES;

/* In kernels with a block for each tile, and a warp for each ring. */
constexpr int LK_CLARITY_RING_THREADS = LK_CLARITY_RINGS * LK_WARP_THREADS;

/* Device memory. The arrays are by tile, and then by pixel, bin or ring. */
struct lk_clarity_buffers {
    lk_clarity_layout *layout;

    /* Of the frame that is being measured. */
    float *contrasts, *images;
    float *zeros; /* the contrast of a pixel that reads 0 */
    lk_clarity_filling *fillings;
    lk_complex *planes;

    /* Of the burst that is being scored. */
    int *frame_of;
    float *tile_weights, *coherences;
    bool *varies; /* one, for all tiles */
    lk_clarity_powers *powers;
    lk_clarity_mean *means;
    lk_clarity_moments *moments;
    lk_complex *patterns, *references;
    float *weights;
    lk_complex *sums; /* over a member's neighbours; first of all by its place in a batch */
    float2 *waves;    /* see lk_clarity_cuda_make_waves */
};

struct lk_clarity_cuda {
    lk_clarity_layout layout; /* its bins are on the device */
    lk_clarity_buffers device;
    lk_cuda_transform transform;

    lk_clarity_records records; /* of the burst that is being scored, in pinned memory */
    int frames_with_room;       /* for their records */
};

/*
 * After a frame's records comes a spectrum for each tile, and then one more, numbered `tiles`: the
 * sum of the tiles' cross-spectra from the latest frame pass.
 */
__device__ __forceinline__ lk_complex *lk_clarity_cuda_spectrum(lk_clarity_frame *frame, int tiles,
                                                                int bin_count, int tile)
{
    return reinterpret_cast<lk_complex *>(lk_clarity_records_of(frame) + tiles) + tile * bin_count;
}

/* Has the threads of a warp call `visit` for the bins of a ring. */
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

bool lk_clarity_cuda_score(const lk_cuda_queue &queue, const lk_plan *plan, void *features,
                           int count, const bool *use, lk_scores *scores, lk_error *error);
