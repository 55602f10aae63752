#include "daemon/formats/fits/image_list.h"

#include <fitsio2.h>
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/formats/fits/cfitsio.h"
#include "daemon/formats/fits/cube_cards.h"
#include "daemon/formats/fits/decompress.h"
#include "daemon/formats/frame_cards.h"

/* An image of 3 x W x H is interleaved RGB only if W and H both exceed this many pixels. */
enum { MIN_INTERLEAVED_SIDE = 16 };

/* Makes a pattern for text in which one of `words`, or its plural, stands between non-letters. */
#define WITH_WORD(words) "?(*[!A-Z])@(" words ")?(S)?([!A-Z]*)"

/* The first pattern that matches counts, so DARK_ERR is not a dark. */
static const struct {
    const char *pattern;
    lk_image_role role;
} named_roles[] = {
    {WITH_WORD("UNCERT*|ERR|ERROR|SIG|SIGMA|STD|STDDEV|STDEV|RMS|NOISE|SNR|?(I|INV)VAR|VARIANCE|"
               "STAT|WEIGHT|WHT|WGT|CTX|CON|CONTEXT|CONF|COVERAGE|EXPMAP|FOOTPRINT|NUM|COUNTMAP|"
               "PSF|BKG|BACKGROUND|REJECTION|THUMBNAIL|PREVIEW|BIAS|@(ERR|VAR|RMS|WEIGHT)MAP"),
     LK_ROLE_AUXILIARY},
    {WITH_WORD("*MASK|MSK|BPM|BADPIX*|?(PIXEL|GROUP)DQ|QUAL|QUALITY|FLAG"), LK_ROLE_MASK},
    {WITH_WORD("DARK"), LK_ROLE_DARK},
    {WITH_WORD("FLAT"), LK_ROLE_FLAT},
};

/* Reads a card's string in upper case, or "" if there is no such card. */
static void read_text(fitsfile *file, const char *name, char text[FLEN_VALUE])
{
    if (fits_read_key_str(file, name, text, NULL, &(int){0}) != 0)
        text[0] = '\0';
    lk_text_to_upper(text);
}

static bool card_matches(fitsfile *file, const char *name, const char *pattern)
{
    char text[FLEN_VALUE];
    read_text(file, name, text);
    return lk_card_matches(pattern, text);
}

static lk_image_role role_of_name(const char *name)
{
    for (int i = 0; name[0] && i < LK_LENGTH(named_roles); i++)
        if (lk_card_matches(named_roles[i].pattern, name))
            return named_roles[i].role;
    return LK_ROLE_FRAMES;
}

static lk_image_label read_label(fitsfile *file)
{
    char name[FLEN_VALUE], class[FLEN_VALUE];
    read_text(file, "EXTNAME", name);
    if (!name[0])
        return (lk_image_label){.role = LK_ROLE_FRAMES};
    read_text(file, "HDUCLAS2", class); /* ESO writes DATA, ERROR or QUALITY here. */
    const lk_image_role role = role_of_name(name);
    return (lk_image_label){
        .role = role != LK_ROLE_FRAMES ? role : role_of_name(class),
        .is_named = true,
        .is_science = lk_card_matches(WITH_WORD("SCI|SCIENCE"), name),
        .colour = (char)(lk_card_matches("@(R?(ED)|G?(REEN)|B?(LUE))", name) ? name[0] : 0),
    };
}

/* Returns the name of a card which says that three planes are colours, or NULL. */
static const char *colour_card(fitsfile *file)
{
    static const char *const spaces[] = {"CSPACE", "COLORSPC", "COLORTYP"};
    static const char *const writers[] = {"PROGRAM", "CREATOR", "SWCREATE", "SWMODIFY", "SOFTWARE"};
    /* These programs write a third axis only for colours, and most do not label it. */
    static const char programs[] = "*@(SIRIL|PIXINSIGHT|MAXIM|DEEPSKYSTACKER|ASTAP|"
                                   "ASTRO?( )PIXEL?( )PROCESSOR|GRAXPERT|NEBULOSITY)*";
    for (int i = 0; i < LK_LENGTH(spaces); i++)
        if (card_matches(file, spaces[i], "*@(RGB|BGR|XYZ)*"))
            return spaces[i];
    for (int i = 0; i < LK_LENGTH(writers); i++)
        if (card_matches(file, writers[i], programs))
            return writers[i];
    return NULL;
}

