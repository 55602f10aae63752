#include "daemon/formats/fits/reader.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/formats/fits/copy.h"
#include "daemon/formats/fits/dates.h"
#include "daemon/formats/fits/inflate.h"
#include "daemon/formats/fits/inventory.h"
#include "daemon/formats/fits/keywords.h"
#include "daemon/formats/fits/library.h"
#include "daemon/formats/fits/planes.h"
#include "daemon/formats/fits/repair.h"
#include "daemon/formats/fits/slice.h"
#include "daemon/util/files.h"

struct lk_fits_reader {
    fitsfile *file;
    lk_fits_copy copy; /* that it reads, if not the file itself */
    lk_fits_inventory holds;

    int header_hdu;
    json_t *header;     /* its cards, or NULL */
    bool planes_differ; /* in their cards */

    int64_t described_plane; /* of that HDU, which the last two are of */
    char *cards;
    char time[LK_TIME_SIZE];
};

static void forget_file(lk_fits_reader *self)
{
    if (self->file)
        fits_close_file(self->file, &(int){0});
    lk_fits_copy_free(&self->copy);
    free(self->holds.images);
    json_decref(self->header);
    free(self->cards);
    *self = (lk_fits_reader){0};
}

static bool open_in_place(lk_fits_reader *self, const char *path, lk_image_role wanted,
                          size_t most_bytes, lk_error *error)
{
    /* Even as a disk file, a name loses its leading blanks and has a leading ~ expanded. */
    char anchored[FLEN_FILENAME];
    int status = 0;
    if (snprintf(anchored, sizeof anchored, "%s%s", path[0] == '/' ? "" : "./", path) >=
        FLEN_FILENAME)
        return lk_fail(error, "its path is longer than %d bytes", FLEN_FILENAME - 3);
    if (fits_open_diskfile(&self->file, anchored, READONLY, &status) != 0)
        return lk_fits_check(status, "not a FITS file", error);
    return lk_fits_inventory_take(&self->holds, self->file, self->file->Fptr->logfilesize, wanted,
                                  most_bytes, error);
}

static bool open_copy(lk_fits_reader *self, lk_image_role wanted, size_t most_bytes,
                      lk_error *error)
{
    lk_fits_copy *copy = &self->copy;
    int status = 0;
    lk_fits_copy_enter(copy);
    lk_fits_repair(copy->bytes, copy->padded_size);
    fits_open_memfile(&self->file, "copy", READONLY, &copy->bytes, &copy->padded_size, 0, NULL,
                      &status);
    const bool ok = lk_fits_check(status, "not a FITS file that can be read", error) &&
                    lk_fits_inventory_take(&self->holds, self->file, (LONGLONG)copy->size, wanted,
                                           most_bytes, error);
    return lk_fits_copy_leave(copy, error) && ok;
}

/* A file that cfitsio cannot read to its end as it stands gets a second try, repaired. */
static bool open_file(lk_fits_reader *self, int fd, const char *path, lk_image_role wanted,
                      size_t most_bytes, lk_error *error)
{
    char start[8] = "";
    struct stat about;
    if (fstat(fd, &about) != 0 || pread(fd, start, sizeof start, 0) < 0)
        return lk_fail_errno(error, "cannot read it");
    /* cfitsio would inflate without limit, stop after one gzip member, and check no sum. */
    const lk_compression compression = lk_compression_of(start);
    if (compression != LK_UNCOMPRESSED)
        return lk_fits_inflate(&self->copy, fd, compression, most_bytes, error) &&
               open_copy(self, wanted, most_bytes, error);
    if (strncmp(start, "XTENSION", 8) == 0) /* cut out of a file, which cfitsio reads too */
        return open_in_place(self, path, wanted, most_bytes, error);
    if (strncasecmp(start, "SIMPLE", 6) != 0)
        return lk_fail(error, "not a FITS file: it does not start with SIMPLE");
    if (about.st_size % LK_FITS_BLOCK == 0 &&
        open_in_place(self, path, wanted, most_bytes, error) && !lk_fits_damage(self))
        return true;
    forget_file(self);
    return lk_fits_copy_map(&self->copy, fd, about.st_size, error) &&
           open_copy(self, wanted, most_bytes, error);
}

lk_fits_reader *lk_fits_open_role(const char *path, lk_image_role wanted, size_t most_bytes,
                                  lk_error *error)
{
    /* cfitsio would not say why, would wait on a pipe, and would try PATH.gz in its place. */
    const int fd = lk_open_input(path, error);
    if (fd < 0)
        return NULL;
    lk_fits_start();
    lk_fits_reader *self = calloc(1, sizeof *self);
    const bool ok =
        self ? open_file(self, fd, path, wanted, most_bytes, error) : lk_fail_memory(error);
    close(fd);
    if (ok)
        return self;
    lk_fits_close(self);
    return NULL;
}

