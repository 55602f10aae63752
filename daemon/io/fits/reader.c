#include "daemon/io/fits/reader.h"

#include <fitsio2.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/io/clock.h"
#include "daemon/io/fits/keywords.h"
#include "daemon/io/fits/library.h"
#include "daemon/io/text.h"

enum { MOST_AXES = 9 };

typedef struct image {
    int hdu;
    int64_t planes;
} image;

struct lk_fits_reader {
    fitsfile *file;
    lk_format format;
    int64_t frame_count;
    image *images;
    int image_count;
    lk_error damage; /* what follows the images, or empty */

    int described_hdu; /* whose header the next two come from */
    char *cards;
    char time[LK_TIME_SIZE];
};

/* The type that holds every value of the current HDU. */
static lk_pixel_type type_of(fitsfile *file, int *status)
{
    int bitpix = 0, absent = 0;
    double scale = 1, zero = 0, blank;
    fits_get_img_type(file, &bitpix, status);
    fits_read_key_dbl(file, "BSCALE", &scale, NULL, &(int){0});
    fits_read_key_dbl(file, "BZERO", &zero, NULL, &(int){0});
    fits_read_key_dbl(file, "BLANK", &blank, NULL, &absent);

    const bool plain = scale == 1 && zero == 0;
    if (bitpix < 0)
        return bitpix == FLOAT_IMG && plain ? LK_FLOAT32 : LK_FLOAT64;
    const bool is_unsigned = scale == 1 && bitpix > 8 && zero == ldexp(1, bitpix - 1);
    if (bitpix == LONGLONG_IMG || !(plain || is_unsigned))
        return LK_FLOAT64;
    if (!absent)
        return bitpix == LONG_IMG ? LK_FLOAT64 : LK_FLOAT32;
    if (bitpix == LONG_IMG)
        return plain ? LK_INT32 : LK_UINT32;
    return bitpix == BYTE_IMG ? LK_UINT8 : plain ? LK_INT16 : LK_UINT16;
}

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

/* cfitsio opens a cut or absurd file without complaint, so look for the end of the data. */
static bool check_whole(fitsfile *file, int64_t pixels, lk_error *error)
{
    LONGLONG start = 0, end = 0;
    int status = 0, bitpix = 0;
    fits_get_hduaddrll(file, NULL, &start, &end, &status);
    fits_get_img_type(file, &bitpix, &status);
    /* Some writers leave out the last block's padding. */
    end =
        fits_is_compressed_image(file, &status) ? end - IOBUFLEN : start + pixels * abs(bitpix) / 8;
    return end <= file->Fptr->logfilesize ||
           lk_fail(error, "the file is truncated: its header needs %lld bytes and it has %lld", end,
                   file->Fptr->logfilesize);
}

static bool add_hdu(lk_fits_reader *self, int hdu, lk_error *error)
{
    LONGLONG rows = 0, cols = 0;
    int status = 0;
    const int64_t planes = measure_hdu(self->file, &rows, &cols, &status);
    const lk_shape first = self->format.shape;
    if (planes == 0 || (self->image_count > 0 && (rows != first.rows || cols != first.cols)))
        return lk_fits_check(status, "cannot read a header", error);
    if (rows > LK_MAX_SIDE || cols > LK_MAX_SIDE)
        return lk_fail(error, "its image is %lld x %lld; the limit is %d pixels a side", rows, cols,
                       LK_MAX_SIDE);
    if (!check_whole(self->file, planes * rows * cols, error))
        return false;

    image *images = reallocarray(self->images, self->image_count + 1, sizeof *images);
    if (!images)
        return lk_fail_memory(error);
    const lk_pixel_type type = type_of(self->file, &status);
    self->format.type = self->image_count ? lk_pixel_type_holding(type, self->format.type) : type;
    self->format.shape = (lk_shape){(int)rows, (int)cols};
    self->images = images;
    self->images[self->image_count++] = (image){hdu, planes};
    self->frame_count += planes;
    return lk_fits_check(status, "cannot read a header", error);
}

