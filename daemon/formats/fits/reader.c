#include "daemon/formats/fits/reader.h"

#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/formats/fits/cfitsio.h"
#include "daemon/formats/fits/cube_cards.h"
#include "daemon/formats/fits/dates.h"
#include "daemon/formats/fits/decompress.h"
#include "daemon/formats/fits/header_reader.h"
#include "daemon/formats/fits/repair.h"
#include "daemon/util/files.h"

struct lk_fits_reader {
    fitsfile *file;
    lk_memory_file copy; /* what `file` reads, or empty if it reads the disk */
    lk_fits_image_list list;

    int header_hdu;
    json_t *header;     /* the cached cards of `header_hdu`, or NULL */
    bool planes_differ; /* its planes have different cards */

    int64_t cached_plane; /* the plane of `header_hdu` that `cards` and `time` describe */
    char *cards;
    char time[LK_TIME_SIZE];
};

static void close_file(lk_fits_reader *self)
{
    if (self->file)
        fits_close_file(self->file, &(int){0});
    lk_memory_file_free(&self->copy);
    free(self->list.images);
    json_decref(self->header);
    free(self->cards);
    *self = (lk_fits_reader){0};
}

static bool open_in_place(lk_fits_reader *self, const char *path, lk_image_role wanted,
                          size_t max_bytes, lk_error *error)
{
    /* Even `fits_open_diskfile` drops leading blanks from a name and expands a leading ~. */
    char anchored[FLEN_FILENAME];
    int status = 0;
    if (snprintf(anchored, sizeof anchored, "%s%s", path[0] == '/' ? "" : "./", path) >=
        FLEN_FILENAME)
        return lk_fail(error, "its path is longer than %d bytes", FLEN_FILENAME - 3);
    if (fits_open_diskfile(&self->file, anchored, READONLY, &status) != 0)
        return lk_cfitsio_check(status, "not a FITS file", error);
    return lk_fits_image_list_read(&self->list, self->file, self->file->Fptr->logfilesize, wanted,
                                   max_bytes, error);
}

static bool open_copy(lk_fits_reader *self, lk_image_role wanted, size_t max_bytes, lk_error *error)
{
    lk_memory_file *copy = &self->copy;
    int status = 0;
    lk_memory_file_begin_access(copy);
    lk_fits_repair(copy->bytes, copy->padded_size);
    fits_open_memfile(&self->file, "copy", READONLY, &copy->bytes, &copy->padded_size, 0, NULL,
                      &status);
    const bool ok = lk_cfitsio_check(status, "not a FITS file that can be read", error) &&
                    lk_fits_image_list_read(&self->list, self->file, (LONGLONG)copy->size, wanted,
                                            max_bytes, error);
    return lk_memory_file_end_access(copy, error) && ok;
}

/* If cfitsio cannot read a file to its end, the file is opened again as a repaired copy. */
static bool open_file(lk_fits_reader *self, int fd, const char *path, lk_image_role wanted,
                      size_t max_bytes, lk_error *error)
{
    char start[8] = "";
    struct stat info;
    if (fstat(fd, &info) != 0 || pread(fd, start, sizeof start, 0) < 0)
        return lk_fail_errno(error, "cannot read it");
    /* cfitsio would decompress without limit, stop after one gzip member, and check no CRC. */
    const lk_compression compression = lk_compression_of(start);
    if (compression != LK_UNCOMPRESSED)
        return lk_fits_decompress(&self->copy, fd, compression, max_bytes, error) &&
               open_copy(self, wanted, max_bytes, error);
    if (strncmp(start, "XTENSION", 8) == 0) /* cfitsio also reads an extension by itself. */
        return open_in_place(self, path, wanted, max_bytes, error);
    if (strncasecmp(start, "SIMPLE", 6) != 0)
        return lk_fail(error, "not a FITS file: it does not start with SIMPLE");
    if (info.st_size % LK_FITS_BLOCK == 0 && open_in_place(self, path, wanted, max_bytes, error) &&
        !lk_fits_damage(self))
        return true;
    close_file(self);
    return lk_memory_file_map(&self->copy, fd, info.st_size, error) &&
           open_copy(self, wanted, max_bytes, error);
}

