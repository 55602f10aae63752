#include "daemon/formats/fits/tiles.h"

#include <fitsio2.h>
#include <string.h>

enum { RICE_BLOCK = 32, FRAMING_BYTES = 64 /* more than gzip's, or Rice's first pixel */ };

static bool is_float(lk_pixel_type type)
{
    return type == LK_FLOAT32 || type == LK_FLOAT64;
}

void lk_tile_describe(lk_preamble *preamble, lk_pixel_type type)
{
    lk_preamble_add_text(preamble, "ZCMPTYPE", is_float(type) ? "GZIP_2" : "RICE_1", "lossless");
    if (is_float(type)) {
        lk_preamble_add_text(preamble, "ZQUANTIZ", "NONE", "every bit is kept");
        return;
    }
    lk_preamble_add_text(preamble, "ZNAME1", "BLOCKSIZE", "");
    lk_preamble_add_integer(preamble, "ZVAL1", RICE_BLOCK, "pixels in a block");
    lk_preamble_add_text(preamble, "ZNAME2", "BYTEPIX", "");
    lk_preamble_add_integer(preamble, "ZVAL2", (int64_t)lk_pixel_bytes(type), "bytes in a pixel");
}

/* The Rice coders do not check for room. Their worst is about a bit more for each pixel. */
size_t lk_tile_bound(size_t bytes)
{
    return bytes + bytes / 2 + FRAMING_BYTES;
}

/* It codes the numbers that an uncompressed file would hold, so the unsigned less their BZERO. */
static size_t rice(void *to, const void *pixels, size_t bytes, lk_pixel_type type, void *numbers)
{
    const size_t width = lk_pixel_bytes(type);
    const int count = (int)(bytes / width), room = (int)lk_tile_bound(bytes);
    memcpy(numbers, pixels, bytes);
    if (type == LK_UINT16)
        for (int i = 0; i < count; i++)
            ((uint16_t *)numbers)[i] ^= 1U << 15;
    if (type == LK_UINT32)
        for (int i = 0; i < count; i++)
            ((uint32_t *)numbers)[i] ^= 1U << 31;
    const int size = width == 1   ? fits_rcomp_byte(numbers, count, to, room, RICE_BLOCK)
                     : width == 2 ? fits_rcomp_short(numbers, count, to, room, RICE_BLOCK)
                                  : fits_rcomp(numbers, count, to, room, RICE_BLOCK);
    return LK_MAX(size, 0);
}

/* GZIP_2 takes every pixel's most significant byte, then every pixel's next, and so on. */
static size_t gzip(char *to, const char *pixels, size_t bytes, size_t width, char *shuffled)
{
    const size_t count = bytes / width;
    for (size_t place = 0; place < width; place++)
        for (size_t i = 0; i < count; i++)
            shuffled[place * count + i] = pixels[i * width + width - 1 - place];
    size_t room = lk_tile_bound(bytes), size = 0;
    int status = 0;
    compress2mem_from_mem(shuffled, bytes, &to, &room, NULL, &size, &status);
    return status == 0 ? size : 0;
}

size_t lk_tile_compress(void *to, const void *pixels, size_t bytes, lk_pixel_type type,
                        void *scratch)
{
    return is_float(type) ? gzip(to, pixels, bytes, lk_pixel_bytes(type), scratch)
                          : rice(to, pixels, bytes, type, scratch);
}
