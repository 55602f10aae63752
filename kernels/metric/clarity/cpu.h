/*
 * The types that clarity's CPU files share. layout.h defines tiles, bins and rings, and records.h
 * defines members. While frames are measured, the pool's threads only read an `lk_clarity_cpu`.
 * While a burst is scored, each thread writes only its own tile or member.
 *
 * Two things are arranged for the vector units. FFTW hardly vectorises transforms of real numbers,
 * so complex transforms are used instead. And a spectrum is stored column by column, with its real
 * and imaginary parts in separate arrays, so that scoring never gathers or scatters. An element of
 * those arrays is a slot.
 */
#pragma once

#include <complex.h>
#include <fftw3.h>

#include "kernels/cpu/backend.h"
#include "kernels/metric/clarity/registration.h"
#include "kernels/metric/clarity/tile.h"

enum {
    LK_CLARITY_PIXELS = LK_CLARITY_SIDE * LK_CLARITY_SIDE,
    /* Two pixels are transformed as one complex number. */
    LK_CLARITY_PAIRS = LK_CLARITY_PIXELS / 2,
    LK_CLARITY_SLOTS = 3632, /* This is enough slots for the largest tile. */
    LK_CLARITY_MESH = LK_CLARITY_SIDE / 4 * 3,
    LK_CLARITY_SWEEP_MEMBERS = 3, /* This many members are added to the moments at a time. */
    LK_CLARITY_NO_RING = LK_CLARITY_RINGS, /* The ring of a slot that holds no bin. */
};

/*
 * The slots of one fx. They start at slot `first`, with one for each fy from -`reach` to `reach`.
 * The middle slot is in no ring.
 */
typedef struct lk_clarity_column {
    int first, reach;
} lk_clarity_column;

/* A complex number for each slot. */
typedef struct lk_clarity_slots {
    float re[LK_CLARITY_SLOTS], im[LK_CLARITY_SLOTS];
} lk_clarity_slots;

/* What the latest pass has fitted for one tile of the burst. */
typedef struct lk_clarity_cpu_tile {
    lk_clarity_slots mean, pattern, reference;
    float variance[LK_CLARITY_SLOTS], change_power[LK_CLARITY_SLOTS], weight[LK_CLARITY_SLOTS];
    lk_clarity_powers powers[LK_CLARITY_NO_RING + 1];
    bool varies;
    float coherence;
} lk_clarity_cpu_tile;

/* The `state` of a plan. */
typedef struct lk_clarity_cpu {
    lk_clarity_layout layout;
    fftwf_plan forward; /* Transforms `image`, taken in pairs of pixels, to `plane`. */
    /* These transform `columns` to `halfway`, and that to `rows`. */
    fftwf_plan back_down, back_across;
    /* The peak search needs this many rows at the top of a correlation, and at the bottom. */
    int band;

    /* The columns from fx = 1 on fill the scored slots. The floor ring's bins follow them. */
    lk_clarity_column columns[LK_CLARITY_SIDE / 2];
    int last_fx, scored_slots, slots;
    size_t part_bytes; /* The size of a spectrum's real parts, or of its imaginary parts. */
    size_t spectra_at; /* The byte offset of the first spectrum in a frame's features. */

    /* These have an element for each slot. */
    uint8_t ring[LK_CLARITY_SLOTS];
    float sign[LK_CLARITY_SLOTS], blur_share[LK_CLARITY_SLOTS];
    /* Where a slot's frequency, and its negative, lie in `plane`. */
    uint16_t place[LK_CLARITY_SLOTS], opposite[LK_CLARITY_SLOTS];
    lk_clarity_slots pixel_ramp; /* The phase ramp that shifts by one pixel across. */

    /* These describe the burst that is being scored. */
    lk_clarity_records records;
    int pass;
    lk_clarity_cpu_tile tiles[];
} lk_clarity_cpu;

/* A borrowed spectrum: an `lk_clarity_slots`, or the shorter arrays in a frame's features. */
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
 * Returns a tile's spectrum in a frame's features, where the spectra follow the records. The extra
 * spectrum numbered `tiles` is the sum of the tiles' cross-spectra from the latest frame pass.
 */
LK_INLINE lk_clarity_spectrum lk_clarity_cpu_spectrum(const lk_clarity_cpu *self,
                                                      lk_clarity_frame *frame, int tile)
{
    char *re = (char *)frame + self->spectra_at + 2 * self->part_bytes * tile;
    return (lk_clarity_spectrum){(float *)re, (float *)(re + self->part_bytes)};
}