lk_fits_reader *lk_fits_open(const char *path, lk_error *error)
{
    return lk_fits_open_role(path, LK_ROLE_FRAMES, LK_DEFAULT_PIXEL_BYTES, error);
}

void lk_fits_close(lk_fits_reader *self)
{
    if (self)
        forget_file(self);
    free(self);
}

lk_raster lk_fits_raster(const lk_fits_reader *self)
{
    return self->holds.raster;
}

lk_format lk_fits_format(const lk_fits_reader *self)
{
    return self->holds.format;
}

int64_t lk_fits_frame_count(const lk_fits_reader *self)
{
    return self->holds.frame_count;
}

lk_plane_meaning lk_fits_plane_meaning(const lk_fits_reader *self, const char **evidence)
{
    *evidence = self->holds.colour_evidence;
    return self->holds.meaning;
}

bool lk_fits_is_plain_cube(const lk_fits_reader *self)
{
    const lk_fits_hdu *first = self->holds.images;
    return self->holds.image_count == 1 && !self->holds.has_tables &&
           first->plane_axis_count == 1 && first->plane_axes[0].number == 3;
}

const char *lk_fits_damage(const lk_fits_reader *self)
{
    return self->holds.damage.text[0] ? self->holds.damage.text : NULL;
}

bool lk_fits_has_tables(const lk_fits_reader *self)
{
    return self->holds.has_tables;
}

/* Makes a frame's number that of its plane in the image. */
static const lk_fits_hdu *holder_of(const lk_fits_reader *self, int64_t *number)
{
    const lk_fits_hdu *holder = self->holds.images;
    for (; *number >= holder->planes; holder++)
        *number -= holder->planes;
    return holder;
}

static bool read_header(lk_fits_reader *self, const lk_fits_hdu *image, lk_error *error)
{
    if (self->header && image->number == self->header_hdu)
        return true;
    free(self->cards);
    self->cards = NULL;
    json_decref(self->header);
    self->header = lk_fits_keywords(self->file, image->number, error);
    self->header_hdu = image->number;
    self->planes_differ = self->holds.has_tables || lk_slice_has_coordinates(image, self->header);
    return self->header != NULL;
}

static bool describe(lk_fits_reader *self, const lk_fits_hdu *image, int64_t plane, lk_error *error)
{
    if (!read_header(self, image, error))
        return false;
    if (self->cards && (!self->planes_differ || plane == self->described_plane))
        return true;
    json_t *cards = json_copy(self->header);
    if (self->holds.has_tables &&
        !lk_card_table_read(self->file, image->number, plane, cards, error)) {
        json_decref(cards);
        return false;
    }
    if (self->planes_differ && !self->holds.has_tables)
        lk_slice_cards(image, plane, cards);
    self->described_plane = plane;
    lk_fits_start_utc(cards, self->time);
    free(self->cards);
    self->cards = json_dumps(cards, JSON_COMPACT);
    json_decref(cards);
    return self->cards || lk_fail_memory(error);
}

json_t *lk_fits_cards(lk_fits_reader *self, int64_t number, lk_error *error)
{
    const lk_fits_hdu *holder = holder_of(self, &number);
    lk_fits_copy_enter(&self->copy);
    const bool ok = describe(self, holder, number, error);
    if (!lk_fits_copy_leave(&self->copy, error) || !ok)
        return NULL;
    json_t *cards = json_loads(self->cards, 0, NULL);
    if (!cards)
        lk_error_set(error, "out of memory");
    return cards;
}

json_t *lk_fits_cards_named(lk_fits_reader *self, const char *const *names, lk_error *error)
{
    lk_fits_copy_enter(&self->copy);
    json_t *cards = lk_fits_keywords_named(self->file, self->holds.images->number, names, error);
    if (lk_fits_copy_leave(&self->copy, error))
        return cards;
    json_decref(cards);
    return NULL;
}

static bool read_frame(lk_fits_reader *self, int64_t number, void *pixels, lk_frame *frame,
                       lk_error *error)
{
    const lk_fits_hdu *holder = holder_of(self, &number);
    if (!describe(self, holder, number, error))
        return false;
    frame->pixels = pixels;
    frame->cards = self->cards;
    frame->raster.is_mono = self->holds.raster.is_mono;
    frame->raster.unusable = self->holds.raster.unusable;
    memcpy(frame->time, self->time, sizeof frame->time);
    int status = 0;
    fits_movabs_hdu(self->file, holder->number, NULL, &status);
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
