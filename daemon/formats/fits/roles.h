/* What the image in a FITS file's current HDU is, as far as its header tells. */
#pragma once

#include <fitsio.h>
#include <stdbool.h>

typedef enum lk_image_role {
    LK_ROLE_FRAMES, /* any image that is not named as one of the others */
    LK_ROLE_DARK,
    LK_ROLE_FLAT,
    LK_ROLE_MASK,      /* bad pixels, or their flags */
    LK_ROLE_AUXILIARY, /* errors, weights and other maps that go with the frames */
} lk_image_role;

typedef struct lk_image_label {
    lk_image_role role;
    bool is_named;   /* it has an EXTNAME */
    bool is_science; /* that is SCI, so images of other names in its file are no frames */
    char colour;     /* R, G or B if it is named after one; else 0 */
} lk_image_label;

lk_image_label lk_image_label_read(fitsfile *file);

/* What the planes of an image are. */
typedef enum lk_plane_meaning {
    LK_PLANES_ARE_FRAMES,
    LK_PLANES_ARE_COLOURS,
    LK_PLANES_UNSTATED, /* there are three, and only their pixels can tell */
} lk_plane_meaning;

/* For colours, `evidence` names the card that says so. */
lk_plane_meaning lk_plane_meaning_read(fitsfile *file, const char **evidence);
