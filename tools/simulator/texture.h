/*
 * Procedural random textures, which can be evaluated at any position and repeat without a seam. Any
 * thread may call these functions.
 */
#pragma once

#include "tools/simulator/plane.h"

/* A texture has `rows` by `cols` features in each period. Positions in it are given in periods. */
typedef struct lk_texture {
    uint64_t key;
    int rows, cols;
} lk_texture;

/* Returns an independent texture with `factor` times as many features along each axis. */
lk_texture lk_texture_finer(lk_texture self, double factor);

/* Returns smooth gradient noise, of mean 0 and about 0.4 rms. */
double lk_texture_noise(lk_texture self, lk_offset at);

/* The textures that together make solar granulation. */
typedef struct lk_granules {
    lk_texture cells, bend_down, bend_across, broad, fine, magnetic;
} lk_granules;

/* Returns granulation that has one granule for each feature of `cells`. */
lk_granules lk_granules_of(lk_texture cells);

/*
 * Returns the brightness at `at`, of about mean 0 and 1 rms: bright granules between dark lanes,
 * with magnetic bright points in the lanes.
 */
double lk_granules_at(const lk_granules *self, lk_offset at);
