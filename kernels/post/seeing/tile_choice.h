/* The general form of lk_seeing_choose_tiles. Any thread may call it. */
#pragma once

#include "kernels/post/seeing/seeing_meter.h"

/* A tile with a shorter side, in pixels or bins of them, has too few frequencies. */
enum { LK_MIN_SEEING_TILE_SIDE = 18 };

typedef struct lk_tile_search {
    lk_view frame;
    /* If it has pixels, detail counts only as far as it differs here, which dust does not. */
    lk_view other;
    lk_view gain; /* If it has pixels, they are floats, and NaN where the frames are masked. */
    lk_rect area;
    int binning; /* A tile is this many times as large as LK_SEEING_TILE_SIDE. */
    int wanted;  /* from 1 to LK_MAX_SEEING_TILES */
} lk_tile_search;

/* Returns how many tiles it has written, best first. They all have the same shape. */
int lk_seeing_search_tiles(const lk_tile_search *search, lk_rect *tiles);
