/* What goes into a measurement of the seeing, and what comes out, as plain values. */
#pragma once

#include <stdbool.h>

enum {
    LK_MAX_SEEING_TILES = 9,
    LK_SEEING_TILE_SIDE = 130,  /* at most: 128 pixels, and a border for their Laplacian */
    LK_MIN_SEEING_FRAMES = 20,  /* Fewer are too small a sample of the atmosphere. */
    LK_MAX_SEEING_FRAMES = 128, /* of a tile that is added to a meter */
    LK_MAX_SEEING_RUNS = 4,
};

/* What a telescope's blur depends on. */
typedef struct lk_optics {
    double cutoff;      /* aperture x pixel angle / wavelength, in cycles per pixel; 0 if unknown */
    double obstruction; /* the diameter of the central obstruction over that of the aperture */
} lk_optics;

typedef struct lk_seeing_fit {
    /* False if the frames are blank, too few or too faint. The rest is then only a safe guess. */
    bool is_reliable;
    double d_over_r0;        /* for the `cutoff` below */
    double cutoff;           /* that of the optics, or else a guess; in cycles per pixel */
    bool needs_larger_tiles; /* The blur is too wide for the tiles. Binned pixels may serve. */
    double contrast_scatter; /* the rms share by which the frames surely differ in contrast */
} lk_seeing_fit;
