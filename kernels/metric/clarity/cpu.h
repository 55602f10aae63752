/*
 * What the parts of clarity on the CPU share. Two things are arranged for its vector units. FFTW
 * hardly vectorises transforms of real numbers, so complex ones do their work. And a spectrum is
 * kept column by column, with its real parts apart, so that scoring never gathers or scatters.
 */
#pragma once

#include <fftw3.h>

#include "kernels/cpu/backend.h"
#include "kernels/metric/clarity/combine.h"

enum {
    LK_CLARITY_PIXELS = LK_CLARITY_SIDE * LK_CLARITY_SIDE,
    LK_CLARITY_PAIRS = LK_CLARITY_PIXELS / 2, /* of pixels; a tile has fewer slots */
    LK_CLARITY_MESH = LK_CLARITY_SIDE / 4 * 3,
    LK_CLARITY_NO_RING = LK_CLARITY_RINGS,
};

/* The slots of one fx, for each fy from -reach to reach. That of 0 is in no ring. */
typedef struct lk_clarity_column {
    int first, reach;
} lk_clarity_column;

typedef struct lk_clarity_cpu {
    lk_clarity_layout layout;
    fftwf_plan forward;                /* from `image`, taken in pairs, to `plane` */
    fftwf_plan back_down, back_across; /* from `columns` to `halfway`, and on to `rows` */
    int band; /* how many rows of a correlation, at its top and its bottom, bear on the peak */

    /* The columns from fx = 1 fill the scored slots. The floor's bins follow them. */
    lk_clarity_column columns[LK_CLARITY_SIDE / 2];
    int last_fx, scored_slots, slots;
    size_t part_bytes; /* of a spectrum's real parts */
    size_t spectra_at; /* in a frame's features */

    /* By slot. */
    uint8_t ring[LK_CLARITY_PAIRS];
    float sign[LK_CLARITY_PAIRS];
    uint16_t place[LK_CLARITY_PAIRS], opposite[LK_CLARITY_PAIRS]; /* in `plane` */
    float turn_re[LK_CLARITY_PAIRS], turn_im[LK_CLARITY_PAIRS]; /* that moves by one pixel across */

    lk_clarity_records records; /* of the burst that is being scored */
} lk_clarity_cpu;

typedef struct lk_clarity_spectrum {
    float *re, *im;
} lk_clarity_spectrum;

/* A frame's features are a record for each tile, and then a spectrum for each. */
LK_INLINE lk_clarity_spectrum lk_clarity_cpu_spectrum(const lk_clarity_cpu *self, void *frame,
                                                      int tile)
{
    char *re = (char *)frame + self->spectra_at + 2 * self->part_bytes * tile;
    return (lk_clarity_spectrum){(float *)re, (float *)(re + self->part_bytes)};
}

/* A worker's scratch memory is one of these two. */
typedef struct lk_clarity_measuring {
    _Alignas(64) float image[LK_CLARITY_PIXELS];
    lk_complex plane[LK_CLARITY_PAIRS];
    float bordered[(LK_CLARITY_SIDE + 2) * (LK_CLARITY_SIDE + 2)];
    lk_complex own[LK_CLARITY_PAIRS], opposite[LK_CLARITY_PAIRS]; /* by slot */
} lk_clarity_measuring;

typedef struct lk_clarity_scoring {
    /* A correlation, as it is made. The first two lie on their sides. */
    _Alignas(64) lk_complex columns[LK_CLARITY_MESH * LK_CLARITY_MESH / 2];
    lk_complex halfway[LK_CLARITY_MESH * LK_CLARITY_MESH], rows[LK_CLARITY_MESH * LK_CLARITY_MESH];
    float correlation[LK_CLARITY_MESH * LK_CLARITY_MESH];
    /* By slot. */
    float sum_re[LK_CLARITY_PAIRS], sum_im[LK_CLARITY_PAIRS];
    float weight[LK_CLARITY_PAIRS], common[LK_CLARITY_PAIRS], power[LK_CLARITY_PAIRS];
} lk_clarity_scoring;

bool lk_clarity_cpu_plan(lk_plan *plan, lk_error *error);
void lk_clarity_cpu_unplan(void *state);

void lk_clarity_cpu_score(lk_backend *backend, const lk_plan *plan, void *features, int count,
                          const bool *use, lk_scores *scores);
