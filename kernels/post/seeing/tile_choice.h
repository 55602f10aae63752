/* Chooses where in the frames the seeing is measured. Any thread may call these functions. */
#pragma once

#include "kernels/base/image_motion.h"
#include "kernels/post/seeing/seeing_fit.h"

/* A tile with a shorter side, in pixels or bins of them, has too few frequencies. */
enum { LK_MIN_SEEING_TILE_SIDE = 18 };

typedef struct lk_tile_search {
    lk_view frame;
    /* Another frame, or no pixels. Detail that is the same in both, such as dust, is ignored. */
    lk_view other;
    lk_view gain; /* If it has pixels, they are floats, and NaN where the frames are masked. */
    lk_rect area;
    float stray_level; /* as in lk_frame_set */
    int binning;       /* A tile is this many times as large as LK_SEEING_TILE_SIDE. */
    int wanted;        /* from 1 to LK_MAX_SEEING_TILES */
} lk_tile_search;

/* Returns how many tiles it has written, best first. They all have the same shape. */
int lk_seeing_search_tiles(const lk_tile_search *search, lk_rect *tiles);

/*
 * The same for frames with this `motion`, from their aligned `mean`. It takes tiles with much
 * detail that nearly all the frames show. They are fewer for many frames, and none if too little is
 * shown.
 */
int lk_seeing_choose_tiles(lk_view mean, lk_image_motion motion,
                           lk_rect tiles[LK_MAX_SEEING_TILES]);
