/*
 * Makes the events that show a pair of small PNG images: `preview`, of a burst's best and worst
 * frame, and `reconstruction_preview`, of a reconstruction and its best frame. The cutouts are
 * copied on one thread, and may then be encoded on another.
 */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/burst.h"
#include "kernels/base/post_ops.h"

/* The names of the events, and a list of them that ends with NULL. */
#define LK_PREVIEW "preview"
#define LK_RECONSTRUCTION_PREVIEW "reconstruction_preview"
extern const char *const lk_preview_kinds[];

typedef struct lk_preview lk_preview;

/*
 * Copies the two cutouts, so that the caller can release `burst`. `name` is that of the burst's
 * folders. The caller frees the result with `free`. It is NULL if the burst has no ranking, or if
 * out of memory.
 */
lk_preview *lk_preview_new(const lk_burst *burst, const char *name);

/* A reconstruction, and the frame to compare it with. */
typedef struct lk_preview_source {
    /* It has the frame loaded, and its `params` have the reconstruction's calibration, or none. */
    const lk_burst *burst;
    const char *name;    /* of the burst's folders */
    int group;           /* from 0, or LK_NO_GROUP */
    lk_rect region;      /* the area that was scored; it has no rows if none was */
    const float *pixels; /* the reconstruction, in the frames' shape */
    int frame_count;     /* that went into it */

    int index;      /* of the frame */
    double score;   /* NaN if it has none */
    lk_shift shift; /* of its scene from the reconstruction's, in pixels */
} lk_preview_source;

/*
 * Copies the same part of the scene from the reconstruction and the frame. The caller frees the
 * result with `free`. It is NULL if the two have no part in common, or if out of memory.
 */
lk_preview *lk_preview_new_reconstruction(const lk_preview_source *source);

/* Encodes the cutouts, which is the slow step. Returns a new event, or NULL if out of memory. */
json_t *lk_preview_event(const lk_preview *self, const char *channel);

/*
 * Cuts one picture from `region` of an image, or from all of it if that is empty, and encodes it as
 * a preview's are. Returns a new JSON string, or NULL if out of memory.
 */
json_t *lk_preview_picture(lk_view image, lk_rect region, lk_pixel_layout layout);