/* Reads beneath cfitsio's buffers, which take only whole blocks, but through its gunzipping. */
static bool is_padding(FITSfile *file, LONGLONG from)
{
    int status = 0;
    for (char block[IOBUFLEN]; from < file->logfilesize; from += IOBUFLEN) {
        const long size = (long)LK_MIN(file->logfilesize - from, IOBUFLEN);
        file->io_pos = -1; /* so that cfitsio seeks before its own next read */
        if (ffseek(file, from) || ffread(file, size, block, &status))
            return false;
        for (long i = 0; i < size; i++)
            if (!strchr(" \r\n", block[i])) /* which finds a zero too */
                return false;
    }
    return true;
}

static bool add_hdus(lk_fits_reader *self, lk_error *error)
{
    LONGLONG end = 0;
    int status = 0, hdu = 1;
    for (; fits_movabs_hdu(self->file, hdu, NULL, &status) == 0; hdu++) {
        if (!add_hdu(self, hdu, error))
            return hdu > 1 && lk_fail_prefix(error, "extension %d", hdu - 1);
        fits_get_hduaddrll(self->file, NULL, NULL, &end, &status);
    }
    fits_clear_errmsg();

    /* cfitsio takes much that it cannot read for the end of the file, so see what is left. */
    const LONGLONG size = self->file->Fptr->logfilesize;
    if (end - IOBUFLEN >= size)
        return lk_fail(error, "the file is truncated: its header needs %lld bytes and it has %lld",
                       end, size);
    return is_padding(self->file->Fptr, end) ||
           lk_fail(error,
                   "extension %d is damaged or truncated: the last %lld bytes cannot be read",
                   hdu - 1, size - end);
}

static bool find_images(lk_fits_reader *self, lk_error *error)
{
    const bool whole = add_hdus(self, &self->damage);
    if (self->image_count > 0)
        return true;
    return lk_fail(error, "%s",
                   whole ? "it holds no image of two or more axes" : self->damage.text);
}

static bool open_file(lk_fits_reader *self, const char *path, lk_error *error)
{
    /* cfitsio would not say why, would wait on a pipe, and would try PATH.gz in its place. */
    struct stat about;
    if (stat(path, &about) != 0 || access(path, R_OK) != 0)
        return lk_fail_errno(error, "cannot read it");
    if (!S_ISREG(about.st_mode) || about.st_size == 0)
        return lk_fail(error, S_ISREG(about.st_mode) ? "it is empty" : "it is not a regular file");

    /* Even as a disk file, a name loses its leading blanks and has a leading ~ expanded. */
    char anchored[FLEN_FILENAME];
    int status = 0;
    if (snprintf(anchored, sizeof anchored, "%s%s", path[0] == '/' ? "" : "./", path) >=
        FLEN_FILENAME)
        return lk_fail(error, "its path is longer than %d bytes", FLEN_FILENAME - 3);
    lk_fits_start();
    fits_open_diskfile(&self->file, anchored, READONLY, &status);
    return lk_fits_check(status, "not a FITS file", error);
}

lk_fits_reader *lk_fits_open(const char *path, lk_error *error)
{
    lk_fits_reader *self = calloc(1, sizeof *self);
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    if (!open_file(self, path, error) || !find_images(self, error)) {
        lk_fits_close(self);
        return NULL;
    }
    return self;
}

void lk_fits_close(lk_fits_reader *self)
{
    if (!self)
        return;
    if (self->file)
        fits_close_file(self->file, &(int){0});
    free(self->images);
    free(self->cards);
    free(self);
}

lk_format lk_fits_format(const lk_fits_reader *self)
{
    return self->format;
}

int64_t lk_fits_frame_count(const lk_fits_reader *self)
{
    return self->frame_count;
}

const char *lk_fits_damage(const lk_fits_reader *self)
{
    return self->damage.text[0] ? self->damage.text : NULL;
}

static const char *text_of(const json_t *cards, const char *name)
{
    const char *text = json_string_value(json_array_get(json_object_get(cards, name), 0));
    return text ? text + strspn(text, " ") : "";
}

/* The start of the exposure, or else its date, or else nothing. */
static void find_time(const json_t *cards, char time[LK_TIME_SIZE])
{
    static const struct {
        const char *date, *of_day; /* older files give the two apart */
    } starts[] = {{"DATE-BEG", "TIME-BEG"}, {"DATE-OBS", "TIME-OBS"}, {"DATE_OBS", "TIME_OBS"}};
    time[0] = '\0';
    for (int i = 0; i < LK_LENGTH(starts) && !strchr(time, 'T'); i++) {
        char joined[2 * FLEN_VALUE];
        const char *date = text_of(cards, starts[i].date);
        snprintf(joined, sizeof joined, "%sT%s", date, text_of(cards, starts[i].of_day));
        if (!lk_time_parse(joined, time))
            lk_time_parse(date, time);
    }
}

