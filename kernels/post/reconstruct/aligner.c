#include "kernels/post/reconstruct/aligner.h"

#include <stdlib.h>

#include "kernels/base/image_motion.h"
#include "kernels/cpu/median.h"

enum {
    NEAR = 1,         /* A peak within this many points confirms a frame's place. */
    MIN_FRAMES = 8,   /* Fewer make too poor a mean to correct each other. */
    FAR_DIVISOR = 3,  /* If more than this part of the frames move far, their mean was no guide. */
    RETRY_PASSES = 3, /* follow the pass against a single frame */

    GUESS_NEIGHBOURS = 4,   /* A missing shift starts at the mean of this many on each side. */
    MIN_PLACING_FRAMES = 4, /* Fewer cannot show that they have a scene in common. */
    PLACING_PASSES = 3,
};

static const struct {
    /* These two are medians over the frames of a peak's height, over its correlation's rms. */
    float to_retry; /* Below this, a first pass shows too little to try again. */
    float to_keep;  /* Below this, the last pass may have followed noise, and all are undone. */
    /* Frames have a scene in common if their mean correlation is this many standard errors. */
    double min_agreement;
    /* A frame shows another scene if its peak is under this share of the placed frames' median. */
    float min_peak_share;
} limits = {.to_retry = 4.3F, .to_keep = 5, .min_agreement = 4, .min_peak_share = 0.3F};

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

/* `move` counts from where the frame is listed. */
static void move_frame(lk_aligner *self, int member, lk_shift move)
{
    const lk_shift given = given_shift(self, member);
    self->corrections[member] = (lk_shift){self->frames[member].rows + move.rows - given.rows,
                                           self->frames[member].cols + move.cols - given.cols};
}

/* Lists the subset as corrected so far, and fills in `correlations`. */
static bool correlate(lk_aligner *self, lk_tiles *tiles, lk_aligned_places places, int reference,
                      bool is_matched, lk_error *error)
{
    const lk_correlation_request request = {places.at, places.count, self->subset, reference,
                                            is_matched};
    return upload_subset(self, error) &&
           lk_tiles_correlate(tiles, request, self->correlations, error);
}

/* Placing the frames that have no shift */

static bool is_known(lk_shift shift)
{
    return !isnan(shift.rows);
}

/* Shifts scatter from frame to frame, so only their drift says anything of a neighbour. */
int lk_guess_shifts(const lk_shift *given, int count, lk_shift *guessed)
{
    int known[LK_MAX_FRAMES], known_count = 0;
    for (int k = 0; k < count; k++)
        if (is_known(given[k]))
            known[known_count++] = k;
    for (int k = 0, before = 0; k < count; k++) {
        lk_image_motion near = {0};
        const int end = LK_MIN(before + GUESS_NEIGHBOURS, known_count);
        for (int i = LK_MAX(before - GUESS_NEIGHBOURS, 0); i < end; i++)
            lk_image_motion_add(&near, given[known[i]]);
        guessed[k] = is_known(given[k]) ? given[k] : near.mean;
        before += is_known(given[k]);
    }
    return count - known_count;
}

/*
 * Returns the factor that turns the correlations into logarithms of likelihoods, or 0 if the frames
 * have no scene in common. It is the mean of their heights at no move, over the variance.
 */
static double likelihood_scale(const lk_aligner *self)
{
    double mean = 0, variance = 0;
    for (int i = 0; i < self->count; i++)
        mean += self->correlations[i].at[0][0] / (double)self->count;
    for (int i = 0; i < self->count; i++)
        variance += pow(self->correlations[i].at[0][0] - mean, 2) / (self->count - 1);
    const bool agree = variance > 0 && mean > limits.min_agreement * sqrt(variance / self->count);
    return agree ? mean / variance : 0;
}

/* Writes the new shifts of the frames that match about as well as those that had one. */
static void keep_matches(const lk_aligner *self, int reach, lk_shift *shifts)
{
    float heights[LK_MAX_SUBSET_FRAMES], of_placed[LK_MAX_SUBSET_FRAMES];
    int placed = 0;
    for (int i = 0; i < self->count; i++) {
        heights[i] = lk_correlation_find_peak(&self->correlations[i], reach).height;
        if (is_known(shifts[number_of(self, i)]))
            of_placed[placed++] = heights[i];
    }
    const float typical = placed ? lk_median_magnitude(of_placed, placed) : 0;
    for (int i = 0; i < self->count; i++) {
        const lk_shift guess = given_shift(self, i), correction = self->corrections[i];
        lk_shift *shift = &shifts[number_of(self, i)];
        if (!is_known(*shift) && heights[i] >= limits.min_peak_share * typical)
            *shift = (lk_shift){(guess.rows + correction.rows) * self->step,
                                (guess.cols + correction.cols) * self->step};
    }
}

bool lk_aligner_place(lk_aligner *self, lk_tiles *tiles, lk_aligned_places places, int subset,
                      lk_shift *shifts, lk_error *error)
{
    const int reach = lk_correlation_reach(places.shape);
    begin_subset(self, subset);
    if (self->count < MIN_PLACING_FRAMES || places.count == 0)
        return true;
    for (int pass = 0; pass < PLACING_PASSES; pass++) {
        if (!correlate(self, tiles, places, -1, true, error))
            return false;
        const double scale = likelihood_scale(self);
        if (scale == 0)
            return true;
        for (int i = 0; i < self->count; i++)
            if (!is_known(shifts[number_of(self, i)]))
                move_frame(self, i,
                           lk_correlation_expected_move(&self->correlations[i], reach, scale));
    }
    keep_matches(self, reach, shifts);
    return true;
}

/* Aligning the brightest speckles */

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
    const int reach = lk_correlation_reach(shape);
    float significances[LK_MAX_SUBSET_FRAMES];
    pass_result result = {0};
    for (int i = 0; i < self->count; i++) {
        const lk_correlation_peak top = lk_correlation_find_peak(&self->correlations[i], reach);
        move_frame(self, i, top.move);
        significances[i] = top.significance;
        result.far += top.distance > NEAR;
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
    if (!correlate(self, tiles, places, reference, false, error))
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
