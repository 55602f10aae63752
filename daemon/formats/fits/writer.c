#include "daemon/formats/fits/writer.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/util/files.h"
#include "kernels/cpu/simd.h"

/*
 * A chunk is small enough to stay in the cache while it is swapped, summed and written. Chunks end
 * at multiples of this size in the file, so that the page cache can keep each in one piece of
 * memory. A chunk that straddles a multiple takes several pieces, which a virtual disk writes more
 * slowly.
 */
enum { CHUNK_BYTES = 256 * 1024 };

/* FITS is big-endian, and has no unsigned types wider than a byte: BZERO shifts those. */
LK_INLINE void to_fits(void *restrict to, const void *restrict from, size_t bytes,
                       lk_pixel_type type)
{
    const size_t width = lk_pixel_bytes(type), count = bytes / width;
    const uint32_t sign_bit = type == LK_UINT16 ? 1U << 15 : type == LK_UINT32 ? 1U << 31 : 0;
    if (width == 1)
        memcpy(to, from, bytes);
    else if (width == 2)
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)to)[i] = __builtin_bswap16(((const uint16_t *)from)[i] ^ sign_bit);
    else if (width == 4)
        for (size_t i = 0; i < count; i++)
            ((uint32_t *)to)[i] = __builtin_bswap32(((const uint32_t *)from)[i] ^ sign_bit);
    else
        for (size_t i = 0; i < count; i++)
            ((uint64_t *)to)[i] = __builtin_bswap64(((const uint64_t *)from)[i]);
}

LK_TARGET_AVX2
static void to_fits_avx2(void *restrict to, const void *restrict from, size_t bytes,
                         lk_pixel_type type)
{
    to_fits(to, from, bytes, type);
}

LK_TARGET_AVX2
static uint64_t sum_avx2(const char *bytes, size_t words)
{
    return lk_fits_sum(bytes, words);
}

bool lk_fits_begin_hdu(lk_fits_writer *self, int fd, size_t start, const lk_preamble *preamble,
                       json_t *cards, lk_error *error)
{
    *self = (lk_fits_writer){.fd = fd, .start = start};
    return lk_fits_header_make(&self->header, preamble, cards, error);
}

bool lk_fits_begin(lk_fits_writer *self, int fd, lk_format format, int planes, json_t *cards,
                   lk_error *error)
{
    lk_preamble preamble;
    lk_preamble_of_image(&preamble, format, planes);
    const bool ok = lk_fits_begin_hdu(self, fd, 0, &preamble, cards, error);
    self->format = format;
    return ok;
}

static size_t data_start(const lk_fits_writer *self)
{
    return self->start + self->header.bytes;
}

/* Sums and writes the buffer, which has 3 spare bytes to pad its last word. */
static bool flush(lk_fits_writer *self, lk_error *error)
{
    const size_t offset = self->buffer_offset, bytes = self->buffered_bytes;
    if (bytes == 0)
        return true;
    memset(self->buffer + bytes, 0, 3);
    const size_t words = LK_CEIL_DIV(bytes, 4);
    const uint32_t sum =
        lk_fits_fold_sum(lk_simd_best() == LK_SIMD_AVX2 ? sum_avx2(self->buffer, words)
                                                        : lk_fits_sum(self->buffer, words));
    /* The buffer may start within a word. In ones' complement, that rotates its sum. */
    const unsigned rotation = offset % 4 * 8;
    self->data_sum += rotation ? sum >> rotation | sum << (32 - rotation) : sum;
    self->buffer_offset += bytes;
    self->buffered_bytes = 0;
    return lk_write_at(self->fd, self->buffer, bytes, offset, error);
}

/* Makes the buffer ready for data at `offset` in the file. */
static bool seek(lk_fits_writer *self, size_t offset, lk_error *error)
{
    if (!self->buffer && !(self->buffer = malloc(CHUNK_BYTES + 3)))
        return lk_fail_memory(error);
    if (offset == self->buffer_offset + self->buffered_bytes)
        return true;
    const bool ok = flush(self, error);
    self->buffer_offset = offset;
    return ok;
}

static bool write_data(lk_fits_writer *self, size_t offset, const char *pixels, size_t size,
                       lk_pixel_type type, lk_error *error)
{
    bool ok = size == 0 || seek(self, data_start(self) + offset, error);
    for (size_t done = 0, bytes; ok && done < size; done += bytes) {
        const size_t room = CHUNK_BYTES - (data_start(self) + offset + done) % CHUNK_BYTES;
        char *to = self->buffer + self->buffered_bytes;
        bytes = LK_MIN(size - done, room);
        if (lk_simd_best() == LK_SIMD_AVX2)
            to_fits_avx2(to, pixels + done, bytes, type);
        else
            to_fits(to, pixels + done, bytes, type);
        self->buffered_bytes += bytes;
        ok = bytes < room || flush(self, error);
    }
    self->data_bytes = LK_MAX(self->data_bytes, offset + size);
    return ok;
}

bool lk_fits_add_plane(lk_fits_writer *self, const void *pixels, lk_error *error)
{
    return write_data(self, self->data_bytes, pixels, lk_format_bytes(self->format),
                      self->format.type, error);
}

bool lk_fits_put_bytes(lk_fits_writer *self, size_t offset, const void *bytes, size_t size,
                       lk_error *error)
{
    return write_data(self, offset, bytes, size, LK_UINT8, error);
}

char *lk_fits_put_integer(char *at, uint64_t value, size_t bytes)
{
    while (bytes-- > 0)
        *at++ = (char)(value >> 8 * bytes);
    return at;
}

size_t lk_fits_next_hdu_offset(const lk_fits_writer *self)
{
    return data_start(self) + LK_ROUND_UP(self->data_bytes, LK_FITS_BLOCK);
}

bool lk_fits_end(lk_fits_writer *self, bool ok, lk_error *error)
{
    static const char zeros[LK_FITS_BLOCK];
    const size_t padding = LK_ROUND_UP(self->data_bytes, LK_FITS_BLOCK) - self->data_bytes;
    ok = ok && lk_fits_put_bytes(self, self->data_bytes, zeros, padding, error) &&
         flush(self, error);
    lk_fits_header_set_checksums(&self->header, self->data_sum);
    ok = ok && lk_write_at(self->fd, self->header.text, self->header.bytes, self->start, error);
    free(self->buffer);
    free(self->header.text);
    return ok;
}
