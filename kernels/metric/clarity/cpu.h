/*
 * What the parts of clarity on the CPU share. Two things are arranged for its vector units. FFTW
 * hardly vectorises transforms of real numbers, so complex ones do their work. And a spectrum is
 * kept column by column, with its real parts apart, so that scoring never gathers or scatters.
 */
#pragma once

#include <complex.h>
#include <fftw3.h>

#include "kernels/cpu/thread_pool.h"
#include "kernels/metric/clarity/registration.h"
#include "kernels/metric/clarity/tile.h"

enum {
    LK_CLARITY_PIXELS = LK_CLARITY_SIDE * LK_CLARITY_SIDE,
    LK_CLARITY_PAIRS = LK_CLARITY_PIXELS / 2, /* of pixels */
    LK_CLARITY_SLOTS = 3632,                  /* at least as many as the largest tile has */
    LK_CLARITY_MESH = LK_CLARITY_SIDE / 4 * 3,
    LK_CLARITY_SWEEP_MEMBERS = 3, /* that are added to the moments at a time */
    LK_CLARITY_NO_RING = LK_CLARITY_RINGS,
};

/* The slots of one fx, for each fy from -reach to reach. That of 0 is in no ring. */
typedef struct lk_clarity_column {
    int first, reach;
} lk_clarity_column;

/* Complex numbers by slot. */
typedef struct lk_clarity_slots {
    float re[LK_CLARITY_SLOTS], im[LK_CLARITY_SLOTS];
} lk_clarity_slots;

/* What the latest pass made of one tile of the burst. */
typedef struct lk_clarity_cpu_tile {
    lk_clarity_slots mean, pattern, reference;
    float variance[LK_CLARITY_SLOTS], unrest[LK_CLARITY_SLOTS], weight[LK_CLARITY_SLOTS];
    lk_clarity_powers powers[LK_CLARITY_NO_RING + 1];
    bool varies;
    float coherence;
} lk_clarity_cpu_tile;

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
    uint8_t ring[LK_CLARITY_SLOTS];
    float sign[LK_CLARITY_SLOTS], blur_share[LK_CLARITY_SLOTS];
    uint16_t place[LK_CLARITY_SLOTS], opposite[LK_CLARITY_SLOTS]; /* in `plane` */
    lk_clarity_slots pixel_turn; /* that moves by one pixel across */

    /* Of the burst that is being scored. */
    lk_clarity_records records;
    int pass;
    lk_clarity_cpu_tile tiles[];
} lk_clarity_cpu;

/* The same as lk_clarity_slots, wherever they lie and however few they are. */
typedef struct lk_clarity_spectrum {
    float *re, *im;
} lk_clarity_spectrum;

LK_INLINE lk_clarity_spectrum lk_clarity_view(lk_clarity_slots *slots)
{
    return (lk_clarity_spectrum){slots->re, slots->im};
}

LK_INLINE lk_complex lk_clarity_at(lk_clarity_spectrum spectrum, int slot)
{
    return (lk_complex){spectrum.re[slot], spectrum.im[slot]};
}

LK_INLINE void lk_clarity_put(lk_clarity_spectrum spectrum, int slot, lk_complex value)
{
    spectrum.re[slot] = value.re;
    spectrum.im[slot] = value.im;
}

/*
 * After a frame's records comes a spectrum for each tile, and then one more, numbered `tiles`: the
 * sum of the tiles' cross-spectra from the latest frame pass.
 */
LK_INLINE lk_clarity_spectrum lk_clarity_cpu_spectrum(const lk_clarity_cpu *self,
                                                      lk_clarity_frame *frame, int tile)
{
    char *re = (char *)frame + self->spectra_at + 2 * self->part_bytes * tile;
    return (lk_clarity_spectrum){(float *)re, (float *)(re + self->part_bytes)};
}

/* A worker's scratch memory is one of these two. */
typedef struct lk_clarity_measuring {
    _Alignas(64) float image[LK_CLARITY_PIXELS];
    lk_complex plane[LK_CLARITY_PAIRS];
    float contrast[LK_CLARITY_PIXELS];
    lk_complex own[LK_CLARITY_SLOTS], opposite[LK_CLARITY_SLOTS];
    double seen[LK_CLARITY_PIXELS]; /* a tile that reaches beyond the area */
    lk_clarity_filling fillings[LK_CLARITY_PIXELS];
} lk_clarity_measuring;

