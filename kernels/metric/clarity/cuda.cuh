/* What the two halves of clarity in CUDA share. */
#pragma once

#include "kernels/cuda/backend.cuh"
#include "kernels/metric/clarity/burst.h"
#include "kernels/metric/clarity/combine.h"

/* Frames that are correlated at a time: enough to fill a GPU, and few enough to stay in its cache.
 */
constexpr int LK_CLARITY_BATCH = 10;

/* Device memory. The arrays are by tile, and then by pixel, bin or ring. */
struct lk_clarity_buffers {
    lk_clarity_layout *layout;
    float *bordered;
    float *images;      /* LK_CLARITY_BATCH frames' worth */
    lk_complex *planes; /* likewise */
    lk_complex *sums;
    float *powers, *commons;
    lk_clarity_ring *rings;
    int *frame_of;
};

struct lk_clarity_cuda {
    lk_clarity_layout layout; /* its bins are on the device */
    lk_clarity_buffers device;
    cufftHandle transforms[2]; /* a frame's images to planes, and a batch's planes to images */
    int transform_count;

    /* Of the burst that is being scored. */
    bool use[LK_MAX_FRAMES];
    lk_clarity_records records;
    int frames_with_room; /* for their records */
    lk_scores scores;
};

bool lk_clarity_cuda_score(const lk_cuda_queue &queue, const lk_plan *plan, void *features,
                           int count, const bool *use, lk_scores *scores, lk_error *error);
