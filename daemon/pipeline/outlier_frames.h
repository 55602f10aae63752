/*
 * Finds the frames that must be left out of a master dark or flat: those that are saturated, and
 * those unlike the rest, as after a light leak. It works on a small profile of each frame, so no
 * frame stays in memory. The functions keep no state, so any thread may call them.
 */
#pragma once

#include "daemon/pipeline/frame.h"

enum {
    LK_PROFILE_SAMPLES = 2048, /* single pixels, from all over the frame */
    LK_PROFILE_GRID = 16,      /* cells along each side; their means show light below the noise */
    LK_PROFILE_CELLS = LK_PROFILE_GRID * LK_PROFILE_GRID,
};

typedef enum lk_frame_use { LK_FRAME_USED, LK_FRAME_SATURATED, LK_FRAME_UNLIKE } lk_frame_use;

/* A value that is missing is NaN. */
typedef struct lk_frame_profile {
    float samples[LK_PROFILE_SAMPLES], cells[LK_PROFILE_CELLS];
    double level;  /* the mean of the cells */
    float highest; /* of all pixels */
    bool is_whole; /* Every sample is a whole number. */

    /* `lk_find_outlier_frames` sets these. A frame is about `offset` + `scale` * a typical one. */
    lk_frame_use use;
    double offset, scale;
} lk_frame_profile;

void lk_frame_profile_measure(lk_frame_profile *self, const float *pixels, lk_shape shape);

/* Returns the mean distance between the samples of `a` and those of `b` times `scale`. */
double lk_frame_profile_distance(const lk_frame_profile *a, const lk_frame_profile *b,
                                 double scale);

/*
 * Returns the level at which the frames clip, or infinity. `known` is what the setting and the
 * pixel type say. A converter of fewer bits, or a full well, shows only in the pixels.
 */
double lk_find_saturation(lk_frame_profile *const *frames, int count, lk_kind kind, double known);

/*
 * Judges `count` darks or flats. Fails if none is usable, or if half or more are unlike the rest,
 * since it is then unclear which are right. It reorders `frames`.
 */
bool lk_find_outlier_frames(lk_frame_profile **frames, int count, lk_kind kind, double saturation,
                            lk_error *error);