typedef struct lk_clarity_scoring {
    /* A correlation, as it is made. The first two lie on their sides. */
    _Alignas(64) lk_complex columns[LK_CLARITY_MESH * LK_CLARITY_MESH / 2];
    lk_complex halfway[LK_CLARITY_MESH * LK_CLARITY_MESH], rows[LK_CLARITY_MESH * LK_CLARITY_MESH];
    float correlation[LK_CLARITY_MESH * LK_CLARITY_MESH];

    lk_clarity_slots turn, cross, neighbours, scene;
    lk_clarity_slots sweep_turns[LK_CLARITY_SWEEP_MEMBERS + 1];
    /* The members of lk_clarity_moments. */
    lk_clarity_slots deviations, turns, weighted_deviations, weighted_turns, covariance;
    float spread[LK_CLARITY_SLOTS];
    float common[LK_CLARITY_SLOTS], power[LK_CLARITY_SLOTS];
} lk_clarity_scoring;

/* One tile of one member, as scoring reads it. */
typedef struct lk_clarity_cpu_member {
    lk_clarity_record *record;
    lk_clarity_spectrum measured;
    float gain, amplitude;
    lk_clarity_move offset; /* the frame's and the tile's */
} lk_clarity_cpu_member;

LK_INLINE lk_clarity_cpu_member lk_clarity_cpu_member_of(const lk_clarity_cpu *self, int member,
                                                         int tile)
{
    lk_clarity_frame *frame = lk_clarity_frame_of(&self->records, member);
    lk_clarity_record *record = lk_clarity_records_of(frame) + tile;
    return (lk_clarity_cpu_member){record, lk_clarity_cpu_spectrum(self, frame, tile), record->gain,
                                   frame->amplitude,
                                   lk_clarity_move_plus(frame->offset, 1, record->offset)};
}

/* Fills `turn` with the phase ramp that undoes `offset`. */
static inline void lk_clarity_cpu_make_turn(const lk_clarity_cpu *self, lk_clarity_move offset,
                                            lk_clarity_slots *turn)
{
    const int side = self->layout.side;
    const double complex step_down = cexp(2 * M_PI * I * offset.dy / side);
    const double complex step_across = cexp(2 * M_PI * I * offset.dx / side);
    float re[LK_CLARITY_SIDE], im[LK_CLARITY_SIDE];
    const lk_clarity_spectrum down = {re + side / 2, im + side / 2}; /* by fy */
    double complex ramp = 1;
    for (int fy = 0; fy <= self->columns[1].reach; fy++, ramp *= step_down) {
        lk_clarity_put(down, -fy, (lk_complex){(float)creal(ramp), (float)-cimag(ramp)});
        lk_clarity_put(down, fy, (lk_complex){(float)creal(ramp), (float)cimag(ramp)});
    }
    ramp = step_across;
    for (int fx = 1; fx <= self->last_fx; fx++, ramp *= step_across) {
        const lk_complex across = {(float)creal(ramp), (float)cimag(ramp)};
        const lk_clarity_column column = self->columns[fx];
        for (int fy = -column.reach, k = column.first; fy <= column.reach; fy++, k++)
            lk_clarity_put(lk_clarity_view(turn), k,
                           lk_complex_times(lk_clarity_at(down, fy), across));
    }
}

bool lk_clarity_cpu_plan(lk_plan *plan, lk_error *error);
void lk_clarity_cpu_unplan(void *state);

/* Work on one tile of the burst: its mean and variance, once; and its model, in each pass. */
extern lk_part *const lk_clarity_cpu_take_means[LK_SIMD_LEVELS];
extern lk_part *const lk_clarity_cpu_make_model[LK_SIMD_LEVELS];

void lk_clarity_cpu_score(lk_backend *backend, const lk_plan *plan, void *features, int count,
                          const bool *use, lk_scores *scores);
