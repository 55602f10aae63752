#include "daemon/formats/fits/inventory.h"

#include <fitsio2.h>
#include <stdlib.h>

#include "daemon/formats/fits/inflate.h"
#include "daemon/formats/fits/library.h"
#include "daemon/formats/fits/planes.h"
#include "daemon/formats/raster_cards.h"

/* Counts the planes of the current HDU, and gives their size. It has none unless it is an image. */
static void measure_hdu(fitsfile *file, lk_fits_hdu *image, LONGLONG *rows, LONGLONG *cols,
                        int *status)
{
    int kind = 0, axes = 0;
    LONGLONG lengths[LK_FITS_MOST_AXES] = {0};
    if (fits_get_hdu_type(file, &kind, status) || kind != IMAGE_HDU ||
        fits_get_img_paramll(file, LK_FITS_MOST_AXES, NULL, &axes, lengths, status) || axes < 2 ||
        axes > LK_FITS_MOST_AXES || lengths[0] == 0 || lengths[1] == 0)
        return;

    /* An axis of length 1 holds no place, wherever it stands, while two others are left. */
    image->planes = 1;
    for (int i = 0, kept = 0; i < axes; i++) {
        if (lengths[i] == 1 && kept + (axes - i) > 2)
            continue;
        if (++kept <= 2) {
            *(kept == 1 ? cols : rows) = lengths[i];
            continue;
        }
        image->plane_axes[image->plane_axis_count++] = (lk_fits_axis){i + 1, lengths[i]};
        if (__builtin_mul_overflow(image->planes, lengths[i], &image->planes) ||
            image->planes > INT32_MAX)
            image->planes = INT32_MAX; /* no file is that long, which the caller will find */
    }
}

static bool fail_truncated(const lk_fits_inventory *self, long double needed, lk_error *error)
{
    return lk_fail(error, "the file is truncated: its header needs %.0Lf bytes and it has %lld",
                   needed, self->size);
}

/* What a header says that its image holds. */
typedef struct claim {
    lk_shape shape;
    int64_t planes;
    int pixel_bytes;
} claim;

/* The most pixels that a byte of tiles can stand for, in planes of that many. */
static long double most_pixels_a_byte(const FITSfile *table, int64_t plane_pixels)
{
    enum {
        RICE_LEAST_BITS = 3,       /* for a block of pixels */
        RICE_LONGEST_BLOCK = 256,  /* the standard has 16 and 32 */
        PLIO_LONGEST_RUN = 4096,   /* in two bytes */
        HCOMPRESS_LEAST_BYTES = 25 /* the header of a tile, which is at most a plane */
    };
    switch (table->compress_type) {
    case RICE_1:
        return 8.0L * LK_MIN(table->rice_blocksize, RICE_LONGEST_BLOCK) / RICE_LEAST_BITS;
    case PLIO_1:
        return PLIO_LONGEST_RUN / 2.0L;
    case HCOMPRESS_1:
        return (long double)plane_pixels / HCOMPRESS_LEAST_BYTES;
    default:
        return LK_GZIP_MOST_RATIO;
    }
}

/* cfitsio inflates a whole tile for any pixel of it, and keeps a row of tiles. */
static bool check_tiles(const lk_fits_inventory *self, claim image, long double stored_bytes,
                        lk_error *error)
{
    const FITSfile *table = self->file->Fptr;
    const int64_t plane_pixels = (int64_t)image.shape.rows * image.shape.cols;
    const long double pixels = (long double)plane_pixels * image.planes;
    if (pixels > stored_bytes * most_pixels_a_byte(table, plane_pixels))
        return lk_fail(error,
                       "the file is truncated: its header claims %.0Lf pixels, which its %.0Lf "
                       "bytes of tiles cannot hold",
                       pixels, stored_bytes);
    long double bytes = image.pixel_bytes;
    for (int axis = 0, sides = 0; axis < table->zndim; axis++) {
        const bool is_side = table->znaxis[axis] > 1 && sides++ < 2;
        bytes *= LK_MAX(table->tilesize[axis], is_side ? table->znaxis[axis] : 1);
    }
    return lk_fits_check_inflated("the tiles of one frame", bytes, self->most_inflated_bytes,
                                  error);
}

