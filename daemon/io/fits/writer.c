#include "daemon/io/fits/writer.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/io/files.h"
#include "kernels/cpu/simd.h"

/* Small enough to stay in the cache from being swapped, through being summed, to being written. */
enum { CHUNK_BYTES = 256 * 1024 };

/* FITS is big-endian, and has no unsigned types wider than a byte: BZERO shifts those. */
LK_INLINE void to_fits(void *restrict to, const void *restrict from, size_t bytes,
                       lk_pixel_type type)
{
    const size_t width = lk_pixel_bytes(type), count = bytes / width;
    const uint32_t flip = type == LK_UINT16 ? 1U << 15 : type == LK_UINT32 ? 1U << 31 : 0;
    if (width == 1)
        memcpy(to, from, bytes);
    else if (width == 2)
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)to)[i] = __builtin_bswap16(((const uint16_t *)from)[i] ^ flip);
    else if (width == 4)
        for (size_t i = 0; i < count; i++)
            ((uint32_t *)to)[i] = __builtin_bswap32(((const uint32_t *)from)[i] ^ flip);
    else
        for (size_t i = 0; i < count; i++)
            ((uint64_t *)to)[i] = __builtin_bswap64(((const uint64_t *)from)[i]);
}

/* Fills the chunk, which has room for a last word's padding, and returns its sum. */
LK_INLINE uint64_t encode(char *chunk, const void *pixels, size_t bytes, lk_pixel_type type)
{
    to_fits(chunk, pixels, bytes, type);
    memset(chunk + bytes, 0, 3);
    return lk_fits_sum(chunk, LK_CEIL_DIV(bytes, 4));
}

static uint64_t encode_baseline(char *chunk, const void *pixels, size_t bytes, lk_pixel_type type)
{
    return encode(chunk, pixels, bytes, type);
}

LK_TARGET_AVX2
static uint64_t encode_avx2(char *chunk, const void *pixels, size_t bytes, lk_pixel_type type)
{
    return encode(chunk, pixels, bytes, type);
}

bool lk_fits_begin(lk_fits_writer *self, int fd, lk_format format, int planes, json_t *cards,
                   lk_error *error)
{
    *self = (lk_fits_writer){.fd = fd, .format = format};
    return lk_fits_header_make(&self->header, format, planes, cards, error);
}

bool lk_fits_add_plane(lk_fits_writer *self, const void *pixels, lk_error *error)
{
    const size_t plane_bytes = lk_format_bytes(self->format);
    char *chunk = malloc(LK_MIN(plane_bytes, CHUNK_BYTES) + 3);
    bool ok = chunk || lk_fail_memory(error);

    for (size_t done = 0; ok && done < plane_bytes; done += CHUNK_BYTES) {
        const size_t bytes = LK_MIN(plane_bytes - done, CHUNK_BYTES);
        const uint32_t sum =
            lk_fits_fold((lk_simd_best() == LK_SIMD_AVX2 ? encode_avx2 : encode_baseline)(
                chunk, (const char *)pixels + done, bytes, self->format.type));
        /* A plane may start within a word. In ones' complement, moving the bytes turns their sum.
         */
        const unsigned turn = self->data_bytes % 4 * 8;
        self->data_sum += turn ? sum >> turn | sum << (32 - turn) : sum;
        ok = lk_write_at(self->fd, chunk, bytes, self->header.bytes + self->data_bytes, error);
        self->data_bytes += bytes;
    }
    free(chunk);
    return ok;
}

bool lk_fits_end(lk_fits_writer *self, bool ok, lk_error *error)
{
    static const char zeros[LK_FITS_BLOCK];
    const size_t padding = LK_ROUND_UP(self->data_bytes, LK_FITS_BLOCK) - self->data_bytes;
    lk_fits_header_seal(&self->header, self->data_sum);
    ok = ok &&
         lk_write_at(self->fd, zeros, padding, self->header.bytes + self->data_bytes, error) &&
         lk_write_at(self->fd, self->header.text, self->header.bytes, 0, error);
    free(self->header.text);
    return ok;
}
