/*
 * What clarity keeps of a burst besides its spectra, and the host's steps before and after a back
 * end scores it. Only the thread that scores the burst calls those steps.
 *
 * A frame's features begin with an `lk_clarity_frame`, followed by an `lk_clarity_record` for each
 * tile. Scoring changes nothing that was measured, so a burst can be scored again with other
 * frames. The frames that take part in one scoring are its members, numbered from 0 in the order of
 * their indices.
 */
#pragma once

#include "kernels/metric/clarity/layout.h"

LK_BEGIN_C

/* A shift in pixels, toward higher rows and columns. */
typedef struct __attribute__((aligned(8))) lk_clarity_shift {
    float dy, dx;
} lk_clarity_shift;

/* One tile of one frame. */
typedef struct lk_clarity_record {
    /* These are measured as the frame arrives. */
    double level; /* The mean magnitude of the pixels, or 0 if there is nothing to measure. */
    /*
     * The share of the tile's detail that the window lets through, relative to that of an even
     * texture: about 1.35 for a star in the middle, and near 0 for one at the edge.
     */
    float centring;
    float spike; /* The highest `lk_clarity_spike` in the tile, after the window. */
    float power[LK_CLARITY_RINGS]; /* The mean power of each ring's bins. */

    /* `lk_clarity_prepare` sets these. */
    float gain; /* A factor for the spectrum, so that contrast does not vary with the light. */
    float power_sharpness; /* The square root of the power above the noise. It averages about 1. */

    /* The back end sets these. */
    lk_clarity_shift offset; /* The shift of the tile's scene, in addition to the frame's. */
    float coherence;         /* The share of the tile's power that the members have in common. */
    float near_peak;         /* The height of the correlation with the nearest members in time. */
    float peak;              /* The height of the correlation with all other members. */
    float control; /* The sum for `peak` with each bin's `sign`, which leaves only its noise. */
} lk_clarity_record;

/* What applies to all tiles of a frame. */
typedef struct lk_clarity_frame {
    lk_clarity_shift offset; /* The shift of the frame's scene. */
    float amplitude;         /* The strength of its fine detail. The members' mean is 1. */
    float significance;      /* The peak that gave `offset`, over the rms of that correlation. */
    /* These describe the peak of the first pass, which correlates with `sharpest` alone. */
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

/* A burst's records, in host memory. */
typedef struct lk_clarity_records {
    char *first;        /* The `lk_clarity_frame` of frame 0. */
    size_t pitch_bytes; /* The distance from one frame's records to the next frame's. */
    int frames;

    /* `lk_clarity_prepare` sets these. */
    int members;
    int sharpest; /* The member with the most power, on which the first pass aligns the others. */
    float tile_weight[LK_CLARITY_TILES]; /* From 0 to 1; low if a tile's detail lies at its edge. */
    int frame_of[LK_MAX_FRAMES];         /* Each member's frame index. */

    /* The back end sets this: whether, in any tile, the members differ as seeing makes them. */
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
 * to measure. Each gets its tiles' gains, a first guess at its `amplitude`, and offsets of 0.
 */
void lk_clarity_prepare(const lk_clarity_layout *layout, lk_clarity_records *records,
                        const bool *use);

/*
 * The step after a back end's scoring: it turns the tiles' peaks into `scores`, and overwrites the
 * peaks in doing so. A frame that is not a member scores NaN.
 */
void lk_clarity_combine(const lk_clarity_layout *layout, const lk_clarity_records *records,
                        lk_scores *scores);

/* Returns the mean of a tile's `centring` over the members. */
float lk_clarity_centring(const lk_clarity_records *records, int tile);

LK_END_C
