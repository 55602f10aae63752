#include "daemon/io/fits/reader.h"

#include <fitsio2.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/io/files.h"
#include "daemon/io/fits/copy.h"
#include "daemon/io/fits/dates.h"
#include "daemon/io/fits/keywords.h"
#include "daemon/io/fits/library.h"
#include "daemon/io/fits/pixels.h"
#include "daemon/io/fits/planes.h"
#include "daemon/io/fits/repair.h"
#include "daemon/io/raster.h"

enum { MOST_AXES = 9 };

typedef struct image {
    int hdu;
    int64_t planes;
    lk_fits_scaling scaling;
} image;

struct lk_fits_reader {
    fitsfile *file;
    lk_fits_copy copy; /* that it reads, if not the file itself */
    LONGLONG size;
    lk_format format;
    lk_raster raster;
    int64_t frame_count;
    image *images;
    int image_count;
    lk_error damage; /* what follows the images, or empty */
    bool has_tables;

    int described_hdu; /* whose header the last two come from */
    int64_t described_plane;
    char *cards;
    char time[LK_TIME_SIZE];
};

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

static bool fail_truncated(const lk_fits_reader *self, LONGLONG needed, lk_error *error)
{
    return lk_fail(error, "the file is truncated: its header needs %lld bytes and it has %lld",
                   needed, self->size);
}

/* cfitsio opens a cut or absurd file without complaint, so look for the end of the data. */
static bool check_whole(const lk_fits_reader *self, int64_t bytes, lk_error *error)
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
static void note_raster(lk_fits_reader *self)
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

static bool add_hdu(lk_fits_reader *self, int hdu, lk_error *error)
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

    image *images = reallocarray(self->images, self->image_count + 1, sizeof *images);
    if (!images)
        return lk_fail_memory(error);
    const lk_pixel_type type = lk_fits_scaling_type(&scaling);
    self->format.type = self->image_count ? lk_pixel_type_holding(type, self->format.type) : type;
    self->format.shape = (lk_shape){(int)rows, (int)cols};
    self->images = images;
    self->images[self->image_count++] = (image){hdu, planes, scaling};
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
    const image *only = self->image_count == 1 ? self->images : NULL;
    self->has_tables =
        only && only->hdu + 2 < hdu && lk_cube_has_tables(self->file, only->hdu, only->planes);

    /* cfitsio takes much that it cannot read for the end of the file, so see what is left. */
    if (end - IOBUFLEN >= self->size)
        return fail_truncated(self, end, error);
    return is_padding(self->file->Fptr, end, self->size) ||
           lk_fail(error,
                   "extension %d is damaged or truncated: the last %lld bytes cannot be read",
                   hdu - 1, self->size - end);
}

static bool find_images(lk_fits_reader *self, lk_error *error)
{
    const bool whole = add_hdus(self, &self->damage);
    if (self->image_count > 0)
        return true;
    return lk_fail(error, "%s",
                   whole ? "it holds no image of two or more axes" : self->damage.text);
}

static void forget_file(lk_fits_reader *self)
{
    if (self->file)
        fits_close_file(self->file, &(int){0});
    lk_fits_copy_free(&self->copy);
    free(self->images);
    free(self->cards);
    *self = (lk_fits_reader){0};
}

static bool open_in_place(lk_fits_reader *self, const char *path, lk_error *error)
{
    /* Even as a disk file, a name loses its leading blanks and has a leading ~ expanded. */
    char anchored[FLEN_FILENAME];
    int status = 0;
    if (snprintf(anchored, sizeof anchored, "%s%s", path[0] == '/' ? "" : "./", path) >=
        FLEN_FILENAME)
        return lk_fail(error, "its path is longer than %d bytes", FLEN_FILENAME - 3);
    if (fits_open_diskfile(&self->file, anchored, READONLY, &status) != 0)
        return lk_fits_check(status, "not a FITS file", error);
    self->size = self->file->Fptr->logfilesize;
    return find_images(self, error);
}

static bool open_copy(lk_fits_reader *self, lk_error *error)
{
    lk_fits_copy *copy = &self->copy;
    int status = 0;
    lk_fits_copy_enter(copy);
    lk_fits_repair(copy->bytes, copy->padded_size);
    fits_open_memfile(&self->file, "copy", READONLY, &copy->bytes, &copy->padded_size, 0, NULL,
                      &status);
    self->size = (LONGLONG)copy->size;
    const bool ok = lk_fits_check(status, "not a FITS file that can be read", error) &&
                    find_images(self, error);
    return lk_fits_copy_leave(copy, error) && ok;
}

