/*
 * A coder that branches on each pixel's code mispredicts on noise. This one computes the codes of
 * a block in vector loops, joins them in fours or twos, and appends those without a branch.
 */
#include "kernels/rice/cpu.h"

#include <endian.h>
#include <string.h>

enum {
    STRIP_PIXELS = 32 * LK_RICE_BLOCK, /* Their differences stay in the first-level cache. */
    MAX_PUT_BITS = 56,                 /* what fits in a word beside an unfinished byte */
    MAX_SPLIT_FOR_FOURS = 11,          /* Beyond it, four codes are often longer than that. */
};

typedef struct bit_writer {
    uint8_t *at;   /* the unfinished byte */
    uint64_t word; /* ends with the bits of that byte */
    unsigned bits; /* how many those are */
} bit_writer;

/* Appends the `count` bits of `value`, from 1 to MAX_PUT_BITS. It stores a whole word each time. */
LK_INLINE void put(bit_writer *out, uint64_t value, unsigned count)
{
    out->word = out->word << count | value;
    out->bits += count;
    const uint64_t bytes = htobe64(out->word << (64 - out->bits));
    memcpy(out->at, &bytes, sizeof bytes);
    out->at += out->bits / 8;
    out->bits %= 8;
}

LK_INLINE void put_one_by_one(bit_writer *out, const uint32_t *differences, int count, int split)
{
    for (int i = 0; i < count; i++) {
        unsigned length = (differences[i] >> split) + 1 + split;
        for (; length > MAX_PUT_BITS; length -= 16)
            put(out, 0, 16);
        put(out, lk_rice_tail(differences[i], split), length);
    }
}

/* Appends a whole block's codes, `joined` at a time. If they are too long, it only returns false.
 */
LK_INLINE bool put_joined(bit_writer *out, const uint32_t *differences, int split, int joined)
{
    uint64_t codes[LK_RICE_BLOCK], lengths[LK_RICE_BLOCK], too_long = 0;
#pragma omp simd reduction(| : too_long)
    for (int i = 0; i < LK_RICE_BLOCK / joined; i++) {
        uint64_t code = 0, total = 0;
        LK_UNROLL
        for (int j = 0; j < joined; j++) {
            const uint32_t difference = differences[joined * i + j];
            const uint64_t length = (difference >> split) + 1 + split;
            code = code << length % 64 | lk_rice_tail(difference, split);
            total += length;
        }
        codes[i] = code;
        lengths[i] = total;
        too_long |= total > MAX_PUT_BITS;
    }
    if (too_long)
        return false;
    for (int i = 0; i < LK_RICE_BLOCK / joined; i++)
        put(out, codes[i], lengths[i]);
    return true;
}

LK_INLINE void put_codes(bit_writer *out, const uint32_t *differences, int count, int split)
{
    const bool is_done = count == LK_RICE_BLOCK &&
                         (split <= MAX_SPLIT_FOR_FOURS ? put_joined(out, differences, split, 4)
                                                       : put_joined(out, differences, split, 2));
    if (!is_done)
        put_one_by_one(out, differences, count, split);
}

LK_INLINE void put_block(bit_writer *out, const uint32_t *differences, int count, int width)
{
    uint64_t sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < count; i++)
        sum += differences[i];
    const int selector = lk_rice_selector(sum, count, width);
    put(out, selector, lk_rice_selector_bits(width));
    if (selector == lk_rice_raw_selector(width)) {
        for (int i = 0; i < count; i++)
            put(out, differences[i], 8 * width);
    } else if (selector) {
        put_codes(out, differences, count, selector - 1);
    }
}

/* Takes the differences of `count` pixels, from pixel number `first` of the tile on. */
LK_INLINE void take_differences(uint32_t *restrict to, lk_view tile, int first, int count,
                                int width)
{
    int row = first / tile.cols, col = first % tile.cols;
    for (int run; count > 0; to += run, count -= run, row++, col = 0) {
        const char *pixels = (const char *)lk_view_row(tile, row) + (size_t)col * width;
        const uint32_t before = col ? lk_rice_load(pixels, -1, width)
                                : row
                                    ? lk_rice_load(lk_view_row(tile, row - 1), tile.cols - 1, width)
                                    : lk_rice_load(pixels, 0, width);
        run = LK_MIN(count, tile.cols - col);
        to[0] = lk_rice_difference(lk_rice_load(pixels, 0, width), before, width);
        for (int i = 1; i < run; i++)
            to[i] = lk_rice_difference(lk_rice_load(pixels, i, width),
                                       lk_rice_load(pixels, i - 1, width), width);
    }
}

LK_INLINE void encode_width(lk_coded_tile *to, lk_view tile, int width)
{
    uint32_t differences[STRIP_PIXELS] = {0};
    const int pixels = tile.rows * tile.cols;
    bit_writer out = {.at = to->code};
    put(&out, lk_rice_first_pixel(tile.pixels, tile.type, width), 8 * width);
    for (int first = 0; first < pixels; first += STRIP_PIXELS) {
        const int count = LK_MIN(pixels - first, STRIP_PIXELS);
        take_differences(differences, tile, first, count, width);
        int done = 0;
        for (; done + LK_RICE_BLOCK <= count; done += LK_RICE_BLOCK)
            put_block(&out, differences + done, LK_RICE_BLOCK, width);
        if (done < count)
            put_block(&out, differences + done, count - done, width);
    }
    to->bytes = (uint32_t)(out.at - to->code) + (out.bits > 0);
}

LK_INLINE void encode(lk_coded_tile *to, lk_view tile)
{
    const size_t width = lk_pixel_bytes(tile.type);
    if (width == 1)
        encode_width(to, tile, 1);
    else if (width == 2)
        encode_width(to, tile, 2);
    else
        encode_width(to, tile, 4);
}

LK_TARGET_AVX2 static void encode_avx2(lk_coded_tile *to, lk_view tile)
{
    encode(to, tile);
}

void lk_rice_encode(lk_coded_tile *to, lk_view tile, lk_simd simd)
{
    if (simd == LK_SIMD_AVX2)
        encode_avx2(to, tile);
    else
        encode(to, tile);
}
