/*
 * Reads the frames of a FITS file, which are the planes of its image HDUs, numbered from 0. Pixels
 * are physical values. Integers that are scaled, are 64-bit or may be BLANK become floats. One
 * thread at a time may use a reader. Error messages do not name the file.
 */
#pragma once

#include <jansson.h>

#include "daemon/formats/contents.h"

typedef struct lk_fits_reader lk_fits_reader;

/*
 * Opens the images of the `wanted` role, or returns NULL. `path` is a plain path, and never
 * cfitsio's extended file name. A compressed file, or the tiles of one frame, may decompress to at
 * most `max_bytes`.
 */
lk_fits_reader *lk_fits_open_role(const char *path, lk_image_role wanted, size_t max_bytes,
                                  lk_error *error);
/* Calls `lk_fits_open_role` for frames, with the default memory limit. */
lk_fits_reader *lk_fits_open(const char *path, lk_error *error);
/* `self` may be NULL. */
void lk_fits_close(lk_fits_reader *self);

lk_format lk_fits_format(const lk_fits_reader *self);
lk_raster lk_fits_raster(const lk_fits_reader *self);
int64_t lk_fits_frame_count(const lk_fits_reader *self);

/* For `LK_PLANES_ARE_COLOURS`, `*evidence` names the card that says so, as static text. */
lk_plane_meaning lk_fits_plane_meaning(const lk_fits_reader *self, const char **evidence);

/*
 * Returns whether the frames lie along the third axis of a single image, and so along the third
 * axis of its world coordinates.
 */
bool lk_fits_is_plain_cube(const lk_fits_reader *self);

/* Returns why the end of the file is unreadable, or NULL. The frames before it are valid. */
const char *lk_fits_damage(const lk_fits_reader *self);

/* Returns whether the file is a cube with luckyd's FRAMES and CARDS tables. */
bool lk_fits_has_tables(const lk_fits_reader *self);

/*
 * Returns a new object with the cards of frame `number`, or NULL on failure. The reader caches
 * them, so that `lk_fits_read` of this frame next takes none of cfitsio's locks.
 */
json_t *lk_fits_cards(lk_fits_reader *self, int64_t number, lk_error *error);

/*
 * Returns a new object with only those of the first image's cards that are in `names`, which ends
 * with NULL. It is much faster than `lk_fits_cards`, and returns NULL on failure.
 */
json_t *lk_fits_cards_named(lk_fits_reader *self, const char *const *names, lk_error *error);

/*
 * Reads frame `number` into `pixels` in `frame->format`, whose type must be able to hold the
 * file's. It sets the `pixels`, `digest`, `time` and `cards` of `frame`, and the `is_mono` and
 * `unusable` of its `raster`. `cards` stays valid until the next call on this reader.
 */
bool lk_fits_read(lk_fits_reader *self, int64_t number, void *pixels, lk_frame *frame,
                  lk_error *error);