static bool describe(lk_fits_reader *self, int hdu, lk_error *error)
{
    json_t *cards = lk_fits_keywords(self->file, hdu, error);
    if (!cards)
        return false;
    find_time(cards, self->time);
    free(self->cards);
    self->cards = json_dumps(cards, JSON_COMPACT);
    self->described_hdu = self->cards ? hdu : 0;
    json_decref(cards);
    return self->cards || lk_fail_memory(error);
}

json_t *lk_fits_cards(lk_fits_reader *self, lk_error *error)
{
    if (!describe(self, self->images->hdu, error))
        return NULL;
    json_t *cards = json_loads(self->cards, 0, NULL);
    if (!cards)
        lk_error_set(error, "out of memory");
    return cards;
}

/* cfitsio would round these to doubles before it adds BZERO, which ruins unsigned ones. */
static bool read_int64(fitsfile *file, int64_t first, int64_t count, void *pixels, lk_error *error)
{
    double scale = 1, zero = 0;
    LONGLONG blank = 0, raw;
    int status = 0, no_blank = 0;
    fits_read_key_dbl(file, "BSCALE", &scale, NULL, &(int){0});
    fits_read_key_dbl(file, "BZERO", &zero, NULL, &(int){0});
    fits_read_key_lnglng(file, "BLANK", &blank, NULL, &no_blank);
    fits_set_bscale(file, 1, 0, &status);
    fits_read_img(file, TLONGLONG, first, count, NULL, pixels, &(int){0}, &status);

    for (char *at = pixels; status == 0 && count > 0; count--, at += sizeof raw) {
        memcpy(&raw, at, sizeof raw);
        const long double value = !no_blank && raw == blank ? NAN : (long double)raw * scale + zero;
        if (scale == 1 && fabsl(value) > 0x1p53L)
            return lk_fail(error,
                           "its 64-bit pixel value %.0Lf is beyond 2^53, so float64 cannot hold it",
                           value);
        memcpy(at, &(double){(double)value}, sizeof(double));
    }
    return lk_fits_check(status, "cannot read its pixels", error);
}

static bool read_plane(fitsfile *file, int hdu, int64_t plane, lk_format format, void *pixels,
                       lk_error *error)
{
    static const int datatypes[LK_PIXEL_TYPES] = {TBYTE, TUSHORT, TSHORT, TINT,
                                                  TUINT, TFLOAT,  TDOUBLE};
    const int64_t count = (int64_t)format.shape.rows * format.shape.cols, first = plane * count + 1;
    int status = 0, bitpix = 0;
    fits_movabs_hdu(file, hdu, NULL, &status);
    fits_get_img_type(file, &bitpix, &status);
    if (bitpix == LONGLONG_IMG)
        return read_int64(file, first, count, pixels, error);

    /* Asked to mark the missing in a plain float image, cfitsio would alter infinities too. */
    const bool marks = bitpix > 0 || fits_is_compressed_image(file, &status);
    void *missing = !marks                      ? NULL
                    : format.type == LK_FLOAT32 ? (void *)&(float){NAN}
                    : format.type == LK_FLOAT64 ? (void *)&(double){NAN}
                                                : NULL;
    fits_read_img(file, datatypes[format.type], first, count, missing, pixels, &(int){0}, &status);
    return lk_fits_check(status, "cannot read its pixels", error);
}

bool lk_fits_read(lk_fits_reader *self, int64_t number, void *pixels, lk_frame *frame,
                  lk_error *error)
{
    const image *holder = self->images;
    for (; number >= holder->planes; holder++)
        number -= holder->planes;
    if (holder->hdu != self->described_hdu && !describe(self, holder->hdu, error))
        return false;
    frame->pixels = pixels;
    frame->cards = self->cards;
    memcpy(frame->time, self->time, sizeof frame->time);
    return read_plane(self->file, holder->hdu, number, frame->format, pixels, error);
}
