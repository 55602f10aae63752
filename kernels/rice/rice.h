/*
 * Rice coding of integer pixels, which FITS calls RICE_1. The CPU and the GPU share this
 * arithmetic, and both give the bytes that cfitsio's coder gives.
 *
 * A tile is some whole rows. Its code is its first pixel, and then its blocks of LK_RICE_BLOCK
 * pixels, which run on from row to row. Each pixel is replaced by its difference from the one
 * before, folded to an unsigned number. A block is a selector, and then one of three things:
 *
 *     selector 0            nothing, as all its differences are 0
 *     selector split + 1    for each difference, difference >> split zeros, a one, and the low
 *                           `split` bits
 *     the highest selector  each difference in full
 *
 * Bits are written from the most significant, and the last byte is padded with zeros.
 */
#pragma once

#include "kernels/base/image.h"

enum {
    LK_RICE_BLOCK = 32,
    LK_RICE_MAX_TILES = 256, /* in a batch, which must fit in a GPU kernel's 4 KiB of arguments */
};

/* A compressed tile. Tiles lie in slots of equal size, which start at multiples of 8 bytes. */
typedef struct lk_coded_tile {
    uint32_t bytes;
    uint8_t code[];
} lk_coded_tile;

/* Tiles of equal width for a GPU to code. Both they and their slots are in its memory. */
typedef struct lk_rice_batch {
    lk_pixel_type type;
    int cols;
    size_t pitch_bytes;
    char *slots;
    size_t slot_bytes; /* at least lk_rice_slot_bytes of each tile */
    int count;
    const void *pixels[LK_RICE_MAX_TILES];
    int rows[LK_RICE_MAX_TILES];
} lk_rice_batch;

/* In these functions, `width` is the bytes in a pixel: 1, 2 or 4. */

LK_INLINE int lk_rice_selector_bits(int width)
{
    return width == 1 ? 3 : width == 2 ? 4 : 5;
}

/* The selector of a block whose differences are written in full. */
LK_INLINE int lk_rice_raw_selector(int width)
{
    return width == 1 ? 7 : width == 2 ? 15 : 26;
}

/*
 * The size of a slot that holds any tile of so many pixels. No block is longer than a raw one,
 * because a split is chosen so that the zeros average at most 2.5 a pixel, and 2 at the highest.
 */
LK_INLINE size_t lk_rice_slot_bytes(size_t pixels, int width)
{
    const size_t selectors = LK_CEIL_DIV(pixels, LK_RICE_BLOCK) * lk_rice_selector_bits(width);
    const size_t overrun = sizeof(uint64_t); /* The coders store whole words. */
    return LK_ROUND_UP(sizeof(lk_coded_tile) + (1 + pixels) * width + selectors / 8 + overrun, 8);
}

LK_INLINE uint32_t lk_rice_load(const void *pixels, int i, int width)
{
    return width == 1   ? ((const uint8_t *)pixels)[i]
           : width == 2 ? ((const uint16_t *)pixels)[i]
                        : ((const uint32_t *)pixels)[i];
}

/* FITS shifts wide unsigned pixels by their BZERO, which changes no difference between them. */
LK_INLINE uint32_t lk_rice_first_pixel(const void *pixels, lk_pixel_type type, int width)
{
    const uint32_t bzero = type == LK_UINT16 || type == LK_UINT32 ? 1U << (8 * width - 1) : 0;
    return lk_rice_load(pixels, 0, width) ^ bzero;
}

/* Differences wrap around in the pixel's width. Then 0, -1, 1, -2... become 0, 1, 2, 3... */
LK_INLINE uint32_t lk_rice_difference(uint32_t pixel, uint32_t before, int width)
{
    const int32_t difference = width == 1   ? (int8_t)(pixel - before)
                               : width == 2 ? (int16_t)(pixel - before)
                                            : (int32_t)(pixel - before);
    return (uint32_t)difference << 1 ^ (uint32_t)(difference >> 31);
}

/* Chooses the selector of a block of `count` differences, from their `sum`, as cfitsio does. */
LK_INLINE int lk_rice_selector(uint64_t sum, int count, int width)
{
    const uint64_t bias = count / 2 + 1;
    const uint32_t mean = sum > bias ? (uint32_t)((sum - bias) / count) : 0;
#ifdef __CUDA_ARCH__
    const int mean_bits = 32 - __clz(mean | 1);
#else
    const int mean_bits = 32 - __builtin_clz(mean | 1);
#endif
    return sum == 0 ? 0 : LK_MIN(mean_bits, lk_rice_raw_selector(width));
}

/* The bits that end the code of a difference: a one and the low `split` bits. */
LK_INLINE uint32_t lk_rice_tail(uint32_t difference, int split)
{
    return 1U << split | (difference & ((1U << split) - 1));
}
