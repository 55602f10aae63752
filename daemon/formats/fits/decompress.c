#include "daemon/formats/fits/decompress.h"

#include <archive.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include "daemon/formats/fits/header.h"
#include "daemon/formats/fits/repair.h"

static const struct {
    size_t step_bytes;       /* decompressed by one call */
    size_t input_bytes;      /* read from the file by one call of libarchive */
    size_t max_header_bytes; /* of one header, or of what follows the last HDU: 200,000 cards */
} limits = {
    .step_bytes = LK_MIB, .input_bytes = 64 * (size_t)1024, .max_header_bytes = 16 * LK_MIB};

/* zlib reads gzip, because libarchive does not check its CRC. libarchive reads the other two. */
typedef struct decompressor {
    lk_compression compression;
    gzFile gzip;
    struct archive *archive;

    lk_memory_file *copy;
    bool ended;
    size_t max_bytes;
} decompressor;

lk_compression lk_compression_of(const char start[2])
{
    return memcmp(start, "\x1f\x8b", 2) == 0   ? LK_GZIP
           : memcmp(start, "BZ", 2) == 0       ? LK_BZIP2
           : memcmp(start, "\x1f\x9d", 2) == 0 ? LK_COMPRESS
                                               : LK_UNCOMPRESSED;
}

static bool fail_corrupt(const decompressor *self, bool truncated, lk_error *error)
{
    static const char *const names[] = {
        [LK_GZIP] = "gzip", [LK_BZIP2] = "bzip2", [LK_COMPRESS] = "compress (.Z)"};
    return lk_fail(error, "its %s data are %s", names[self->compression],
                   truncated ? "truncated" : "damaged");
}

/* libarchive has one code for all faults of the data, so only its message shows a truncation. */
static bool fail_archive(const decompressor *self, lk_error *error)
{
    const char *message = archive_error_string(self->archive);
    errno = archive_errno(self->archive);
    if (errno > 0 && errno != EILSEQ && errno != EINVAL)
        return lk_fail_errno(error, "cannot read it");
    return fail_corrupt(self, message && strcasestr(message, "truncated"), error);
}

static bool open_gzip(decompressor *self, int fd, lk_error *error)
{
    const int duplicate = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (duplicate < 0)
        return lk_fail_errno(error, "cannot read it");
    if (!(self->gzip = gzdopen(duplicate, "r")))
        close(duplicate);
    return self->gzip || lk_fail_memory(error);
}

static bool open_archive(decompressor *self, int fd, lk_error *error)
{
    struct archive_entry *entry;
    if (!(self->archive = archive_read_new()))
        return lk_fail_memory(error);
    archive_read_support_filter_by_code(self->archive, self->compression == LK_BZIP2
                                                           ? ARCHIVE_FILTER_BZIP2
                                                           : ARCHIVE_FILTER_COMPRESS);
    archive_read_support_format_raw(self->archive);
    if (archive_read_open_fd(self->archive, fd, limits.input_bytes) != ARCHIVE_OK ||
        archive_read_next_header(self->archive, &entry) != ARCHIVE_OK)
        return fail_archive(self, error);
    /* If the filter does not recognise the data's header, libarchive passes them through. */
    return archive_filter_code(self->archive, 0) != ARCHIVE_FILTER_NONE ||
           fail_corrupt(self, false, error);
}

/* Decompresses up to `size` bytes. `*got` is 0 at the end of the data. */
static bool read_some(decompressor *self, void *bytes, size_t size, ssize_t *got, lk_error *error)
{
    if (self->archive)
        return (*got = archive_read_data(self->archive, bytes, size)) >= 0 ||
               fail_archive(self, error);
    int status;
    *got = gzread(self->gzip, bytes, (unsigned)size);
    gzerror(self->gzip, &status);
    if (status == Z_ERRNO)
        return lk_fail_errno(error, "cannot read it");
    return status == Z_OK || fail_corrupt(self, status == Z_BUF_ERROR, error);
}

bool lk_fits_check_decompressed_size(const char *what, long double bytes, size_t max_bytes,
                                     lk_error *error)
{
    return bytes <= max_bytes ||
           lk_fail(error,
                   "%s would inflate to %.0Lf MiB, and the limit is %zu (memory_mib); decompress "
                   "the file first",
                   what, ceill(bytes / LK_MIB), max_bytes / LK_MIB);
}

/* Decompresses until the copy has `size` bytes or the data end. */
static bool decompress_until(decompressor *self, size_t size, lk_error *error)
{
    lk_memory_file *copy = self->copy;
    while (copy->size < size && !self->ended) {
        const size_t step = LK_MIN(size - copy->size, limits.step_bytes);
        const size_t needed = copy->size + step + LK_FITS_BLOCK;
        if (needed > copy->mapped_size &&
            !lk_memory_file_grow(copy, LK_MIN(needed + needed / 2, size + limits.step_bytes),
                                 error))
            return false;
        ssize_t got;
        if (!read_some(self, (char *)copy->bytes + copy->size, step, &got, error))
            return false;
        copy->size += got;
        copy->padded_size = LK_ROUND_UP(copy->size, LK_FITS_BLOCK);
        self->ended = got == 0;
    }
    return true;
}

/* Decompresses the header at offset `at`. If the data end without one, `extent` stays zero. */
static bool decompress_header(decompressor *self, size_t at, lk_hdu_extent *extent, lk_error *error)
{
    const lk_memory_file *copy = self->copy;
    for (size_t window = LK_FITS_BLOCK;; window = LK_MIN(2 * window, limits.max_header_bytes)) {
        if (!decompress_until(self, at + window, error))
            return false;
        if (lk_fits_measure_hdu(copy->bytes, copy->size, at, extent) || self->ended)
            return true;
        if (window == limits.max_header_bytes && at == 0)
            return lk_fail(error, "not a FITS file: it starts with no header that can be read");
        if (window == limits.max_header_bytes)
            return lk_fail(error,
                           "it is damaged: over %zu MiB from byte %zu on belong to no HDU; "
                           "decompress it to read the frames before that",
                           limits.max_header_bytes / LK_MIB, at);
    }
}

static bool decompress_hdus(decompressor *self, lk_error *error)
{
    for (size_t at = 0; !self->ended;) {
        lk_hdu_extent extent = {0};
        if (!decompress_header(self, at, &extent, error) ||
            !lk_fits_check_decompressed_size("it", at + extent.header_bytes + extent.data_bytes,
                                             self->max_bytes, error))
            return false;
        at += extent.header_bytes + LK_ROUND_UP((size_t)extent.data_bytes, LK_FITS_BLOCK);
    }
    return true;
}

bool lk_fits_decompress(lk_memory_file *copy, int fd, lk_compression compression, size_t max_bytes,
                        lk_error *error)
{
    decompressor self = {compression, .copy = copy, .max_bytes = max_bytes};
    const bool ok = (compression == LK_GZIP ? open_gzip : open_archive)(&self, fd, error) &&
                    decompress_hdus(&self, error);
    if (self.gzip)
        gzclose(self.gzip);
    archive_read_free(self.archive);
    return ok;
}