/* cfitsio opens a cut or absurd file without complaint, so look for the end of the data. */
static bool check_whole(const lk_fits_inventory *self, claim image, lk_error *error)
{
    const FITSfile *table = self->file->Fptr;
    LONGLONG start = 0;
    int status = 0;
    fits_get_hduaddrll(self->file, NULL, &start, NULL, &status);
    const bool tiled = fits_is_compressed_image(self->file, &status);
    const long double bytes =
        tiled ? (long double)table->rowlength * table->numrows + table->heapsize
              : (long double)image.planes * image.shape.rows * image.shape.cols * image.pixel_bytes;
    if (start + bytes > self->size)
        return fail_truncated(self, start + bytes, error);
    return !tiled || check_tiles(self, image, bytes, error);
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
    self->raster.bayer |= raster.bayer;
    self->raster.is_mono |= raster.is_mono;
    if (raster.unusable)
        self->raster.unusable = raster.unusable;
    if (raster.row_order != LK_ROWS_UNSTATED)
        self->raster.row_order = raster.row_order;
    json_decref(cards);
}

/* How well an image suits: the higher, the better. */
static int preference_of(const lk_fits_inventory *self, const lk_fits_hdu *image)
{
    return image->label.role == self->wanted ? 2 : image->label.role == LK_ROLE_FRAMES;
}

/* Whether an image of that size is more of what the first one holds. */
static bool is_like_first(const lk_fits_inventory *self, const lk_fits_hdu *image, LONGLONG rows,
                          LONGLONG cols)
{
    const lk_image_label first = self->images[0].label, own = image->label;
    return rows == self->format.shape.rows && cols == self->format.shape.cols &&
           own.role == first.role && (own.is_science || !own.is_named || !first.is_science);
}

static bool add_hdu(lk_fits_inventory *self, int hdu, lk_error *error)
{
    lk_fits_hdu image = {.number = hdu};
    LONGLONG rows = 0, cols = 0;
    int status = 0;
    measure_hdu(self->file, &image, &rows, &cols, &status);
    if (hdu == 1)
        note_raster(self);
    if (image.planes == 0)
        return lk_fits_check(status, "cannot read a header", error);
    image.label = lk_image_label_read(self->file);
    if (self->image_count > 0 && preference_of(self, &image) > preference_of(self, self->images))
        self->frame_count = self->image_count = 0;
    if (self->image_count > 0 && !is_like_first(self, &image, rows, cols))
        return true;
    if (self->image_count == 0) {
        if (hdu > 1)
            note_raster(self);
        self->meaning = lk_plane_meaning_read(self->file, &self->colour_evidence);
    }
    if (rows > LK_MAX_SIDE || cols > LK_MAX_SIDE)
        return lk_fail(error, "its image is %lld x %lld; the limit is %d pixels a side", rows, cols,
                       LK_MAX_SIDE);
    if (!lk_fits_scaling_read(&image.scaling, self->file, error) ||
        !check_whole(self,
                     (claim){{(int)rows, (int)cols}, image.planes, abs(image.scaling.bitpix) / 8},
                     error))
        return false;

    lk_fits_hdu *images = reallocarray(self->images, self->image_count + 1, sizeof *images);
    if (!images)
        return lk_fail_memory(error);
    const lk_pixel_type type = lk_fits_scaling_type(&image.scaling);
    self->format.type = self->image_count ? lk_pixel_type_holding(type, self->format.type) : type;
    self->format.shape = (lk_shape){(int)rows, (int)cols};
    self->images = images;
    self->images[self->image_count++] = image;
    self->frame_count += image.planes;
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
        return fail_truncated(self, (long double)end, error);
    return is_padding(self->file->Fptr, end, self->size) ||
           lk_fail(error,
                   "extension %d is damaged or truncated: the last %lld bytes cannot be read",
                   hdu - 1, self->size - end);
}

/* Whether the images are the three colours of a picture, in an extension each. */
static bool are_named_after_colours(const lk_fits_inventory *self)
{
    bool red = false, green = false, blue = false;
    for (int i = 0; i < self->image_count; i++) {
        const char colour = self->images[i].label.colour;
        if (!colour)
            return false;
        red |= colour == 'R';
        green |= colour == 'G';
        blue |= colour == 'B';
    }
    return red && green && blue;
}

bool lk_fits_inventory_take(lk_fits_inventory *self, fitsfile *file, LONGLONG size,
                            lk_image_role wanted, size_t most_inflated_bytes, lk_error *error)
{
    *self = (lk_fits_inventory){
        .file = file, .size = size, .wanted = wanted, .most_inflated_bytes = most_inflated_bytes};
    const bool whole = add_hdus(self, &self->damage);
    if (self->has_tables) {
        self->meaning = LK_PLANES_ARE_FRAMES;
    } else if (are_named_after_colours(self)) {
        self->meaning = LK_PLANES_ARE_COLOURS;
        self->colour_evidence = "EXTNAME";
    }
    if (self->image_count > 0)
        return true;
    return lk_fail(error, "%s",
                   whole ? "it holds no image of two or more axes" : self->damage.text);
}
