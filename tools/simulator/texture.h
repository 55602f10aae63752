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

/* Bright cells between dark lanes, with bright points in those: mean 0, and about 1 rms. */
double lk_texture_granules(lk_texture self, lk_offset at);
