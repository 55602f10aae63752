/*
 * Rice coding (rice.h) on the GPU. A thread block takes a tile, and each of its threads a block of
 * pixels at a time. A scan of the blocks' lengths tells each thread at which bit its code starts.
 */
#include "kernels/cuda/kernel_api.cuh"

#include <cub/block/block_scan.cuh>

#include "kernels/cuda/block.cuh"
#include "kernels/rice/rice.h"

namespace
{

constexpr int WORD_BITS = 32;

/* Adds bits to words that were zeroed. Neighbouring threads share a word, so each is ORed in. */
struct bit_writer {
    uint32_t *words;
    uint32_t at;      /* the next bit's number */
    uint64_t pending; /* the word that holds that bit, and the next */

    __device__ void flush()
    {
        const uint32_t word = pending >> WORD_BITS;
        if (word)
            atomicOr(words + at / WORD_BITS, __byte_perm(word, 0, 0x0123));
        pending <<= WORD_BITS;
    }

    /* Passes over `count` bits, of which those that are not `pending` stay zeros. */
    __device__ void advance(uint32_t count)
    {
        if (at % WORD_BITS + count >= WORD_BITS)
            flush();
        at += count;
    }

    /* Appends the `count` bits of `value`, from 1 to WORD_BITS. */
    __device__ void put(uint32_t value, int count)
    {
        pending |= uint64_t{value} << (2 * WORD_BITS - at % WORD_BITS - count);
        advance(count);
    }
};

/* One thread's pixels. A tile's last block may have fewer, and threads beyond it have none. */
template <int WIDTH> struct pixel_block {
    uint32_t differences[LK_RICE_BLOCK]; /* zeros beyond `count` */
    int count, selector;

    __device__ void load(lk_view tile, int first)
    {
        count = LK_MAX(LK_MIN(tile.rows * tile.cols - first, LK_RICE_BLOCK), 0);
        const int previous = count ? LK_MAX(first - 1, 0) : 0;
        uint32_t before =
            lk_rice_load(lk_view_row(tile, previous / tile.cols), previous % tile.cols, WIDTH);
        int row = first / tile.cols, col = first % tile.cols;
        uint64_t sum = 0;
#pragma unroll
        for (int i = 0; i < LK_RICE_BLOCK; i++) {
            const uint32_t pixel =
                i < count ? lk_rice_load(lk_view_row(tile, row), col, WIDTH) : before;
            sum += differences[i] = lk_rice_difference(pixel, before, WIDTH);
            before = pixel;
            col = col + 1 < tile.cols ? col + 1 : 0;
            row += col == 0;
        }
        selector = lk_rice_selector(sum, LK_MAX(count, 1), WIDTH);
    }

    __device__ uint32_t bits() const
    {
        const uint32_t selector_bits = count ? lk_rice_selector_bits(WIDTH) : 0;
        if (selector == 0 || selector == lk_rice_raw_selector(WIDTH))
            return selector_bits + (selector ? count * 8 * WIDTH : 0);
        uint32_t zeros = 0;
#pragma unroll
        for (int i = 0; i < LK_RICE_BLOCK; i++)
            zeros += differences[i] >> (selector - 1);
        return selector_bits + zeros + count * selector;
    }

    __device__ void write(bit_writer out) const
    {
        if (selector == 0)
            return;
        const bool is_raw = selector == lk_rice_raw_selector(WIDTH);
        out.put(selector, lk_rice_selector_bits(WIDTH));
#pragma unroll
        for (int i = 0; i < LK_RICE_BLOCK; i++) {
            if (i < count && is_raw) {
                out.put(differences[i], 8 * WIDTH);
            } else if (i < count) {
                out.advance(differences[i] >> (selector - 1));
                out.put(lk_rice_tail(differences[i], selector - 1), selector);
            }
        }
        out.flush();
    }
};

template <int WIDTH>
__global__ void __launch_bounds__(LK_BLOCK_THREADS) encode_tiles(const lk_rice_batch batch)
{
    using scan = cub::BlockScan<uint32_t, LK_BLOCK_THREADS>;
    __shared__ typename scan::TempStorage storage;
    const lk_view tile = {batch.pixels[blockIdx.x], batch.pitch_bytes, batch.rows[blockIdx.x],
                          batch.cols, batch.type};
    auto *to = reinterpret_cast<lk_coded_tile *>(batch.slots + blockIdx.x * batch.slot_bytes);
    auto *words = reinterpret_cast<uint32_t *>(to->code);

    uint32_t tile_bits = 8 * WIDTH;
    for (int first = 0; first < tile.rows * tile.cols; first += LK_BLOCK_THREADS * LK_RICE_BLOCK) {
        pixel_block<WIDTH> block;
        block.load(tile, first + threadIdx.x * LK_RICE_BLOCK);
        uint32_t bits_before, bits_of_all;
        scan(storage).ExclusiveSum(block.bits(), bits_before, bits_of_all);
        __syncthreads();
        block.write({words, tile_bits + bits_before, 0});
        tile_bits += bits_of_all;
    }
    if (threadIdx.x == 0) {
        bit_writer out = {words, 0, 0};
        out.put(lk_rice_first_pixel(tile.pixels, tile.type, WIDTH), 8 * WIDTH);
        out.flush();
        to->bytes = LK_CEIL_DIV(tile_bits, 8);
    }
}

} // namespace

bool lk_cuda_rice_encode(lk_backend *backend, const lk_rice_batch *batch, lk_error *error)
{
    const cudaStream_t stream = lk_cuda_queue_of(backend).stream;
    const size_t width = lk_pixel_bytes(batch->type);
    const auto kernel = width == 1   ? encode_tiles<1>
                        : width == 2 ? encode_tiles<2>
                                     : encode_tiles<4>;
    if (!lk_cuda_clear(stream, batch->slots, batch->count * batch->slot_bytes, error))
        return false;
    kernel<<<batch->count, LK_BLOCK_THREADS, 0, stream>>>(*batch);
    return lk_cuda_check(cudaGetLastError(), "compress tiles", error);
}
