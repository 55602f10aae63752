#include "kernels/post/reconstruct/aligner.h"

#include <stdlib.h>

#include "kernels/cpu/median.h"

enum {
    PIXELS_PER_POINT = LK_TILE / LK_COARSE_SIDE, /* of a correlation */
    MAX_REACH = LK_COARSE_SIDE / 4,              /* A peak is sought this many points each way, */
    SIDE_PER_REACH = 4,                          /* but within this part of a frame's side. */
    NEAR = 1,         /* A peak within this many points confirms a frame's place. */
    MIN_FRAMES = 8,   /* Fewer make too poor a mean to correct each other. */
    FAR_DIVISOR = 3,  /* If more than this part of the frames move far, their mean was no guide. */
    RETRY_PASSES = 3, /* follow the pass against a single frame */
};

/* Medians over the frames of a peak's height, in units of its correlation's rms. */
static const struct {
    float to_retry; /* Below this, a first pass shows too little to try again. */
    float to_keep;  /* Below this, the last pass may have followed noise, and all are undone. */
} limits = {.to_retry = 4.3F, .to_keep = 5};

struct lk_aligner {
    lk_backend *backend;
    lk_aligned_frame *device_frames;
    const lk_frame_set *set;
    lk_brightness (*brightness)[LK_BAYER_COLOURS];
    int colour, step;

    /* The current subset. */
    int subset, count;
    lk_shift corrections[LK_MAX_SUBSET_FRAMES]; /* of the set's shifts, in the colour's pixels */
    lk_aligned_frame frames[LK_MAX_SUBSET_FRAMES];
    lk_correlation correlations[LK_MAX_SUBSET_FRAMES];
};

lk_aligner *lk_aligner_new(lk_backend *backend, lk_error *error)
{
    lk_aligner *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->backend = backend;
    self->device_frames =
        backend->ops->alloc(backend, LK_MAX_FRAMES * sizeof *self->device_frames, error);
    if (self->device_frames)
        return self;
    free(self);
    return NULL;
}

void lk_aligner_free(lk_aligner *self)
{
    if (self)
        self->backend->ops->free(self->backend, self->device_frames);
    free(self);
}

const lk_aligned_frame *lk_aligner_frames(const lk_aligner *self)
{
    return self->device_frames;
}

static void begin_subset(lk_aligner *self, int subset)
{
    self->subset = subset;
    self->count =
        lk_subset_start(self->set->count, subset + 1) - lk_subset_start(self->set->count, subset);
    for (int i = 0; i < self->count; i++)
        self->corrections[i] = (lk_shift){0};
}

/* Returns the position in the set of the subset's frame `member`. */
static int number_of(const lk_aligner *self, int member)
{
    return self->subset + member * lk_subset_count(self->set->count);
}

static lk_shift given_shift(const lk_aligner *self, int member)
{
    const lk_shift shift = self->set->shifts[number_of(self, member)];
    return (lk_shift){shift.rows / self->step, shift.cols / self->step};
}

/*
 * Rounds a shift to whole pixels, since the tiles find the rest by themselves. The error is carried
 * over to the next frame, so that it does not move the frames' mean.
 */
static int round_shift(double shift, double *carried)
{
    const int whole = (int)lround(shift + *carried);
    *carried += shift - whole;
    return whole;
}

static bool upload_subset(lk_aligner *self, lk_error *error)
{
    lk_shift carried = {0};
    for (int i = 0; i < self->count; i++) {
        const lk_shift given = given_shift(self, i), correction = self->corrections[i];
        const lk_brightness brightness = self->brightness[number_of(self, i)][self->colour];
        self->frames[i] =
            (lk_aligned_frame){self->set->pixels[number_of(self, i)],
                               round_shift(given.rows + correction.rows, &carried.rows),
                               round_shift(given.cols + correction.cols, &carried.cols),
                               (float)brightness.gain, (float)brightness.offset};
    }
    lk_aligned_frame *first = self->device_frames + lk_subset_start(self->set->count, self->subset);
    return self->backend->ops->copy(self->backend, first, self->frames,
                                    self->count * sizeof *self->frames, error);
}

bool lk_aligner_begin(lk_aligner *self, const lk_frame_set *set,
                      lk_brightness (*brightness)[LK_BAYER_COLOURS], int colour, int step,
                      lk_error *error)
{
    self->set = set;
    self->brightness = brightness;
    self->colour = colour;
    self->step = step;
    bool ok = true;
    for (int subset = 0; ok && subset < lk_subset_count(set->count); subset++) {
        begin_subset(self, subset);
        ok = upload_subset(self, error);
    }
    return ok;
}

typedef struct peak {
    int row, col; /* in points */
    float height;
    float significance; /* the height over the rms of the area that was searched */
} peak;

