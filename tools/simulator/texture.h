/* Random patterns that can be asked for their value anywhere, and that repeat without a seam. */
#pragma once

#include "tools/simulator/plane.h"

/* A pattern has `rows` by `cols` features in each period. Places are given in periods. */
typedef struct lk_texture {
    uint64_t key;
    int rows, cols;
} lk_texture;

/* Another pattern, with that many times the features along each axis. */
lk_texture lk_texture_finer(lk_texture self, double times);

/* Smooth hills and hollows, of mean 0 and about 0.4 rms. */
double lk_texture_hills(lk_texture self, lk_offset at);

typedef struct lk_granules {
    lk_texture cells, bend_down, bend_across, broad, fine, magnetic;
} lk_granules;

/* With a granule for each of the pattern's features. */
lk_granules lk_granules_of(lk_texture cells);

/* Bright cells between dark lanes, with bright points in those: about mean 0 and 1 rms. */
double lk_granules_at(const lk_granules *self, lk_offset at);
