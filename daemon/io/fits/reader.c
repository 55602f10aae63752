#include "daemon/io/fits/reader.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/io/clock.h"
#include "daemon/io/fits/keywords.h"
#include "daemon/io/fits/status.h"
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

static bool find_images(lk_fits_reader *self, lk_error *error)
{
    int status = 0;
    for (int hdu = 1; fits_movabs_hdu(self->file, hdu, NULL, &status) == 0; hdu++)
        if (!add_hdu(self, hdu, error))
            return false;
    /* The standard lets anything but another extension follow the last one. */
    if (status != END_OF_FILE && status != UNKNOWN_REC)
        return lk_fits_check(status, "an extension is damaged or truncated", error);
    fits_clear_errmsg();
    return self->image_count > 0 || lk_fail(error, "it holds no image of two or more axes");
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

static bool describe(lk_fits_reader *self, int hdu, lk_error *error)
{
    json_t *cards = lk_fits_keywords(self->file, hdu, error);
    if (!cards)
        return false;
    static const char *const starts[] = {"DATE-BEG", "DATE-OBS", "DATE_OBS"};
    self->time[0] = '\0';
    for (int i = 0; i < LK_LENGTH(starts) && !self->time[0]; i++) {
        const char *text = json_string_value(json_array_get(json_object_get(cards, starts[i]), 0));
        if (text)
            lk_time_parse(text, self->time);
    }
    free(self->cards);
    self->cards = json_dumps(cards, JSON_COMPACT);
    self->described_hdu = self->cards ? hdu : 0;
    json_decref(cards);
    return self->cards || lk_fail_memory(error);
}

bool lk_fits_read(lk_fits_reader *self, int64_t number, void *pixels, lk_frame *frame,
                  lk_error *error)
{
    static const int datatypes[LK_PIXEL_TYPES] = {TBYTE, TUSHORT, TSHORT, TINT,
                                                  TUINT, TFLOAT,  TDOUBLE};
    const image *holder = self->images;
    for (; number >= holder->planes; holder++)
        number -= holder->planes;
    if (holder->hdu != self->described_hdu && !describe(self, holder->hdu, error))
        return false;

    /* Asked to mark the missing in a plain float image, cfitsio would alter infinities too. */
    int status = 0, bitpix = 0;
    fits_movabs_hdu(self->file, holder->hdu, NULL, &status);
    fits_get_img_type(self->file, &bitpix, &status);
    const lk_pixel_type type = frame->format.type;
    const bool marks = bitpix > 0 || fits_is_compressed_image(self->file, &status);
    void *missing = !marks               ? NULL
                    : type == LK_FLOAT32 ? (void *)&(float){NAN}
                    : type == LK_FLOAT64 ? (void *)&(double){NAN}
                                         : NULL;

    const int64_t count = (int64_t)self->format.shape.rows * self->format.shape.cols;
    fits_read_img(self->file, datatypes[type], number * count + 1, count, missing, pixels,
                  &(int){0}, &status);
    frame->pixels = pixels;
    frame->cards = self->cards;
    memcpy(frame->time, self->time, sizeof frame->time);
    return lk_fits_check(status, "cannot read its pixels", error);
}