lk_fits_reader *lk_fits_open_role(const char *path, lk_image_role wanted, size_t max_bytes,
                                  lk_error *error)
{
    /* cfitsio would hide why an open failed, wait on a pipe, and try PATH.gz in its place. */
    const int fd = lk_open_input(path, error);
    if (fd < 0)
        return NULL;
    lk_cfitsio_init();
    lk_fits_reader *self = lk_alloc_zeroed(sizeof *self, error);
    const bool ok = self && open_file(self, fd, path, wanted, max_bytes, error);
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
        close_file(self);
    free(self);
}

const lk_fits_image_list *lk_fits_images(const lk_fits_reader *self)
{
    return &self->list;
}

const char *lk_fits_damage(const lk_fits_reader *self)
{
    return self->list.damage.text[0] ? self->list.damage.text : NULL;
}

/* Returns the HDU that holds frame `*number`, and changes `*number` to its plane in that HDU. */
static const lk_fits_hdu *find_hdu(const lk_fits_reader *self, int64_t *number)
{
    const lk_fits_hdu *hdu = self->list.images;
    for (; *number >= hdu->planes; hdu++)
        *number -= hdu->planes;
    return hdu;
}

static bool read_header(lk_fits_reader *self, const lk_fits_hdu *image, lk_error *error)
{
    if (self->header && image->number == self->header_hdu)
        return true;
    free(self->cards);
    self->cards = NULL;
    json_decref(self->header);
    self->header = lk_fits_read_cards(self->file, image->number, NULL, error);
    self->header_hdu = image->number;
    self->planes_differ =
        self->list.has_tables || lk_wcs_describes_planes(&image->plane_axes, self->header);
    return self->header != NULL;
}

static bool load_plane_cards(lk_fits_reader *self, const lk_fits_hdu *image, int64_t plane,
                             lk_error *error)
{
    if (!read_header(self, image, error))
        return false;
    if (self->cards && (!self->planes_differ || plane == self->cached_plane))
        return true;
    json_t *cards = json_copy(self->header);
    if (self->list.has_tables &&
        !lk_card_table_read(self->file, image->number, plane, cards, error)) {
        json_decref(cards);
        return false;
    }
    if (self->planes_differ && !self->list.has_tables)
        lk_wcs_select_plane(&image->plane_axes, plane, cards);
    self->cached_plane = plane;
    lk_fits_start_utc(cards, self->time);
    free(self->cards);
    self->cards = json_dumps(cards, JSON_COMPACT);
    json_decref(cards);
    return self->cards || lk_fail_memory(error);
}

json_t *lk_fits_cards(lk_fits_reader *self, int64_t number, lk_error *error)
{
    const lk_fits_hdu *hdu = find_hdu(self, &number);
    lk_memory_file_begin_access(&self->copy);
    const bool ok = load_plane_cards(self, hdu, number, error);
    if (!lk_memory_file_end_access(&self->copy, error) || !ok)
        return NULL;
    json_t *cards = json_loads(self->cards, 0, NULL);
    if (!cards)
        lk_error_set(error, "out of memory");
    return cards;
}

json_t *lk_fits_cards_named(lk_fits_reader *self, const char *const *names, lk_error *error)
{
    lk_memory_file_begin_access(&self->copy);
    json_t *cards = lk_fits_read_cards(self->file, self->list.images->number, names, error);
    if (lk_memory_file_end_access(&self->copy, error))
        return cards;
    json_decref(cards);
    return NULL;
}

static bool read_frame(lk_fits_reader *self, int64_t number, void *pixels, lk_frame *frame,
                       lk_error *error)
{
    const lk_fits_hdu *hdu = find_hdu(self, &number);
    if (!load_plane_cards(self, hdu, number, error))
        return false;
    frame->pixels = pixels;
    frame->cards = self->cards;
    frame->pixel_layout.is_mono = self->list.pixel_layout.is_mono;
    frame->pixel_layout.unusable = self->list.pixel_layout.unusable;
    memcpy(frame->time, self->time, sizeof frame->time);
    int status = 0;
    fits_movabs_hdu(self->file, hdu->number, NULL, &status);
    return lk_cfitsio_check(status, "cannot read its header", error) &&
           lk_fits_read_plane(self->file, &hdu->scaling, number, frame->format, pixels,
                              &frame->digest, error);
}

bool lk_fits_read(lk_fits_reader *self, int64_t number, void *pixels, lk_frame *frame,
                  lk_error *error)
{
    lk_memory_file_begin_access(&self->copy);
    const bool ok = read_frame(self, number, pixels, frame, error);
    return lk_memory_file_end_access(&self->copy, error) && ok;
}
