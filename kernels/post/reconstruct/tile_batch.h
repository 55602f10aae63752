/*
 * The memory of a batch of tiles, which lie side by side and overlap by half. A bin is one
 * frequency of a tile's spectrum, and a ring is the bins at about one distance from zero frequency.
 *
 * The symbols are those of docs/methods/reconstruction.md. F is a frame's spectrum, and G that of
 * its sharpened point spread function (PSF). M is the plain mean of F, and A its mean weighted by
 * G. V is the variance of A. P is the mean of |F|^2, and N the noise's part of P. L is the
 * Laplacian's response.
 */
#pragma once

#include "kernels/post/reconstruct/frame_kernels.h"

enum {
    LK_TILE = 128, /* pixels a side */
    LK_TILE_STEP = LK_TILE / 2,
    LK_TILE_MARGIN = LK_TILE / 4, /* The first tile starts this far outside the frame. */
    LK_TILE_BIN_COLS = LK_TILE / 2 + 1,
    LK_TILE_BINS = LK_TILE * LK_TILE_BIN_COLS,
    LK_TILE_PITCH = 2 * LK_TILE_BIN_COLS, /* floats from one row of a tile to the next */
    LK_TILE_RINGS = LK_TILE / 2 + 1,      /* one bin wide, up to the Nyquist frequency */

    /* A coarse spectrum is a tile's low frequencies, which are enough to measure a PSF. */
    LK_COARSE_SIDE = LK_TILE / 2,
    LK_COARSE_BIN_COLS = LK_COARSE_SIDE / 2 + 1,
    LK_COARSE_BINS = LK_COARSE_SIDE * LK_COARSE_BIN_COLS,

    LK_SMOOTHING_RADIUS = 4, /* bins */
    LK_NOISE_PARTS = 32,     /* A tile's noise is summed in parts, to keep a GPU busy. */
};

/* The constants of every tile. */
typedef struct lk_tile_tables {
    float window[LK_TILE];
    float smoothing[2 * LK_SMOOTHING_RADIUS + 1];
    /* For each pass, a Gaussian that limits its PSFs' frequencies. */
    float psf_bands[2][LK_COARSE_BINS];
    float noise_shape[LK_TILE_BINS];    /* the power of white noise after the Laplacian, L^2 */
    int ring_of_bin[LK_TILE_BINS];      /* LK_TILE_RINGS for the corners, beyond the last ring */
    int bins_by_ring[LK_TILE_BINS];     /* the bins in order of that */
    int ring_starts[LK_TILE_RINGS + 1]; /* positions in `bins_by_ring` */
} lk_tile_tables;

/* The real planes that each tile has. Those that are smoothed come first. */
typedef enum lk_tile_plane {
    LK_FRAME_POWER, /* P */
    LK_MEAN_POWER,  /* |A|^2 */
    LK_VARIANCE,    /* V, the error variance of A */
    LK_SMOOTHED_PLANES,
    LK_PER_WEIGHT = LK_SMOOTHED_PLANES, /* 1 over the sum of |G| */
    LK_FILTER, /* the factor that whitens a correlation, or that equalises A */
    LK_TILE_PLANES,
} lk_tile_plane;

/* The spectra of a batch, either whole or coarse. */
typedef struct lk_tile_spectra {
    const lk_tile_tables *tables;
    int tiles, frames;
    int side, bins; /* of a plane: LK_TILE and LK_TILE_BINS, or their coarse counterparts */
    /* These have a plane for each frame of each tile, and are transformed in place. */
    lk_complex *of_frames; /* F */
    lk_complex *psfs;      /* G */
    /* These have a plane for each tile. */
    lk_complex *mean;         /* A */
    float *planes, *smoothed; /* by lk_tile_plane first */
} lk_tile_spectra;

/* A small move of a tile, in radians for each bin of its spectrum. */
typedef struct lk_phase_slope {
    float down, across;
} lk_phase_slope;

/* Returns where a span starts in a series of planes, which `span.row` counts. */
LK_INLINE size_t lk_bin_index(const lk_tile_spectra *spectra, lk_span span)
{
    return (size_t)span.row * spectra->bins + span.col;
}

/* In the next three functions `span.row` is a tile. */
LK_INLINE float *lk_plane_at(const lk_tile_spectra *spectra, lk_tile_plane plane, lk_span span)
{
    return spectra->planes + (size_t)plane * spectra->tiles * spectra->bins +
           lk_bin_index(spectra, span);
}

LK_INLINE float *lk_smoothed_at(const lk_tile_spectra *spectra, lk_tile_plane plane, lk_span span)
{
    return spectra->smoothed + (lk_plane_at(spectra, plane, span) - spectra->planes);
}

LK_INLINE size_t lk_frame_bin_index(const lk_tile_spectra *spectra, int frame, lk_span span)
{
    return ((size_t)span.row * spectra->frames + frame) * spectra->bins + span.col;
}

/* The number of tiles along a side of `pixels`. */
LK_INLINE int lk_tiles_along(int pixels)
{
    return LK_CEIL_DIV(pixels, LK_TILE_STEP);
}
