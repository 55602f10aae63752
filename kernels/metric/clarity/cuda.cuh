/* What the parts of clarity in CUDA share. */
#pragma once

#include "kernels/cuda/backend.cuh"
#include "kernels/metric/clarity/burst.h"
#include "kernels/metric/clarity/combine.h"

/* Tiles whose neighbours are summed at a time: enough to fill a GPU, and no more than it caches. */
constexpr int LK_CLARITY_BATCH_TILES = 20 * LK_CLARITY_TILES;

/* A frame's features are a record for each tile, and then a spectrum for each. */
inline size_t lk_clarity_frame_bytes(const lk_clarity_layout &layout)
{
    return layout.tiles * (sizeof(lk_clarity_record) + layout.bin_count * sizeof(lk_complex));
}

/* Device memory. The arrays are by tile, and then by pixel, bin or ring. */
struct lk_clarity_buffers {
    lk_clarity_layout *layout;
    float *bordered, *images;
    lk_complex *planes;
    lk_complex *patterns;
    lk_complex *sums; /* over a member's neighbours; first of all by its place in a batch */
    float *powers, *commons;
    lk_clarity_ring *rings;
    float2 *waves; /* see lk_clarity_cuda_make_waves */
    int *frame_of;
};

struct lk_clarity_cuda {
    lk_clarity_layout layout; /* its bins are on the device */
    lk_clarity_buffers device;
    lk_cuda_transform transform;

    /* Of the burst that is being scored. */
    bool use[LK_MAX_FRAMES];
    lk_clarity_records records;
    int frames_with_room; /* for their records */
    lk_scores scores;
};

/* Uploads the cosines and sines that turn a cross-spectrum into a correlation. */
bool lk_clarity_cuda_make_waves(const lk_cuda_queue &queue, lk_clarity_cuda *self, lk_error *error);

bool lk_clarity_cuda_score(const lk_cuda_queue &queue, const lk_plan *plan, void *features,
                           int count, const bool *use, lk_scores *scores, lk_error *error);
