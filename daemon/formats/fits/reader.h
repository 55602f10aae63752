/*
 * Reads the frames of a FITS file, which are the planes of its image HDUs, numbered from 0. Pixels
 * are physical values. Integers that are scaled, are 64-bit or may be BLANK become floats. One
 * thread at a time may use a reader. Error messages do not name the file.
 */
#pragma once

#include <jansson.h>

#include "daemon/formats/fits/image_list.h"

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

/* Returns what the file holds, such as its `format` and `frame_count`. The reader owns the list. */
const lk_fits_image_list *lk_fits_images(const lk_fits_reader *self);

/* Returns why the end of the file is unreadable, or NULL. The frames before it are valid. */
const char *lk_fits_damage(const lk_fits_reader *self);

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
 * `unusable` of its `pixel_layout`. `cards` stays valid until the next call on this reader.
 */
bool lk_fits_read(lk_fits_reader *self, int64_t number, void *pixels, lk_frame *frame,
                  lk_error *error);
