/* How a burst's frames look: the figures that screening and the search for a region both use. */
#pragma once

#include "kernels/survey/survey.h"

/* One frame. Levels are above the burst's black level. */
typedef struct lk_look {
    int index;
    const lk_survey *survey;
    const char *fault; /* or NULL */

    float mean;        /* of the cells */
    float bottom, top; /* the means of the cells below that, and above it */
    float share;       /* of the cells that are above it */
    float peak;        /* the highest level of any run */
    float variance;    /* of a fine step, on average */
    bool clipped;      /* a whole run is at the frame's highest value */
    bool flaring;      /* part of it has lit up since the burst began */
} lk_look;

/* The frames that are sound so far, in the order of their indices. */
typedef struct lk_looks {
    lk_grid grid;
    float black; /* what a pixel reads in the dark, as far as is known */
    int count;
    lk_look of[LK_MAX_FRAMES];
} lk_looks;

/* Appends a frame, unless it has too few cells to go by. */
void lk_looks_add(lk_looks *self, int index, const lk_survey *survey);

/* Once all are added, says which are flaring. */
void lk_looks_find_flare(lk_looks *self);

/* What noise alone would make of the deviation of a frame's cells; at least that much. */
float lk_look_cell_noise(const lk_look *self, lk_grid grid);

/* The same, going by the rows from `first` up to `end` alone. There must be one. */
float lk_look_cell_noise_in(const lk_look *self, lk_grid grid, int first, int end);

/*
 * How a cell and the three before it depart from any pattern of whole rows and columns. Noise gives
 * it the deviation of a cell's. NaN if one of them is missing.
 */
static inline float lk_look_twist(const lk_look *self, int y, int x)
{
    const float(*cells)[LK_GRID] = self->survey->cells;
    return ((cells[y][x] - cells[y][x - 1]) - (cells[y - 1][x] - cells[y - 1][x - 1])) / 2;
}

/* Whether its cells differ by far more than noise makes them. */
bool lk_look_has_contrast(const lk_look *self, lk_grid grid);

/* The value that `share` of the others lie below. Reorders them; there must be one. */
float lk_quantile(float *values, int count, float share);

/* The most frames that stand for a burst, which keeps every rule linear in its length. */
enum { LK_SAMPLE = 64 };

/* Picks up to `most` places out of `count`, all over them but in no rhythm. Returns how many. */
int lk_sample(int count, int most, int *places);

/* Likewise among the frames that are not flaring, if there is one. */
int lk_looks_sample_quiet(const lk_looks *self, int most, int *places);

/* The medians of the figures of the frames that are not flaring. */
typedef struct lk_usual {
    float mean, bottom, top;
} lk_usual;

lk_usual lk_looks_usual(const lk_looks *self);

/* Whether such frames show a target on a dark sky, rather than a field that is all lit. */
static inline bool lk_usual_has_sky(const lk_usual *self)
{
    return self->bottom < self->top / 2;
}