static float height_at(const lk_correlation *correlation, int row, int col)
{
    return correlation->at[row & (LK_COARSE_SIDE - 1)][col & (LK_COARSE_SIDE - 1)];
}

static peak highest_within(const lk_correlation *correlation, int reach)
{
    peak best = {.height = height_at(correlation, 0, 0)};
    double squares = 0;
    for (int row = -reach; row <= reach; row++)
        for (int col = -reach; col <= reach; col++) {
            const float height = height_at(correlation, row, col);
            squares += (double)height * height;
            if (height > best.height)
                best = (peak){row, col, .height = height};
        }
    best.significance = squares > 0 ? (float)(best.height * (2.0 * reach + 1) / sqrt(squares)) : 0;
    return best;
}

/* The top of the parabola through three heights, in points from the middle one. */
static double vertex(float before, float at, float after)
{
    const double curvature = 2.0 * at - before - after;
    return curvature > 0 ? fmin(fmax((after - before) / curvature / 2, -0.5), 0.5) : 0;
}

static void move_to_peak(lk_aligner *self, int member, peak top)
{
    const lk_correlation *own = &self->correlations[member];
    const double rows = top.row + vertex(height_at(own, top.row - 1, top.col), top.height,
                                         height_at(own, top.row + 1, top.col));
    const double cols = top.col + vertex(height_at(own, top.row, top.col - 1), top.height,
                                         height_at(own, top.row, top.col + 1));
    const lk_shift given = given_shift(self, member);
    self->corrections[member] =
        (lk_shift){self->frames[member].rows + PIXELS_PER_POINT * rows - given.rows,
                   self->frames[member].cols + PIXELS_PER_POINT * cols - given.cols};
}

/* What one pass over a subset found. */
typedef struct pass_result {
    int far;      /* how many frames moved far */
    int sharpest; /* the frame with the highest peak */
    float highest;
    float significance; /* the frames' median */
} pass_result;

/* Moves each frame to the peak of its correlation. */
static pass_result find_peaks(lk_aligner *self, lk_shape shape)
{
    const int reach = LK_MIN(shape.rows, shape.cols) / SIDE_PER_REACH / PIXELS_PER_POINT;
    float significances[LK_MAX_SUBSET_FRAMES];
    pass_result result = {0};
    for (int i = 0; i < self->count; i++) {
        const peak top = highest_within(&self->correlations[i], LK_MIN(reach, MAX_REACH));
        move_to_peak(self, i, top);
        significances[i] = top.significance;
        result.far += LK_MAX(abs(top.row), abs(top.col)) > NEAR;
        if (i == 0 || top.height > result.highest) {
            result.highest = top.height;
            result.sharpest = i;
        }
    }
    result.significance = lk_median_magnitude(significances, self->count);
    return result;
}

/* Correlates the subset with its frame `reference`, or with its mean if that is -1. */
static bool run_pass(lk_aligner *self, lk_tiles *tiles, lk_aligned_places places, int reference,
                     pass_result *result, lk_error *error)
{
    if (!upload_subset(self, error) ||
        !lk_tiles_correlate(tiles, places.at, places.count, self->subset, reference,
                            self->correlations, error))
        return false;
    *result = find_peaks(self, places.shape);
    return true;
}

/* Takes away the corrections' median, so that the image stays where the set's shifts put it. */
static void centre_corrections(lk_aligner *self)
{
    const float margin = LK_TILE * (2 + RETRY_PASSES); /* makes the values positive */
    float rows[LK_MAX_SUBSET_FRAMES], cols[LK_MAX_SUBSET_FRAMES];
    for (int i = 0; i < self->count; i++) {
        rows[i] = (float)self->corrections[i].rows + margin;
        cols[i] = (float)self->corrections[i].cols + margin;
    }
    const lk_shift median = {lk_median_magnitude(rows, self->count) - margin,
                             lk_median_magnitude(cols, self->count) - margin};
    for (int i = 0; i < self->count; i++) {
        self->corrections[i].rows -= median.rows;
        self->corrections[i].cols -= median.cols;
    }
}

bool lk_aligner_correct(lk_aligner *self, lk_tiles *tiles, lk_aligned_places places, int subset,
                        lk_error *error)
{
    begin_subset(self, subset);
    if (self->count < MIN_FRAMES || places.count == 0)
        return true;
    pass_result found;
    bool ok = run_pass(self, tiles, places, -1, &found, error);
    if (ok && found.far * FAR_DIVISOR > self->count && found.significance >= limits.to_retry) {
        ok = run_pass(self, tiles, places, found.sharpest, &found, error);
        for (int pass = 0; ok && pass < RETRY_PASSES; pass++)
            ok = run_pass(self, tiles, places, -1, &found, error);
    }
    if (ok && found.significance >= limits.to_keep)
        centre_corrections(self);
    else
        begin_subset(self, subset);
    return ok && upload_subset(self, error);
}
