/*
 * Measures how a follower's camera is mirrored, rotated and scaled relative to its leader's (see
 * follower_selection.h). A follower whose frames are too faint to be registered needs this in order
 * to use the leader's shifts. It runs on the follower's receiving thread.
 */
#pragma once

#include "daemon/pipeline/burst.h"

/* Maps the leader's shifts to the follower's: mirrored left to right, rotated, then scaled. */
typedef struct lk_orientation {
    bool mirrored;
    double radians, scale;
    bool is_measured; /* If false, the frames showed no motion, and this is the identity. */
} lk_orientation;

/* Converts one of the leader's alignments into the follower's. */
lk_alignment lk_orient(const lk_orientation *self, lk_alignment other);

enum { LK_ORIENTATION_MAX_FRAMES = 32 };

/*
 * Finds the orientation from the `count` frames of `burst` at `indices`, given the leader's
 * `shifts` for them. `count` is at most `LK_ORIENTATION_MAX_FRAMES`. Returns the identity if no
 * orientation stands out, if out of memory, or if a frame cannot be read again.
 */
lk_orientation lk_find_orientation(const lk_burst *burst, const int *indices,
                                   const lk_alignment *shifts, int count);
