/*
 * Reads the frames of a FITS file: the planes of the image HDUs that inventory.h lists.
 * Values are physical ones. Integers that are scaled, 64-bit or perhaps BLANK come as floats.
 */
#pragma once

#include <jansson.h>

#include "daemon/formats/fits/roles.h"
#include "daemon/pipeline/frame.h"

typedef struct lk_fits_reader lk_fits_reader;

/* The path is only ever a path, never cfitsio's name syntax. The error does not repeat it. */
lk_fits_reader *lk_fits_open(const char *path, lk_error *error);
/*
 * The same for the dark, flat or mask in a file that may hold other images too. A compressed file,
 * or the tiles of one frame, may inflate to `most_bytes`.
 */
lk_fits_reader *lk_fits_open_role(const char *path, lk_image_role wanted, size_t most_bytes,
                                  lk_error *error);
void lk_fits_close(lk_fits_reader *self);

lk_format lk_fits_format(const lk_fits_reader *self);
lk_raster lk_fits_raster(const lk_fits_reader *self);
int64_t lk_fits_frame_count(const lk_fits_reader *self);

/* For colours, `evidence` names what in the header says so. */
lk_plane_meaning lk_fits_plane_meaning(const lk_fits_reader *self, const char **evidence);

/* Whether the frames lie along the third axis of one image, and so along that of its WCS. */
bool lk_fits_is_plain_cube(const lk_fits_reader *self);

/* Why the file could not be read to its end, or NULL. The frames before that place are sound. */
const char *lk_fits_damage(const lk_fits_reader *self);

/* Whether it is a cube with the tables that give each plane its own cards; see planes.h. */
bool lk_fits_has_tables(const lk_fits_reader *self);

/* A frame's cards, as a new object. Reading that frame next takes none of cfitsio's locks. */
json_t *lk_fits_cards(lk_fits_reader *self, int64_t number, lk_error *error);

/*
 * Reads a frame into `pixels`, as the type of `frame`, which must hold the file's. Sets the frame's
 * pixels, digest, time and cards, and its raster's `is_mono` and `unusable`. The cards last until
 * the next call.
 */
bool lk_fits_read(lk_fits_reader *self, int64_t number, void *pixels, lk_frame *frame,
                  lk_error *error);

/* A few of the first frame's cards, as by lk_fits_keywords_named. */
json_t *lk_fits_cards_named(lk_fits_reader *self, const char *const *names, lk_error *error);
