#include "daemon/formats/fits/inflate.h"

#include <sys/stat.h>

#include "daemon/formats/fits/preamble.h"
#include "daemon/formats/fits/repair.h"

static const size_t step_bytes = LK_MIB;

/* Of one header, or of what follows the last HDU: room for 200,000 cards. */
static const size_t most_header_bytes = 16 * LK_MIB;

typedef struct inflation {
    lk_fits_copy *copy;
    lk_decompressor *stream;
    bool ended;
    size_t most_bytes;
    long double most_held_bytes; /* by compressed data of this size and kind */
} inflation;

bool lk_fits_check_inflated(const char *what, long double bytes, size_t most_bytes, lk_error *error)
{
    return bytes <= most_bytes ||
           lk_fail(error,
                   "%s would inflate to %.0Lf MiB, and the limit is %zu (memory_mib); decompress "
                   "the file first",
                   what, ceill(bytes / LK_MIB), most_bytes / LK_MIB);
}

/* Goes on until the copy has that size, or the data end. */
static bool inflate_to(inflation *self, size_t size, lk_error *error)
{
    lk_fits_copy *copy = self->copy;
    while (copy->size < size && !self->ended) {
        const size_t step = LK_MIN(size - copy->size, step_bytes);
        const size_t needed = copy->size + step + LK_FITS_BLOCK;
        if (needed > copy->mapped_size &&
            !lk_fits_copy_grow(copy, LK_MIN(needed + needed / 2, size + step_bytes), error))
            return false;
        const ssize_t got =
            lk_decompressor_read(self->stream, (char *)copy->bytes + copy->size, step, error);
        if (got < 0)
            return false;
        copy->size += got;
        copy->padded_size = LK_ROUND_UP(copy->size, LK_FITS_BLOCK);
        self->ended = got == 0;
    }
    return true;
}

/* Inflates the header that starts at `at`. If the data end without one, the extent stays zero. */
static bool inflate_header(inflation *self, size_t at, lk_hdu_extent *extent, lk_error *error)
{
    const lk_fits_copy *copy = self->copy;
    for (size_t window = LK_FITS_BLOCK;; window = LK_MIN(2 * window, most_header_bytes)) {
        if (!inflate_to(self, at + window, error))
            return false;
        if (lk_fits_measure_hdu(copy->bytes, copy->size, at, extent) || self->ended)
            return true;
        if (window == most_header_bytes && at == 0)
            return lk_fail(error, "not a FITS file: it starts with no header that can be read");
        if (window == most_header_bytes)
            return lk_fail(error,
                           "it is damaged: over %zu MiB from byte %zu on belong to no HDU; "
                           "decompress it to read the frames before that",
                           most_header_bytes / LK_MIB, at);
    }
}

/* A later HDU that is flawed still leaves the frames before it, but the first leaves nothing. */
static bool check_first(const inflation *self, const lk_hdu_extent *extent, lk_error *error)
{
    if (extent->rows > 1 && LK_MAX(extent->rows, extent->cols) > LK_MAX_SIDE)
        return lk_fail(error, "its image is %lld x %lld; the limit is %d pixels a side",
                       (long long)extent->rows, (long long)extent->cols, LK_MAX_SIDE);
    return extent->data_bytes <= self->most_held_bytes ||
           lk_fail(error,
                   "the file is truncated: its header needs %.0Lf bytes and its gzip data can "
                   "hold %.0Lf",
                   extent->data_bytes, self->most_held_bytes);
}

static bool inflate_hdus(inflation *self, lk_error *error)
{
    for (size_t at = 0; !self->ended;) {
        lk_hdu_extent extent = {0};
        if (!inflate_header(self, at, &extent, error) ||
            (at == 0 && !check_first(self, &extent, error)) ||
            !lk_fits_check_inflated("it", at + extent.header_bytes + extent.data_bytes,
                                    self->most_bytes, error))
            return false;
        at += extent.header_bytes + LK_ROUND_UP((size_t)extent.data_bytes, LK_FITS_BLOCK);
    }
    return true;
}

bool lk_fits_inflate(lk_fits_copy *copy, int fd, lk_compression compression, size_t most_bytes,
                     lk_error *error)
{
    struct stat about;
    inflation self = {.copy = copy, .most_bytes = most_bytes, .most_held_bytes = HUGE_VALL};
    if (compression == LK_GZIP && fstat(fd, &about) == 0)
        self.most_held_bytes = (long double)about.st_size * LK_GZIP_MOST_RATIO;
    const bool ok =
        (self.stream = lk_decompressor_open(fd, compression, error)) && inflate_hdus(&self, error);
    lk_decompressor_close(self.stream);
    return ok;
}
