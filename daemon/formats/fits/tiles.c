#include "daemon/formats/fits/tiles.h"

#include <fitsio2.h>

#include "kernels/rice/cpu.h"

enum {
    /* A tile is large enough to repay gzip's start-up, yet threads can share a small frame. */
    TILE_PIXELS = 32 * 1024,
    FRAMING_BYTES = 64, /* more than gzip's header and trailer, or Rice's first pixel */
};

bool lk_tiles_use_rice(lk_pixel_type type)
{
    return type != LK_FLOAT32 && type != LK_FLOAT64;
}

int lk_tile_rows(lk_shape frame)
{
    return LK_MIN(LK_CEIL_DIV(TILE_PIXELS, frame.cols), frame.rows);
}

int lk_tile_count(lk_shape frame)
{
    return LK_CEIL_DIV(frame.rows, lk_tile_rows(frame));
}

lk_view lk_tile_of(lk_view frame, int number)
{
    const int rows = lk_tile_rows((lk_shape){frame.rows, frame.cols}), first = number * rows;
    return lk_view_cut(frame, (lk_rect){first, 0, LK_MIN(rows, frame.rows - first), frame.cols});
}

static size_t tile_pixels(lk_shape frame)
{
    return (size_t)lk_tile_rows(frame) * frame.cols;
}

static size_t max_compressed_bytes(size_t bytes)
{
    return bytes + bytes / 2 + FRAMING_BYTES;
}

size_t lk_tile_max_bytes(lk_format frame)
{
    return max_compressed_bytes(tile_pixels(frame.shape) * lk_pixel_bytes(frame.type));
}

size_t lk_tile_slot_bytes(lk_format frame)
{
    return lk_tiles_use_rice(frame.type)
               ? lk_rice_slot_bytes(tile_pixels(frame.shape), (int)lk_pixel_bytes(frame.type))
               : LK_ROUND_UP(sizeof(lk_coded_tile) + lk_tile_max_bytes(frame), 8);
}

/* GZIP_2 takes every pixel's most significant byte, then every pixel's next, and so on. */
static void compress_gzip(lk_coded_tile *to, lk_view tile, char *shuffled)
{
    const size_t width = lk_pixel_bytes(tile.type), count = (size_t)tile.rows * tile.cols;
    const char *pixels = tile.pixels;
    for (size_t byte = 0; byte < width; byte++)
        for (size_t i = 0; i < count; i++)
            shuffled[byte * count + i] = pixels[i * width + width - 1 - byte];
    char *code = (char *)to->code;
    size_t capacity = max_compressed_bytes(count * width), size = 0;
    int status = 0;
    compress2mem_from_mem(shuffled, count * width, &code, &capacity, NULL, &size, &status);
    to->bytes = status == 0 ? size : 0;
}

void lk_tile_compress(lk_coded_tile *to, lk_view tile, void *scratch)
{
    if (lk_tiles_use_rice(tile.type))
        lk_rice_encode(to, tile, lk_simd_best());
    else
        compress_gzip(to, tile, scratch);
}
