/*
 * Reconstructs the tiles of one colour, batch by batch, and joins them into a mosaic. The mosaic is
 * the Laplacian of the scene, seen through the root of the speckle transfer function. Only one
 * thread at a time may use an lk_tiles. Its work is only queued on the back end.
 */
#pragma once

#include "kernels/base/backend.h"
#include "kernels/post/reconstruct/correlation.h"
#include "kernels/post/reconstruct/equalise_kernels.h"

/*
 * More frames than this are divided into subsets, so that memory does not grow with their number.
 * Subset s of n has every nth frame from s on, so each spans the whole burst.
 */
enum { LK_MAX_SUBSET_FRAMES = 128 };

typedef struct lk_tiles lk_tiles;

/* The frames of one colour, and the planes that their tiles use, all in the back end's memory. */
typedef struct lk_tiles_job {
    lk_frame_reader reader; /* It lists at least two frames, subset after subset. */
    lk_mean_image mean;
    lk_padded_plane mosaic; /* zeroed at first, as far as the tiles reach */
} lk_tiles_job;

/* Serves colours up to `shape`. It takes FFTW's planner lock, and fails with NULL. */
lk_tiles *lk_tiles_new(lk_backend *backend, lk_shape shape, lk_error *error);
/* `self` may be NULL. */
void lk_tiles_free(lk_tiles *self);

/* The number of subsets of `frames` frames, and the position of a subset's first in their list. */
int lk_subset_count(int frames);
int lk_subset_start(int frames, int subset);

/* Starts a job, and returns its number of batches. */
int lk_tiles_begin(lk_tiles *self, const lk_tiles_job *job);

/* Queues batch number `index`. The batches must follow each other in order. */
bool lk_tiles_run_batch(lk_tiles *self, int index, lk_error *error);

/* Waits for the last batch, and sums the tiles' rings. Tiles with more detail count more. */
bool lk_tiles_sum_rings(lk_tiles *self, lk_tile_rings *sums, lk_error *error);

/*
 * Copies `area` of each frame of a subset to `cutouts` in host memory, and waits for that. The area
 * is at most a tile with a border of one pixel.
 */
bool lk_tiles_copy_cutouts(lk_tiles *self, lk_rect area, int subset, float *cutouts,
                           lk_error *error);

/* Which frames `lk_tiles_correlate` compares, with what, and where. */
typedef struct lk_correlation_request {
    const lk_rect *places; /* The tiles are centred on these. */
    int place_count;
    int subset;
    int reference; /* a frame of the subset, or -1 for the mean of the others */
    /*
     * If set, frequencies count as far as the reference has signal in them. That places a frame in
     * faint light or poor seeing, but on the centre of its blur instead of its brightest speckle.
     */
    bool is_matched;
} lk_correlation_request;

/*
 * Copies each frame's correlation, summed over the tiles, to `correlations` in host memory, and
 * waits for that. Call it before the batches.
 */
bool lk_tiles_correlate(lk_tiles *self, lk_correlation_request request,
                        lk_correlation *correlations, lk_error *error);
