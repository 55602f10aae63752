/*
 * A burst's features, as the kernels that score it see them.
 *
 * Memory is the limit, so the spectra are never written back. The gain, the sensor's pattern and
 * the frame's offset are applied to a value whenever it is read.
 */
#pragma once

#include "kernels/metric/clarity/cuda.cuh"

/* A pair of floats that the running kernel does not write, in one load. */
__device__ __forceinline__ lk_complex lk_clarity_read(const lk_complex *pair)
{
    const float2 both = __ldg(reinterpret_cast<const float2 *>(pair));
    return {both.x, both.y};
}

/* What is known of a bin, in any tile. */
struct lk_clarity_frequency {
    float down, across; /* in cycles per pixel */
    float blur_share, sign;

    /* The phase ramp that undoes `offset`: the hardware's, good to 2^-21 within half a cycle. */
    __device__ lk_complex turn(lk_clarity_move offset) const
    {
        const float cycles = down * offset.dy + across * offset.dx;
        lk_complex ramp;
        __sincosf(2 * float(M_PI) * (cycles - rintf(cycles)), &ramp.im, &ramp.re);
        return ramp;
    }
};

/* One tile of one member. */
struct lk_clarity_member {
    lk_clarity_frame *frame;
    lk_clarity_record *record;
    const lk_complex *measured;
    float gain, amplitude;
    lk_clarity_move offset; /* the frame's and the tile's */

    __device__ lk_complex clean(int k, lk_complex pattern) const
    {
        return lk_clarity_clean(lk_clarity_read(measured + k), gain, pattern);
    }
    __device__ float amplitude_at(const lk_clarity_frequency &frequency) const
    {
        return lk_clarity_amplitude(amplitude, frequency.blur_share);
    }
};

struct lk_clarity_burst : lk_clarity_buffers {
    char *features;
    size_t frame_bytes;
    int members, sharpest, pass;

    /* The layout's, without a load. */
    const lk_clarity_bin *bins;
    int side, tiles, bin_count, scored_bins;

    __device__ lk_clarity_frame *frame(int member) const
    {
        return reinterpret_cast<lk_clarity_frame *>(features +
                                                    __ldg(frame_of + member) * frame_bytes);
    }
    __device__ lk_complex *summed_cross(int member) const
    {
        return lk_clarity_cuda_spectrum(frame(member), tiles, bin_count, tiles);
    }
    __device__ lk_clarity_member member(int number, int tile) const
    {
        lk_clarity_frame *whole = frame(number);
        lk_clarity_record *record = lk_clarity_records_of(whole) + tile;
        return {
            whole,        record,           lk_clarity_cuda_spectrum(whole, tiles, bin_count, tile),
            record->gain, whole->amplitude, lk_clarity_move_plus(whole->offset, 1, record->offset)};
    }
    /* The place of a tile's bin in the buffers. */
    __device__ int at(int tile, int k) const
    {
        return tile * bin_count + k;
    }
    __device__ lk_clarity_bin bin(int k) const
    {
        const short4 all = __ldg(reinterpret_cast<const short4 *>(bins) + k);
        return {all.x, all.y, all.z, all.w};
    }
    __device__ lk_clarity_frequency frequency(lk_clarity_bin own) const
    {
        const float per_side = 1.0F / side;
        return {own.fy * per_side, own.fx * per_side, lk_clarity_blur_share(own.ring, side),
                float(own.sign)};
    }
    /* As lk_clarity_cross, times `share`. */
    __device__ lk_complex cross(const lk_clarity_member &own, int tile, int k,
                                const lk_clarity_frequency &frequency, lk_complex turn,
                                float share) const
    {
        return lk_clarity_cross(own.clean(k, lk_clarity_read(patterns + at(tile, k))), turn,
                                lk_clarity_read(references + at(tile, k)),
                                own.amplitude_at(frequency) * lk_clarity_per_member(members, pass),
                                share * __ldg(weights + at(tile, k)));
    }
};

/* These queue their kernels. The means are taken once, and the model in each pass. */
void lk_clarity_cuda_take_means(cudaStream_t stream, const lk_clarity_burst &burst);
void lk_clarity_cuda_make_model(cudaStream_t stream, const lk_clarity_burst &burst);
void lk_clarity_cuda_move_frames(cudaStream_t stream, const lk_clarity_burst &burst, int mesh);
void lk_clarity_cuda_move_tiles(cudaStream_t stream, const lk_clarity_burst &burst, int mesh);
