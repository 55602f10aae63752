/* How a camera that is too faint to place its frames is mirrored, turned and scaled beside another.
 */
#pragma once

#include "daemon/pipeline/burst.h"

/* Takes the other camera's shifts to this one's: mirrored left to right first, and then turned. */
typedef struct lk_orientation {
    bool mirrored;
    double radians, scale;
    bool is_measured; /* if not, the frames show no motion, and the cameras are taken to be alike */
} lk_orientation;

lk_alignment lk_orient(const lk_orientation *self, lk_alignment other);

enum { LK_MOST_ORIENTING_FRAMES = 32 };

/* From up to that many frames of a burst, with the other camera's shift for each. */
lk_orientation lk_find_orientation(const lk_burst *burst, const int *indices,
                                   const lk_alignment *shifts, int count);
