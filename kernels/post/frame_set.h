/* The raw frames of one group, all in a back end's memory at once, and their shifts. */
#pragma once

#include "kernels/base/calibration.h"
#include "kernels/base/post_ops.h"

enum { LK_BAYER_COLOURS = 4 };

/* The arrays and the calibration are borrowed, and in host memory. */
typedef struct lk_frame_set {
    lk_format format;
    size_t pitch_bytes;        /* from one row of a frame to the next */
    int count;                 /* from 1 to LK_MAX_FRAMES */
    const void *const *pixels; /* each frame's address in the back end's memory, in order of time */
    const lk_shift *shifts;    /* of each frame's scene from the product's; less than a side */
    int reference; /* the position in those arrays of the frame that sets the brightness */
    const lk_calibration *calibration; /* to apply first, for the same shape; or NULL */
    float stray_level; /* A raw pixel beyond this may be stray (stray_pixel.h). With 0, none is. */
} lk_frame_set;
