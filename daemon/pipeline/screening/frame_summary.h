/* How a burst's frames look: the figures that screening and the search for a region both use. */
#pragma once

#include "kernels/screen/frame_stats.h"

/* One frame. Levels are above the burst's black level. */
typedef struct lk_frame_summary {
    int index;
    const lk_frame_stats *survey;
    const char *fault; /* or NULL */

    float mean;        /* of the cells */
    float bottom, top; /* the means of the cells below that, and above it */
    float share;       /* of the cells that are above it */
    float target;      /* the mean of those that are above it by more than noise; else `top` */
    float flux;        /* their light above `bottom`, as a mean over all cells */
    float peak;        /* the highest level of any run */
    float variance;    /* of a fine step, on average */
    bool clipped;      /* a whole run is at the frame's highest value */
    bool flaring;      /* part of it has lit up since the burst began */
} lk_frame_summary;

/* The frames that are sound so far, in the order of their indices. */
typedef struct lk_frame_summaries {
    lk_grid grid;
    float black;          /* what a pixel reads in the dark, as far as is known */
    float least_variance; /* of a fine step, that rounding to whole counts stands for */
    int count;
    lk_frame_summary of[LK_MAX_FRAMES];
} lk_frame_summaries;

/* Appends a frame, unless it has too few cells to go by. */
void lk_frame_summaries_add(lk_frame_summaries *self, int index, const lk_frame_stats *survey);

typedef struct lk_cell_set {
    bool has[LK_GRID][LK_GRID];
    int count;
} lk_cell_set;

/* The cells that have exactly the same level all through the burst, going by a few frames. */
lk_cell_set lk_frame_summaries_constant_cells(const lk_frame_summaries *self);

/* Works out every frame's levels again, from all its cells but those. */
void lk_frame_summaries_measure_without(lk_frame_summaries *self, const lk_cell_set *cells);

/* Once all are added, says which are flaring. */
void lk_frame_summaries_find_flare(lk_frame_summaries *self);

/* What noise alone would make of the deviation of a frame's cells; at least that much. */
float lk_frame_summary_cell_noise(const lk_frame_summary *self, lk_grid grid);

/* The same, going by the rows from `first` up to `end` alone. There must be one. */
float lk_frame_summary_cell_noise_in(const lk_frame_summary *self, lk_grid grid, int first,
                                     int end);

/* The same, going by the quieter rows, so that a target's own edges do not pass for noise. */
float lk_frame_summary_quiet_noise(const lk_frame_summary *self, lk_grid grid);

/* The share of its cells that make up `target`. */
static inline float lk_frame_summary_lit_share(const lk_frame_summary *self)
{
    return self->flux > 0 ? self->flux / (self->target - self->bottom) : 0;
}

/* How many of its cells exceed that level. */
int lk_frame_summary_cells_above(const lk_frame_summary *self, const lk_frame_summaries *looks,
                                 float level);

/* Whether it shows something bright on a flat background, whatever the bias. A flare does too. */
bool lk_frame_summary_has_sky(const lk_frame_summary *self, const lk_frame_summaries *looks);

/*
 * How a cell and the three before it depart from any pattern of whole rows and columns. Noise gives
 * it the deviation of a cell's. NaN if one of them is missing.
 */
static inline float lk_frame_summary_twist(const lk_frame_summary *self, int y, int x)
{
    const float(*cells)[LK_GRID] = self->survey->cells;
    return ((cells[y][x] - cells[y][x - 1]) - (cells[y - 1][x] - cells[y - 1][x - 1])) / 2;
}

/* Whether its cells differ by far more than noise makes them. */
bool lk_frame_summary_has_contrast(const lk_frame_summary *self, lk_grid grid);

/* The value that `share` of the others lie below. Reorders them; there must be one. */
float lk_quantile(float *values, int count, float share);

/* The most frames that stand for a burst, which keeps every rule linear in its length. */
enum { LK_SAMPLE = 64 };

/* Picks up to `most` places out of `count`, all over them but in no rhythm. Returns how many. */
int lk_sample(int count, int most, int *places);

/* Likewise among the frames that are not flaring, if there is one. */
int lk_frame_summaries_sample_quiet(const lk_frame_summaries *self, int most, int *places);

/* The medians of the figures of the frames that are not flaring. */
typedef struct lk_usual {
    float mean, bottom, top;
} lk_usual;

lk_usual lk_frame_summaries_usual(const lk_frame_summaries *self);

/* The same over the frames at those places, of which there are from 1 to LK_SAMPLE. */
lk_usual lk_frame_summaries_medians(const lk_frame_summaries *self, const int *places, int count);

/* Whether such frames show a target on a dark sky, rather than a field that is all lit. */
static inline bool lk_usual_has_sky(const lk_usual *self)
{
    return self->bottom < self->top / 2;
}
