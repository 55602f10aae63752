/* The magnitudes of floats sort as their bits do, so a radix selection finds the median. */
#include "kernels/cuda/median.cuh"

#include <cub/block/block_scan.cuh>

#include "kernels/cuda/block.cuh"

namespace
{

constexpr int VALUES_PER_BLOCK = 16 * LK_BLOCK_THREADS;
constexpr int DIGITS_PER_THREAD = LK_DIGIT_VALUES / LK_BLOCK_THREADS;

__global__ void count_digits(const float *values, size_t count, int pass, lk_cuda_median *median)
{
    __shared__ uint32_t counts[LK_DIGIT_VALUES];
    for (int i = threadIdx.x; i < LK_DIGIT_VALUES; i += LK_BLOCK_THREADS)
        counts[i] = 0;
    __syncthreads();

    const uint32_t found = median->found;
    const size_t first = (size_t)blockIdx.x * VALUES_PER_BLOCK + threadIdx.x;
#pragma unroll
    for (int step = 0; step < VALUES_PER_BLOCK; step += LK_BLOCK_THREADS) {
        const int digit =
            first + step < count ? lk_digit_of(values[first + step], pass, found) : -1;
        if (digit >= 0)
            atomicAdd(&counts[digit], 1);
    }
    __syncthreads();

    for (int i = threadIdx.x; i < LK_DIGIT_VALUES; i += LK_BLOCK_THREADS)
        if (counts[i])
            atomicAdd(&median->counts[pass][i], counts[i]);
}

/* It is launched as one block. If nothing was counted, the median stays 0. */
__global__ void choose_digit(int pass, lk_cuda_median *median)
{
    using scan = cub::BlockScan<uint32_t, LK_BLOCK_THREADS>;
    __shared__ typename scan::TempStorage storage;
    const int first = threadIdx.x * DIGITS_PER_THREAD;
    uint32_t counts[DIGITS_PER_THREAD], below[DIGITS_PER_THREAD], total;
    for (int i = 0; i < DIGITS_PER_THREAD; i++)
        counts[i] = median->counts[pass][first + i];
    const uint32_t found = median->found, earlier_rank = median->rank;
    scan(storage).ExclusiveSum(counts, below, total);
    __syncthreads(); /* All threads must have read `median` before one overwrites it. */

    const uint32_t rank = pass == 0 ? (total - 1) / 2 : earlier_rank;
    for (int i = 0; i < DIGITS_PER_THREAD; i++) {
        if (rank - below[i] < counts[i]) {
            median->rank = rank - below[i];
            median->found = found << LK_DIGIT_BITS | (first + i);
            median->value = __uint_as_float(median->found);
        }
    }
}

} // namespace

bool lk_cuda_median_magnitude(const lk_cuda_queue &queue, const float *values, size_t count,
                              lk_cuda_median *median, lk_error *error)
{
    if (!lk_cuda_clear(queue.stream, median, sizeof *median, error))
        return false;
    for (int pass = 0; count > 0 && pass < LK_DIGITS; pass++) {
        count_digits<<<LK_CEIL_DIV(count, VALUES_PER_BLOCK), LK_BLOCK_THREADS, 0, queue.stream>>>(
            values, count, pass, median);
        choose_digit<<<1, LK_BLOCK_THREADS, 0, queue.stream>>>(pass, median);
    }
    return lk_cuda_check(cudaGetLastError(), "find a median", error);
}
