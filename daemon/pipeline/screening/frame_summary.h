/*
 * A few numbers that describe each frame of a burst, computed on the host from its
 * `lk_frame_stats`. Screening, the automatic region and tracking all work from them, on the thread
 * that ranks the burst. kernels/screen/frame_stats.h defines runs, cells and seams.
 *
 * A frame's `index` is its slot in the burst. Its `position` is its element of `frames` in
 * `lk_frame_summaries`. The two differ when frames are missing or rejected.
 */
#pragma once

#include "daemon/pipeline/statistics.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/screen/frame_stats.h"

/* One frame. Its levels are in raw counts above the burst's `black`. */
typedef struct lk_frame_summary {
    int index;
    const lk_frame_stats *stats; /* Borrowed from the caller of `lk_screen`. */
    const char *reason;          /* Why a screening rule rejects the frame, or NULL. */

    float mean;         /* The mean of all cells. */
    float dark_mean;    /* The mean of the cells below `mean`. */
    float bright_mean;  /* The mean of the cells above `mean`. */
    float bright_share; /* The share of the cells that are above `mean`. */
    /*
     * The mean of the lit cells, which exceed `mean` by more than noise. If no cell is lit, it
     * equals `bright_mean`.
     */
    float lit_mean;
    float flux; /* The lit cells' light above `dark_mean`, divided by the number of all cells. */
    float peak; /* The highest level of any run. */
    float variance; /* The mean variance of the fine seams, which measures the noise. */
    bool clipped;   /* A whole run is at the frame's highest pixel value. */
    bool flaring;   /* A part of the frame has lit up since the burst began. */
} lk_frame_summary;

/* The frames of a burst that no rule has rejected so far, in the order of their indices. */
typedef struct lk_frame_summaries {
    lk_thread_pool *thread_pool; /* For the host's loops over the frames; or NULL. Borrowed. */
    lk_grid grid;
    float black;        /* The median of the calibration's dark, or 0 without one. */
    float min_variance; /* The `variance` that rounding to whole counts gives by itself. */
    int count;
    lk_frame_summary frames[LK_MAX_FRAMES];
} lk_frame_summaries;

/* Summarises the frame at `index`. Returns false if too few of its cells have a level. */
bool lk_frame_summary_init(lk_frame_summary *self, const lk_frame_summaries *summaries, int index,
                           const lk_frame_stats *stats);

/* Sets `flaring` in every frame, by comparing it with the first frame that has contrast. */
void lk_frame_summaries_find_flare(lk_frame_summaries *self);

/*
 * Writes the positions of up to `max_count` frames that are not flaring, spread over the burst, and
 * returns how many. If every frame is flaring, it samples them all.
 */
int lk_frame_summaries_sample_unflared(const lk_frame_summaries *self, int max_count,
                                       int *positions);

typedef struct lk_cell_set {
    bool has[LK_GRID][LK_GRID];
    int count;
} lk_cell_set;

/* Returns the cells that have exactly the same level in each of a sample of the frames. */
lk_cell_set lk_frame_summaries_constant_cells(const lk_frame_summaries *self);

/* Recomputes the members from `mean` to `flux` of every frame, leaving out `cells`. */
void lk_frame_summaries_measure_without(lk_frame_summaries *self, const lk_cell_set *cells);

/*
 * Returns the standard deviation that noise gives a cell's level. Sharp detail in the scene makes
 * the estimate too high, but nothing makes it too low.
 */
float lk_frame_summary_cell_noise(const lk_frame_summary *self, lk_grid grid);

/* Estimates a cell's noise from the pixel rows `first` to `end` - 1, of which there must be one. */
float lk_frame_summary_cell_noise_in(const lk_frame_summary *self, lk_grid grid, int first,
                                     int end);

/* Estimates a cell's noise from the smoothest rows, so that a target's edges do not count. */
float lk_frame_summary_background_noise(const lk_frame_summary *self, lk_grid grid);

/* Returns the share of the frame's cells that are lit; see `lit_mean`. */
static inline float lk_frame_summary_lit_share(const lk_frame_summary *self)
{
    return self->flux > 0 ? self->flux / (self->lit_mean - self->dark_mean) : 0;
}

/* Counts the cells that exceed `level`, which is in counts above `black`. */
int lk_frame_summary_cells_above(const lk_frame_summary *self, const lk_frame_summaries *summaries,
                                 float level);

/*
 * Returns whether the frame shows something bright on a flat background, whatever the camera's
 * bias. A flare on the solar disk passes this test too.
 */
bool lk_frame_summary_has_sky(const lk_frame_summary *self, const lk_frame_summaries *summaries);

/*
 * Returns the mixed second difference of the 2 x 2 cells whose bottom right one is (`y`, `x`). Any
 * pattern of whole rows and columns cancels in it, and it has the noise of one cell. It is NaN if
 * one of the four cells has no level.
 */
static inline float lk_frame_summary_mixed_difference(const lk_frame_summary *self, int y, int x)
{
    const float(*cells)[LK_GRID] = self->stats->cells;
    return ((cells[y][x] - cells[y][x - 1]) - (cells[y - 1][x] - cells[y - 1][x - 1])) / 2;
}

/* The medians, over some frames, of the `lk_frame_summary` members of the same names. */
typedef struct lk_median_levels {
    float mean, dark_mean, bright_mean;
} lk_median_levels;

/* Returns the medians over a sample of the frames that are not flaring. */
lk_median_levels lk_median_levels_of(const lk_frame_summaries *summaries);

/* Returns the medians over the frames at `positions`. `count` is from 1 to `LK_MAX_SAMPLE`. */
lk_median_levels lk_median_levels_at(const lk_frame_summaries *summaries, const int *positions,
                                     int count);

/*
 * Returns whether the levels are those of a target on dark sky, and not of a field that is all lit.
 * Unlike `lk_frame_summary_has_sky`, this test is misled by a high bias.
 */
bool lk_median_levels_have_sky(const lk_median_levels *self);