static lk_plane_meaning read_plane_meaning(fitsfile *file, const char **evidence)
{
    int axes = 0;
    LONGLONG lengths[3] = {0};
    fits_get_img_paramll(file, LK_LENGTH(lengths), NULL, &axes, lengths, &(int){0});
    if (axes == 3 && lengths[0] == 3 && LK_MIN(lengths[1], lengths[2]) > MIN_INTERLEAVED_SIDE) {
        *evidence = "NAXIS1 of 3";
        return LK_PLANES_ARE_COLOURS;
    }
    if (lengths[2] != 3 && lengths[2] != 4) /* A fourth plane would be opacity. */
        return LK_PLANES_ARE_FRAMES;

    char axis[FLEN_VALUE];
    read_text(file, "CTYPE3", axis);
    *evidence = "CTYPE3";
    if (lk_card_matches("@(RGB|BGR|COLOR|COLOUR)*", axis))
        return LK_PLANES_ARE_COLOURS;
    if (lengths[2] != 3 || !lk_card_matches("?(LINEAR|PIXEL)", axis))
        return LK_PLANES_ARE_FRAMES;
    *evidence = colour_card(file);
    return *evidence ? LK_PLANES_ARE_COLOURS : LK_PLANES_UNSTATED;
}

/* Counts the planes of the current HDU and gives their size. An HDU that is no image has none. */
static void measure_hdu(fitsfile *file, lk_fits_hdu *image, int *status)
{
    int kind = 0, axes = 0;
    LONGLONG lengths[LK_FITS_MAX_AXES] = {0};
    if (fits_get_hdu_type(file, &kind, status) || kind != IMAGE_HDU ||
        fits_get_img_paramll(file, LK_FITS_MAX_AXES, NULL, &axes, lengths, status) || axes < 2 ||
        axes > LK_FITS_MAX_AXES || lengths[0] == 0 || lengths[1] == 0)
        return;

    /* An axis of length 1 is skipped wherever it stands, as long as two other axes are left. */
    image->planes = 1;
    for (int i = 0, kept = 0; i < axes; i++) {
        if (lengths[i] == 1 && kept + (axes - i) > 2)
            continue;
        if (++kept <= 2) {
            *(kept == 1 ? &image->cols : &image->rows) = lengths[i];
            continue;
        }
        image->plane_axes.at[image->plane_axes.count++] = (lk_fits_axis){i + 1, lengths[i]};
        if (__builtin_mul_overflow(image->planes, lengths[i], &image->planes) ||
            image->planes > INT32_MAX)
            image->planes = INT32_MAX; /* No file is that long, so it is reported as truncated. */
    }
}

static bool fail_truncated(const lk_fits_image_list *self, long double needed, lk_error *error)
{
    return lk_fail(error, "the file is truncated: its header needs %.0Lf bytes and it has %lld",
                   needed, self->size);
}

/* Returns the most pixels that one byte of compressed tiles can stand for. */
static long double max_pixels_per_byte(const FITSfile *table, int64_t plane_pixels)
{
    enum {
        GZIP_MAX_RATIO = 1032,   /* it spends two bits on a run of 258 bytes */
        RICE_MIN_BITS = 3,       /* that code one block of pixels */
        RICE_MAX_BLOCK = 256,    /* the standard has 16 and 32 */
        PLIO_MAX_RUN = 4096,     /* pixels that two bytes can code */
        HCOMPRESS_MIN_BYTES = 25 /* the header of a tile, which is at most a plane */
    };
    switch (table->compress_type) {
    case RICE_1:
        return 8.0L * LK_MIN(table->rice_blocksize, RICE_MAX_BLOCK) / RICE_MIN_BITS;
    case PLIO_1:
        return PLIO_MAX_RUN / 2.0L;
    case HCOMPRESS_1:
        return (long double)plane_pixels / HCOMPRESS_MIN_BYTES;
    default:
        return GZIP_MAX_RATIO;
    }
}

