/*
 * Finds the HDUs of an open FITS file that hold its frames, and checks that the file is complete.
 * It skips error maps, masks and other images that are not frames, and recognises RGB pictures by
 * their headers. One thread at a time may use a list and its file.
 */
#pragma once

#include "daemon/formats/file_info.h"
#include "daemon/formats/fits/pixels.h"
#include "daemon/formats/fits/wcs.h"

/* What an image's EXTNAME and HDUCLAS2 say about it. */
typedef struct lk_image_label {
    lk_image_role role;
    bool is_named;   /* it has an EXTNAME */
    bool is_science; /* its name is SCI, so the file's images with other names are not frames */
    char colour;     /* 'R', 'G' or 'B' if it is named after a colour, and otherwise 0 */
} lk_image_label;

typedef struct lk_fits_hdu {
    int number; /* from 1 */
    int64_t planes, rows, cols;
    lk_plane_axes plane_axes;
    lk_fits_scaling scaling;
    lk_image_label label;
} lk_fits_hdu;

typedef struct lk_fits_image_list {
    /* These four members are the arguments of `lk_fits_image_list_read`. */
    fitsfile *file; /* borrowed */
    LONGLONG size;
    lk_image_role wanted;
    size_t max_decompressed_bytes;

    lk_format format; /* its type holds the pixels of every listed image */
    lk_pixel_layout pixel_layout;
    int64_t frame_count;
    lk_fits_hdu *images; /* the caller frees this array, even after a failure */
    int image_count;
    lk_error damage; /* why the rest of the file after `images` is unreadable, or "" */
    bool has_tables; /* the file is one cube with luckyd's FRAMES and CARDS tables */
    lk_plane_meaning meaning;
    const char *colour_evidence; /* for `LK_PLANES_ARE_COLOURS`, the card that says so */
} lk_fits_image_list;

/*
 * Lists the images of the `wanted` role. If there are none it lists the plain frames, and failing
 * those, the images that are like the first. `size` is the file's size without any added padding.
 * `max_decompressed_bytes` limits the tiles from which one frame is read. It fails if no image is
 * readable.
 */
bool lk_fits_image_list_read(lk_fits_image_list *self, fitsfile *file, LONGLONG size,
                             lk_image_role wanted, size_t max_decompressed_bytes, lk_error *error);
