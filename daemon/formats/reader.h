/* Reads the frames of a FITS or SER file, whichever it is. One thread at a time. */
#pragma once

#include "daemon/formats/fits/roles.h"
#include "daemon/pipeline/frame.h"

/* What a file holds. */
typedef struct lk_contents {
    lk_format format;
    lk_raster raster;
    int64_t frames; /* at least one */
} lk_contents;

typedef struct lk_read_options {
    lk_byte_order ser_order;
    size_t most_inflated_bytes; /* of a compressed FITS file, or of the tiles of one frame */
} lk_read_options;

typedef struct lk_reader lk_reader;

/*
 * Opens a file for its frames, or for its dark, flat or mask. Refuses a colour picture, whose
 * planes are neither. The error does not repeat the path.
 */
lk_reader *lk_reader_open(const char *path, lk_read_options options, lk_error *error);
lk_reader *lk_reader_open_role(const char *path, lk_image_role role, lk_read_options options,
                               lk_error *error);
/* For work on each plane by itself, so they may be colours too. */
lk_reader *lk_reader_open_planes(const char *path, lk_read_options options, lk_error *error);
/* Accepts NULL. */
void lk_reader_close(lk_reader *self);

lk_contents lk_reader_contents(const lk_reader *self);

/* Whether the first frame's cards hold for a cube of all the frames, third axis included. */
bool lk_reader_is_plain_cube(const lk_reader *self);

/* What tells one sequence of files from the next. */
typedef struct lk_origin {
    lk_setup setup;
    double burst; /* stands for its BURST card, which luckyd writes: equal if that is */
} lk_origin;

/* That of the first frame, without reading its whole header. */
bool lk_reader_origin(lk_reader *self, const lk_card_names *group_by, lk_origin *origin,
                      lk_error *error);

/* Why frames may be lost beyond those that it gives, which are sound. Or NULL. */
const char *lk_reader_damage(const lk_reader *self);

/* What else the user should know, such as that the capture crashed. Or NULL. */
const char *lk_reader_warning(const lk_reader *self);

/*
 * Reads a frame into `pixels`, as the type of `frame`, which must hold the file's. Sets the frame's
 * pixels, digest, time and cards; the cards last until the next call.
 */
bool lk_reader_read(lk_reader *self, int64_t number, void *pixels, lk_frame *frame,
                    lk_error *error);