/* cfitsio decompresses a whole tile for any pixel of it, and keeps a row of tiles in memory. */
static bool check_tiles(const lk_fits_image_list *self, const lk_fits_hdu *image,
                        long double stored_bytes, lk_error *error)
{
    const FITSfile *table = self->file->Fptr;
    const int64_t plane_pixels = image->rows * image->cols;
    const long double pixels = (long double)plane_pixels * image->planes;
    if (pixels > stored_bytes * max_pixels_per_byte(table, plane_pixels))
        return lk_fail(error,
                       "the file is truncated: its header claims %.0Lf pixels, which its %.0Lf "
                       "bytes of tiles cannot hold",
                       pixels, stored_bytes);
    long double bytes = abs(image->scaling.bitpix) / 8.0L;
    for (int axis = 0, sides = 0; axis < table->zndim; axis++) {
        const bool is_side = table->znaxis[axis] > 1 && sides++ < 2;
        bytes *= LK_MAX(table->tilesize[axis], is_side ? table->znaxis[axis] : 1);
    }
    return lk_fits_check_decompressed_size("the tiles of one frame", bytes,
                                           self->max_decompressed_bytes, error);
}

/* cfitsio opens a truncated or absurd file without complaint, so this checks where the data end. */
static bool check_not_truncated(const lk_fits_image_list *self, const lk_fits_hdu *image,
                                lk_error *error)
{
    const FITSfile *table = self->file->Fptr;
    LONGLONG start = 0;
    int status = 0;
    fits_get_hduaddrll(self->file, NULL, &start, NULL, &status);
    const bool tiled = fits_is_compressed_image(self->file, &status);
    const long double bytes = tiled
                                  ? (long double)table->rowlength * table->numrows + table->heapsize
                                  : (long double)image->planes * image->rows * image->cols *
                                        abs(image->scaling.bitpix) / 8;
    if (start + bytes > self->size)
        return fail_truncated(self, start + bytes, error);
    return !tiled || check_tiles(self, image, bytes, error);
}

/* Adds to `pixel_layout` the Bayer pattern and row order that the current HDU's cards give. */
static void read_pixel_layout(lk_fits_image_list *self)
{
    static const char *const names[] = {"BAYERPAT", "COLORTYP", "ROWORDER"};
    json_t *cards = json_object();
    for (int i = 0; i < LK_LENGTH(names); i++) {
        char text[FLEN_VALUE];
        if (fits_read_keyword(self->file, names[i], text, NULL, &(int){0}) == 0)
            json_object_set_new(cards, names[i], json_string(text));
    }
    const lk_pixel_layout pixel_layout = lk_pixel_layout_of_cards(cards);
    self->pixel_layout.bayer |= pixel_layout.bayer;
    self->pixel_layout.is_mono |= pixel_layout.is_mono;
    if (pixel_layout.unusable)
        self->pixel_layout.unusable = pixel_layout.unusable;
    if (pixel_layout.row_order != LK_ROWS_UNSTATED)
        self->pixel_layout.row_order = pixel_layout.row_order;
    json_decref(cards);
}

/* Returns 2 for an image of the wanted role, 1 for plain frames and 0 for any other. */
static int preference_of(const lk_fits_image_list *self, const lk_fits_hdu *image)
{
    return image->label.role == self->wanted ? 2 : image->label.role == LK_ROLE_FRAMES;
}

/* Returns whether `image` holds more frames of the same kind as the first listed image. */
static bool is_like_first(const lk_fits_image_list *self, const lk_fits_hdu *image)
{
    const lk_image_label first = self->images[0].label, own = image->label;
    return image->rows == self->images->rows && image->cols == self->images->cols &&
           own.role == first.role && (own.is_science || !own.is_named || !first.is_science);
}

