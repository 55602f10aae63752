/*
 * Turns frames into the 16-bit pictures that TIFF, PNG and SER files hold, and writes those files.
 * All three formats begin with the top row. Only the main thread uses this.
 */
#pragma once

#include "daemon/formats/ser.h"
#include "tools/lucky/output_file.h"

/* The values that become black and white. If it starts zeroed, it keeps 0 within its range. */
typedef struct lk_grey_scale {
    double black, white;
} lk_grey_scale;

/* Widens the scale so that it clips none of the finite `pixels`. */
void lk_grey_scale_widen(lk_grey_scale *self, const float *pixels, lk_shape shape);

/* A frame with what is needed to show it. Its pointers are borrowed. */
typedef struct lk_picture {
    const float *pixels; /* One that is not finite becomes black. */
    lk_shape shape;
    const json_t *cards; /* for its row order, Bayer pattern and instrument */
    const char *time;    /* in UTC; or empty */
    lk_grey_scale scale;
} lk_picture;

/* Each writes a new file. Its description gives the time, the scale and any Bayer pattern. */
bool lk_picture_save_tiff(const lk_picture *self, const char *path, lk_error *error);
bool lk_picture_save_png(const lk_picture *self, const char *path, lk_error *error);

/* The caller sets the first two members, and zeroes the rest. */
typedef struct lk_movie {
    const char *path;
    bool is_8_bit;
    bool is_open;
    lk_ser_writer writer;
} lk_movie;

/* Appends a picture of the first one's shape to a SER file. `lk_movie_end` must follow. */
bool lk_movie_add(lk_movie *self, const lk_picture *picture, lk_error *error);
/* Completes the file if `ok`, and otherwise removes it. */
bool lk_movie_end(lk_movie *self, bool ok, lk_error *error);
