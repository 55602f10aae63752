/*
 * What the FITS and SER readers report about an input file: the format and number of its frames,
 * and what each of its images is for.
 */
#pragma once

#include "daemon/pipeline/frame.h"

typedef struct lk_file_info {
    lk_format format;
    lk_pixel_layout pixel_layout;
    int64_t frames; /* at least 1 */
} lk_file_info;

/* What an image is for. One FITS file may hold images of several roles. */
typedef enum lk_image_role {
    LK_ROLE_FRAMES, /* any image that is not named as one of the others */
    LK_ROLE_DARK,
    LK_ROLE_FLAT,
    LK_ROLE_MASK,      /* bad pixels, or their flags */
    LK_ROLE_AUXILIARY, /* errors, weights and other maps that go with the frames */
} lk_image_role;

/* What the planes of an image are, according to its header. */
typedef enum lk_plane_meaning {
    LK_PLANES_ARE_FRAMES,
    LK_PLANES_ARE_COLOURS,
    LK_PLANES_UNSTATED, /* there are three, and only their pixels can show which they are */
} lk_plane_meaning;
