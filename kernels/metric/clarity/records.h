/*
 * What clarity knows of a burst beside its spectra. A frame's features begin with an
 * lk_clarity_frame, and an lk_clarity_record for each tile. Scoring changes nothing that was
 * measured, so a burst can be scored again with other frames taking part.
 */
#pragma once

#include "kernels/metric/clarity/layout.h"

LK_BEGIN_C

/* In pixels. */
typedef struct __attribute__((aligned(8))) lk_clarity_move {
    float dy, dx;
} lk_clarity_move;

/* One tile of one frame. */
typedef struct lk_clarity_record {
    /* Measured as the frame arrives. */
    double level; /* the mean magnitude of its pixels, or 0 if there is nothing to measure */
    /*
     * The share of its detail that the window lets through, over that of an even texture:
     * about 1.35 for a star in the middle, and near 0 for one at the edge.
     */
    float centring;
    float power[LK_CLARITY_RINGS]; /* the mean over each ring's bins */

    /* Set by lk_clarity_prepare. */
    float gain;            /* multiplies the spectrum, so that contrast does not vary with light */
    float power_sharpness; /* the root of its power above the noise; about 1 on average */

    /* Set by the back end. */
    float coherence;        /* the share of the tile's power that the frames have in common */
    lk_clarity_move offset; /* of its scene, beyond that of the whole frame */
    float near_peak;        /* the height of its correlation with its neighbours in time */
    float peak;             /* the same with all the other members */
    float control; /* the sum for `peak` with the bins' signs, which leaves only its noise */
} lk_clarity_record;

/* What a frame's tiles have in common. */
typedef struct lk_clarity_frame {
    lk_clarity_move offset; /* of its scene */
    float amplitude;        /* of its fine detail; the members' mean is 1 */
    float significance;     /* the peak that gave `offset`, over the rms of that correlation */
    /* Of the peak in the first pass, which is against the sharpest member alone. */
    float first_height, first_significance;
} lk_clarity_frame;

LK_INLINE size_t lk_clarity_records_bytes(const lk_clarity_layout *layout)
{
    return sizeof(lk_clarity_frame) + layout->tiles * sizeof(lk_clarity_record);
}

LK_INLINE lk_clarity_record *lk_clarity_records_of(lk_clarity_frame *frame)
{
    return (lk_clarity_record *)(frame + 1);
}

/* A burst's records, in host memory. The frames that take part are its members. */
typedef struct lk_clarity_records {
    char *first;
    size_t pitch_bytes; /* from one frame's to the next's */
    int frames;

    /* Set by lk_clarity_prepare. */
    int members;
    int sharpest; /* the member with the most power, on which the others are first aligned */
    float tile_weight[LK_CLARITY_TILES]; /* from 0 to 1; low if its detail lies at its edge */
    int frame_of[LK_MAX_FRAMES];         /* by member */

    /* Set by the back end: whether the frames differ as seeing makes them, in any tile. */
    bool varies;
} lk_clarity_records;

static inline lk_clarity_frame *lk_clarity_frame_of(const lk_clarity_records *self, int member)
{
    return (lk_clarity_frame *)(self->first + self->frame_of[member] * self->pitch_bytes);
}

static inline lk_clarity_record *lk_clarity_record_of(const lk_clarity_records *self, int member,
                                                      int tile)
{
    return lk_clarity_records_of(lk_clarity_frame_of(self, member)) + tile;
}

/*
 * The step before a back end's scoring. The members become the frames in `use` that have something
 * to measure, and each gets its gains, a first guess at its amplitude, and offsets of 0.
 */
void lk_clarity_prepare(const lk_clarity_layout *layout, lk_clarity_records *records,
                        const bool *use);

/* The step after it: from the tiles' peaks to the frames' scores and alignments. */
void lk_clarity_combine(const lk_clarity_layout *layout, const lk_clarity_records *records,
                        lk_scores *scores);

/* The mean of a tile's `centring` over the members. */
float lk_clarity_centring(const lk_clarity_records *records, int tile);

LK_END_C