/* The scratch memory of a thread while it measures a frame. */
typedef struct lk_clarity_measure_scratch {
    _Alignas(64) float image[LK_CLARITY_PIXELS];
    lk_complex plane[LK_CLARITY_PAIRS];
    float contrast[LK_CLARITY_PIXELS];
    lk_complex own[LK_CLARITY_SLOTS], opposite[LK_CLARITY_SLOTS];
    double padded[LK_CLARITY_PIXELS]; /* A copy of a tile that reaches outside the area. */
    lk_clarity_filling fillings[LK_CLARITY_PIXELS];
} lk_clarity_measure_scratch;

/* The scratch memory of a thread while it scores. */
typedef struct lk_clarity_score_scratch {
    /* The stages of a correlation. `columns` and `halfway` are transposed. */
    _Alignas(64) lk_complex columns[LK_CLARITY_MESH * LK_CLARITY_MESH / 2];
    lk_complex halfway[LK_CLARITY_MESH * LK_CLARITY_MESH], rows[LK_CLARITY_MESH * LK_CLARITY_MESH];
    float correlation[LK_CLARITY_MESH * LK_CLARITY_MESH];

    lk_clarity_slots ramp, cross, neighbours, scene;
    lk_clarity_slots sweep_ramps[LK_CLARITY_SWEEP_MEMBERS + 1];
    /* These hold an `lk_clarity_moments` for each slot. */
    lk_clarity_slots deviations, ramps, weighted_deviations, weighted_ramps, covariance;
    float spread[LK_CLARITY_SLOTS];
    float common[LK_CLARITY_SLOTS], power[LK_CLARITY_SLOTS];
} lk_clarity_score_scratch;

/* One tile of one member, as scoring reads it. */
typedef struct lk_clarity_cpu_member {
    lk_clarity_record *record;
    lk_clarity_spectrum measured;
    float gain, amplitude;
    lk_clarity_shift offset; /* The sum of the frame's offset and the tile's. */
} lk_clarity_cpu_member;

LK_INLINE lk_clarity_cpu_member lk_clarity_cpu_member_of(const lk_clarity_cpu *self, int member,
                                                         int tile)
{
    lk_clarity_frame *frame = lk_clarity_frame_of(&self->records, member);
    lk_clarity_record *record = lk_clarity_records_of(frame) + tile;
    return (lk_clarity_cpu_member){record, lk_clarity_cpu_spectrum(self, frame, tile), record->gain,
                                   frame->amplitude,
                                   lk_clarity_shift_plus(frame->offset, 1, record->offset)};
}

/* Fills `ramp` with the phase ramp that undoes `offset`. */
static inline void lk_clarity_cpu_make_ramp(const lk_clarity_cpu *self, lk_clarity_shift offset,
                                            lk_clarity_slots *ramp)
{
    const int side = self->layout.side;
    const double complex step_down = cexp(2 * M_PI * I * offset.dy / side);
    const double complex step_across = cexp(2 * M_PI * I * offset.dx / side);
    float re[LK_CLARITY_SIDE], im[LK_CLARITY_SIDE];
    const lk_clarity_spectrum down = {re + side / 2, im + side / 2}; /* Indexed by fy. */
    double complex phase = 1;
    for (int fy = 0; fy <= self->columns[1].reach; fy++, phase *= step_down) {
        lk_clarity_put(down, -fy, (lk_complex){(float)creal(phase), (float)-cimag(phase)});
        lk_clarity_put(down, fy, (lk_complex){(float)creal(phase), (float)cimag(phase)});
    }
    phase = step_across;
    for (int fx = 1; fx <= self->last_fx; fx++, phase *= step_across) {
        const lk_complex across = {(float)creal(phase), (float)cimag(phase)};
        const lk_clarity_column column = self->columns[fx];
        for (int fy = -column.reach, k = column.first; fy <= column.reach; fy++, k++)
            lk_clarity_put(lk_clarity_view(ramp), k,
                           lk_complex_times(lk_clarity_at(down, fy), across));
    }
}

/* These and `lk_clarity_cpu_score` are clarity's entries in `lk_cpu_metric`. */
bool lk_clarity_cpu_plan(lk_plan *plan, lk_error *error);
void lk_clarity_cpu_unplan(void *state);

/*
 * Tasks for the thread pool, one for each tile. The first computes the tile's mean and variance,
 * once for a burst. The second fits its pattern, reference and weights, in each pass.
 */
extern lk_loop_body *const lk_clarity_cpu_compute_means[LK_SIMD_LEVELS];
extern lk_loop_body *const lk_clarity_cpu_make_model[LK_SIMD_LEVELS];

void lk_clarity_cpu_score(lk_backend *backend, const lk_plan *plan, void *features, int count,
                          const bool *use, lk_scores *scores);