/* A file that cfitsio cannot read to its end as it stands gets a second try, repaired. */
static bool open_file(lk_fits_reader *self, int fd, const char *path, lk_error *error)
{
    char start[8] = "";
    struct stat about;
    if (fstat(fd, &about) != 0 || pread(fd, start, sizeof start, 0) < 0)
        return lk_fail_errno(error, "cannot read it");
    if (memcmp(start, "\x1f\x8b", 2) == 0)
        return lk_fits_copy_gunzip(&self->copy, fd, error) && open_copy(self, error);
    if (strncasecmp(start, "SIMPLE", 6) != 0) /* it may be compressed in another way */
        return open_in_place(self, path, error);
    if (about.st_size % IOBUFLEN == 0 && open_in_place(self, path, error) && !lk_fits_damage(self))
        return true;
    forget_file(self);
    return lk_fits_copy_map(&self->copy, fd, about.st_size, error) && open_copy(self, error);
}

lk_fits_reader *lk_fits_open(const char *path, lk_error *error)
{
    /* cfitsio would not say why, would wait on a pipe, and would try PATH.gz in its place. */
    const int fd = lk_open_input(path, error);
    if (fd < 0)
        return NULL;
    lk_fits_start();
    lk_fits_reader *self = calloc(1, sizeof *self);
    const bool ok = self ? open_file(self, fd, path, error) : lk_fail_memory(error);
    close(fd);
    if (ok)
        return self;
    lk_fits_close(self);
    return NULL;
}

void lk_fits_close(lk_fits_reader *self)
{
    if (self)
        forget_file(self);
    free(self);
}

lk_raster lk_fits_raster(const lk_fits_reader *self)
{
    return self->raster;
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

bool lk_fits_has_tables(const lk_fits_reader *self)
{
    return self->has_tables;
}

/* Makes a frame's number that of its plane in the image. */
static const image *holder_of(const lk_fits_reader *self, int64_t *number)
{
    const image *holder = self->images;
    for (; *number >= holder->planes; holder++)
        *number -= holder->planes;
    return holder;
}

static bool describe(lk_fits_reader *self, int hdu, int64_t plane, lk_error *error)
{
    if (hdu == self->described_hdu && (!self->has_tables || plane == self->described_plane))
        return true;
    json_t *cards = lk_fits_keywords(self->file, hdu, error);
    if (!cards || (self->has_tables && !lk_card_table_read(self->file, hdu, plane, cards, error))) {
        json_decref(cards);
        return false;
    }
    self->described_plane = plane;
    lk_fits_start_time(cards, self->time);
    free(self->cards);
    self->cards = json_dumps(cards, JSON_COMPACT);
    self->described_hdu = self->cards ? hdu : 0;
    json_decref(cards);
    return self->cards || lk_fail_memory(error);
}

json_t *lk_fits_cards(lk_fits_reader *self, int64_t number, lk_error *error)
{
    const image *holder = holder_of(self, &number);
    lk_fits_copy_enter(&self->copy);
    const bool ok = describe(self, holder->hdu, number, error);
    if (!lk_fits_copy_leave(&self->copy, error) || !ok)
        return NULL;
    json_t *cards = json_loads(self->cards, 0, NULL);
    if (!cards)
        lk_error_set(error, "out of memory");
    return cards;
}

static bool read_frame(lk_fits_reader *self, int64_t number, void *pixels, lk_frame *frame,
                       lk_error *error)
{
    const image *holder = holder_of(self, &number);
    if (!describe(self, holder->hdu, number, error))
        return false;
    frame->pixels = pixels;
    frame->cards = self->cards;
    memcpy(frame->time, self->time, sizeof frame->time);
    int status = 0;
    fits_movabs_hdu(self->file, holder->hdu, NULL, &status);
    return lk_fits_check(status, "cannot read its header", error) &&
           lk_fits_read_plane(self->file, &holder->scaling, number, frame->format, pixels,
                              &frame->digest, error);
}

bool lk_fits_read(lk_fits_reader *self, int64_t number, void *pixels, lk_frame *frame,
                  lk_error *error)
{
    lk_fits_copy_enter(&self->copy);
    const bool ok = read_frame(self, number, pixels, frame, error);
    return lk_fits_copy_leave(&self->copy, error) && ok;
}