static bool add_hdu(lk_fits_image_list *self, int hdu, lk_error *error)
{
    lk_fits_hdu image = {.number = hdu};
    int status = 0;
    measure_hdu(self->file, &image, &status);
    if (hdu == 1)
        read_pixel_layout(self);
    if (image.planes == 0)
        return lk_cfitsio_check(status, "cannot read a header", error);
    image.label = read_label(self->file);
    if (self->image_count > 0 && preference_of(self, &image) > preference_of(self, self->images))
        self->frame_count = self->image_count = 0;
    if (self->image_count > 0 && !is_like_first(self, &image))
        return true;
    if (self->image_count == 0) {
        if (hdu > 1)
            read_pixel_layout(self);
        self->meaning = read_plane_meaning(self->file, &self->colour_evidence);
    }
    if (LK_MAX(image.rows, image.cols) > LK_MAX_SIDE)
        return lk_fail(error,
                       "its image is %" PRId64 " x %" PRId64 "; the limit is %d pixels a side",
                       image.rows, image.cols, LK_MAX_SIDE);
    if (!lk_fits_scaling_read(&image.scaling, self->file, error) ||
        !check_not_truncated(self, &image, error))
        return false;

    lk_fits_hdu *images = reallocarray(self->images, self->image_count + 1, sizeof *images);
    if (!images)
        return lk_fail_memory(error);
    const lk_pixel_type type = lk_fits_scaling_type(&image.scaling);
    self->format.type = self->image_count ? lk_pixel_type_holding(type, self->format.type) : type;
    self->format.shape = (lk_shape){(int)image.rows, (int)image.cols};
    self->images = images;
    self->images[self->image_count++] = image;
    self->frame_count += image.planes;
    return true;
}

/*
 * Returns whether the bytes from `from` to `end` are blank, or are less than a block and not the
 * start of an extension. It reads beneath cfitsio's buffers, which take only whole blocks.
 */
static bool is_padding(FITSfile *file, LONGLONG from, LONGLONG end)
{
    const bool is_short = end - from < IOBUFLEN;
    int status = 0;
    for (char block[IOBUFLEN]; from < end; from += IOBUFLEN) {
        const long size = (long)LK_MIN(end - from, IOBUFLEN);
        file->io_pos = -1; /* This makes cfitsio seek before its own next read. */
        if (ffseek(file, from) || ffread(file, size, block, &status))
            return false;
        if (is_short)
            return memcmp(block, "XTENSION", LK_MIN(size, 8)) != 0;
        for (long i = 0; i < size; i++)
            if (!strchr(" \r\n", block[i])) /* `strchr` matches a zero byte too. */
                return false;
    }
    return true;
}

static bool add_hdus(lk_fits_image_list *self, lk_error *error)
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

    /* cfitsio mistakes much that it cannot read for the end of the file, so check what is left. */
    if (end - IOBUFLEN >= self->size)
        return fail_truncated(self, (long double)end, error);
    return is_padding(self->file->Fptr, end, self->size) ||
           lk_fail(error,
                   "extension %d is damaged or truncated: the last %lld bytes cannot be read",
                   hdu - 1, self->size - end);
}

/* Returns whether the images are the three colours of one picture, each in its own extension. */
static bool are_named_after_colours(const lk_fits_image_list *self)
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

bool lk_fits_image_list_read(lk_fits_image_list *self, fitsfile *file, LONGLONG size,
                             lk_image_role wanted, size_t max_decompressed_bytes, lk_error *error)
{
    *self = (lk_fits_image_list){.file = file,
                                 .size = size,
                                 .wanted = wanted,
                                 .max_decompressed_bytes = max_decompressed_bytes};
    const bool is_intact = add_hdus(self, &self->damage);
    if (self->has_tables) {
        self->meaning = LK_PLANES_ARE_FRAMES;
    } else if (are_named_after_colours(self)) {
        self->meaning = LK_PLANES_ARE_COLOURS;
        self->colour_evidence = "EXTNAME";
    }
    if (self->image_count > 0)
        return true;
    return lk_fail(error, "%s",
                   is_intact ? "it holds no image of two or more axes" : self->damage.text);
}
