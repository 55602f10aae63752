#include "daemon/io/fits/inventory.h"

#include <fitsio2.h>
#include <stdlib.h>

#include "daemon/io/fits/library.h"
#include "daemon/io/fits/planes.h"
#include "daemon/io/raster.h"

enum { MOST_AXES = 9 };

/* How many planes the current HDU has, and their size: none, unless it is an image. */
static int64_t measure_hdu(fitsfile *file, LONGLONG *rows, LONGLONG *cols, int *status)
{
    int kind = 0, axes = 0;
    LONGLONG lengths[MOST_AXES] = {0};
    if (fits_get_hdu_type(file, &kind, status) || kind != IMAGE_HDU ||
        fits_get_img_paramll(file, MOST_AXES, NULL, &axes, lengths, status) || axes < 2 ||
        axes > MOST_AXES || lengths[0] == 0 || lengths[1] == 0)
        return 0;

    /* An axis of length 1 holds no place, wherever it stands, while two others are left. */
    int kept = 0;
    for (int i = 0; i < axes; i++)
        if (lengths[i] != 1 || kept + (axes - i) <= 2)
            lengths[kept++] = lengths[i];
    *cols = lengths[0];
    *rows = lengths[1];
    int64_t planes = 1;
    for (int i = 2; i < kept; i++)
        if (__builtin_mul_overflow(planes, lengths[i], &planes) || planes > INT32_MAX)
            planes = INT32_MAX; /* no file is that long, which the caller will find */
    return planes;
}

static bool fail_truncated(const lk_fits_inventory *self, LONGLONG needed, lk_error *error)
{
    return lk_fail(error, "the file is truncated: its header needs %lld bytes and it has %lld",
                   needed, self->size);
}

/* cfitsio opens a cut or absurd file without complaint, so look for the end of the data. */
static bool check_whole(const lk_fits_inventory *self, int64_t bytes, lk_error *error)
{
    const FITSfile *table = self->file->Fptr;
    LONGLONG start = 0;
    int status = 0;
    fits_get_hduaddrll(self->file, NULL, &start, NULL, &status);
    const LONGLONG end = start + (fits_is_compressed_image(self->file, &status)
                                      ? table->rowlength * table->numrows + table->heapsize
                                      : bytes);
    return end <= self->size || fail_truncated(self, end, error);
}

/* Notes those cards of the current HDU that lk_raster_of goes by. */
static void note_raster(lk_fits_inventory *self)
{
    static const char *const names[] = {"BAYERPAT", "COLORTYP", "ROWORDER"};
    json_t *cards = json_object();
    for (int i = 0; i < LK_LENGTH(names); i++) {
        char text[FLEN_VALUE];
        if (fits_read_keyword(self->file, names[i], text, NULL, &(int){0}) == 0)
            json_object_set_new(cards, names[i], json_string(text));
    }
    const lk_raster raster = lk_raster_of(cards);
    self->raster.mosaic |= raster.mosaic;
    if (raster.row_order != LK_ROWS_UNSTATED)
        self->raster.row_order = raster.row_order;
    json_decref(cards);
}

static bool add_hdu(lk_fits_inventory *self, int hdu, lk_error *error)
{
    LONGLONG rows = 0, cols = 0;
    int status = 0;
    const int64_t planes = measure_hdu(self->file, &rows, &cols, &status);
    const lk_shape first = self->format.shape;
    if (hdu == 1 || (planes > 0 && self->image_count == 0))
        note_raster(self);
    if (planes == 0 || (self->image_count > 0 && (rows != first.rows || cols != first.cols)))
        return lk_fits_check(status, "cannot read a header", error);
    if (rows > LK_MAX_SIDE || cols > LK_MAX_SIDE)
        return lk_fail(error, "its image is %lld x %lld; the limit is %d pixels a side", rows, cols,
                       LK_MAX_SIDE);
    lk_fits_scaling scaling;
    if (!lk_fits_scaling_read(&scaling, self->file, error) ||
        !check_whole(self, planes * rows * cols * (abs(scaling.bitpix) / 8), error))
        return false;

    lk_fits_hdu *images = reallocarray(self->images, self->image_count + 1, sizeof *images);
    if (!images)
        return lk_fail_memory(error);
    const lk_pixel_type type = lk_fits_scaling_type(&scaling);
    self->format.type = self->image_count ? lk_pixel_type_holding(type, self->format.type) : type;
    self->format.shape = (lk_shape){(int)rows, (int)cols};
    self->images = images;
    self->images[self->image_count++] = (lk_fits_hdu){hdu, planes, scaling};
    self->frame_count += planes;
    return true;
}

/*
 * Whether the rest is blank, or is less than a block and not the start of an extension. Reads
 * beneath cfitsio's buffers, which take only whole blocks.
 */
static bool is_padding(FITSfile *file, LONGLONG from, LONGLONG end)
{
    const bool brief = end - from < IOBUFLEN;
    int status = 0;
    for (char block[IOBUFLEN]; from < end; from += IOBUFLEN) {
        const long size = (long)LK_MIN(end - from, IOBUFLEN);
        file->io_pos = -1; /* so that cfitsio seeks before its own next read */
        if (ffseek(file, from) || ffread(file, size, block, &status))
            return false;
        if (brief)
            return memcmp(block, "XTENSION", LK_MIN(size, 8)) != 0;
        for (long i = 0; i < size; i++)
            if (!strchr(" \r\n", block[i])) /* which finds a zero too */
                return false;
    }
    return true;
}

static bool add_hdus(lk_fits_inventory *self, lk_error *error)
{
    LONGLONG end = 0;
    int status = 0, hdu = 1;
    for (; fits_movabs_hdu(self->file, hdu, NULL, &status) == 0; hdu++) {
        if (!add_hdu(self, hdu, error))
            return hdu > 1 && lk_fail_prefix(error, "extension %d", hdu - 1);
        fits_get_hduaddrll(self->file, NULL, NULL, &end, &status);
    }
    fits_clear_errmsg();
    const lk_fits_hdu *only = self->image_count == 1 ? self->images : NULL;
    self->has_tables = only && only->number + 2 < hdu &&
                       lk_cube_has_tables(self->file, only->number, only->planes);

    /* cfitsio takes much that it cannot read for the end of the file, so see what is left. */
    if (end - IOBUFLEN >= self->size)
        return fail_truncated(self, end, error);
    return is_padding(self->file->Fptr, end, self->size) ||
           lk_fail(error,
                   "extension %d is damaged or truncated: the last %lld bytes cannot be read",
                   hdu - 1, self->size - end);
}

bool lk_fits_inventory_take(lk_fits_inventory *self, fitsfile *file, LONGLONG size, lk_error *error)
{
    *self = (lk_fits_inventory){.file = file, .size = size};
    const bool whole = add_hdus(self, &self->damage);
    if (self->image_count > 0)
        return true;
    return lk_fail(error, "%s",
                   whole ? "it holds no image of two or more axes" : self->damage.text);
}
