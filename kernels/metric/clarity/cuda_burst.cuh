/*
 * A burst's features, as the kernels that score it see them. In every grid y is the tile.
 *
 * Memory is the limit, so the spectra are never written back. The sensor's pattern and a frame's
 * offset are taken out of a value whenever it is read.
 */
#pragma once

#include "kernels/metric/clarity/cuda.cuh"

/* What is taken out of one bin of one tile. */
struct lk_clarity_setting {
    lk_complex pattern;
    float down, across; /* in cycles per pixel */

    __device__ lk_complex settle(lk_complex raw, lk_clarity_move offset) const
    {
        const float cycles = down * offset.dy + across * offset.dx;
        lk_complex turn; /* the hardware's, which is good to 2^-21 within half a cycle */
        __sincosf(2 * float(M_PI) * (cycles - rintf(cycles)), &turn.im, &turn.re);
        return lk_complex_times(lk_complex_add(raw, -1, pattern), turn);
    }
};

/* A pair of floats that the running kernel does not write, in one load. */
template <typename T> __device__ __forceinline__ T lk_clarity_read(const T *pair)
{
    const float2 both = __ldg(reinterpret_cast<const float2 *>(pair));
    return {both.x, both.y};
}

/* Members whose neighbours' sums are at hand. */
struct lk_clarity_batch : lk_clarity_span {
    int reach;
    bool shared; /* all are neighbours, so that one sum serves them all */
};

struct lk_clarity_burst : lk_clarity_buffers {
    char *features;
    size_t frame_bytes;
    int members;

    /* The layout's, without a load. */
    const lk_clarity_bin *bins;
    int tiles, bin_count, scored_bins;
    float per_side;

    __device__ lk_clarity_record *records(int member) const
    {
        return reinterpret_cast<lk_clarity_record *>(features +
                                                     __ldg(frame_of + member) * frame_bytes);
    }
    __device__ lk_clarity_record *record(int member) const
    {
        return records(member) + blockIdx.y;
    }
    __device__ int by_bin(int k) const
    {
        return blockIdx.y * bin_count + k;
    }
    __device__ const lk_complex *spectrum(int member) const
    {
        return reinterpret_cast<const lk_complex *>(records(member) + tiles) + by_bin(0);
    }
    __device__ lk_clarity_ring &ring(int number) const
    {
        return rings[blockIdx.y * LK_CLARITY_RINGS + number];
    }
    __device__ lk_complex *sums_at(int place) const
    {
        return sums + by_bin(place * tiles * bin_count);
    }
    __device__ lk_clarity_bin bin(int k) const
    {
        const short4 all = __ldg(reinterpret_cast<const short4 *>(bins) + k);
        return {all.x, all.y, all.z, all.w};
    }
    __device__ lk_clarity_setting setting(int k, lk_clarity_bin own) const
    {
        return {lk_clarity_read(patterns + by_bin(k)), own.fy * per_side, own.fx * per_side};
    }
};

/* One bin of one member. It is read all at once, since the compiler never merges two __ldg. */
struct lk_clarity_reading {
    lk_clarity_bin bin;
    lk_complex value, cross;
    float weight;
};

/* One tile of one member, beside its neighbours. The grid's x is the place in the batch. */
struct lk_clarity_member {
    const lk_clarity_burst &burst;
    lk_clarity_span neighbours;
    lk_clarity_record *record;
    lk_clarity_move offset;
    const lk_complex *spectrum, *sums;

    __device__ lk_clarity_member(const lk_clarity_burst &whole, lk_clarity_batch some)
        : burst(whole),
          neighbours(lk_clarity_neighbours(some.first + blockIdx.x, whole.members, some.reach)),
          record(whole.record(some.first + blockIdx.x)), offset(record->offset),
          spectrum(whole.spectrum(some.first + blockIdx.x)),
          sums(whole.sums_at(some.shared ? 0 : blockIdx.x))
    {
    }
    __device__ lk_clarity_reading operator[](int k) const
    {
        const lk_clarity_bin bin = burst.bin(k);
        const lk_complex raw = lk_clarity_read(spectrum + k), sum = lk_clarity_read(sums + k);
        const lk_complex value = burst.setting(k, bin).settle(raw, offset);
        const float weight = __ldg(&burst.ring(bin.ring).weight);
        return {bin, value, lk_clarity_cross(value, sum, weight * lk_clarity_per_other(neighbours)),
                weight};
    }
};

/* Queues the finding of each member's `move`. */
void lk_clarity_cuda_find_moves(cudaStream_t stream, const lk_clarity_cuda &state,
                                const lk_clarity_burst &burst, lk_clarity_batch some, int pass);
