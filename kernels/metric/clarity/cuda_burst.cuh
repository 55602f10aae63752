/*
 * A burst's features, as clarity's scoring kernels see them. layout.h defines tiles and bins, and
 * records.h defines members. Only the thread that owns the queue launches those kernels.
 *
 * Memory bandwidth limits them, so the spectra are never written back. The gain, the sensor's
 * pattern and the frame's offset are applied to a value each time it is read.
 */
#pragma once

#include "kernels/metric/clarity/cuda.cuh"

/* Reads a complex number in one load. The running kernel must not write it. */
__device__ __forceinline__ lk_complex lk_clarity_read(const lk_complex *pair)
{
    const float2 both = __ldg(reinterpret_cast<const float2 *>(pair));
    return {both.x, both.y};
}

/* The properties of a bin that are the same in every tile. */
struct lk_clarity_frequency {
    float down, across; /* The frequency, in cycles per pixel. */
    float blur_share, sign;

    /*
     * Returns the phase ramp that undoes `offset`. The hardware's sine is accurate to 2^-21 within
     * half a cycle.
     */
    __device__ lk_complex ramp(lk_clarity_shift offset) const
    {
        const float cycles = down * offset.dy + across * offset.dx;
        lk_complex phase;
        __sincosf(2 * float(M_PI) * (cycles - rintf(cycles)), &phase.im, &phase.re);
        return phase;
    }
};

/* One tile of one member. */
struct lk_clarity_member {
    lk_clarity_frame *frame;
    lk_clarity_record *record;
    const lk_complex *measured;
    float gain, amplitude;
    lk_clarity_shift offset; /* The sum of the frame's offset and the tile's. */

    __device__ lk_complex clean(int k, lk_complex pattern) const
    {
        return lk_clarity_clean(lk_clarity_read(measured + k), gain, pattern);
    }
    __device__ float amplitude_at(const lk_clarity_frequency &frequency) const
    {
        return lk_clarity_amplitude(amplitude, frequency.blur_share);
    }
};

/* The argument of every scoring kernel. */
struct lk_clarity_burst : lk_clarity_buffers {
    char *features;
    size_t frame_bytes;
    int members, sharpest, pass;

    /* These are copied from `layout`, to save a load. */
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
        return {whole,
                record,
                lk_clarity_cuda_spectrum(whole, tiles, bin_count, tile),
                record->gain,
                whole->amplitude,
                lk_clarity_shift_plus(whole->offset, 1, record->offset)};
    }
    /* Returns the index of bin `k` of `tile` in the buffers. */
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
    /* Returns `lk_clarity_cross` for bin `k` of `tile`, times `share`. */
    __device__ lk_complex cross(const lk_clarity_member &own, int tile, int k,
                                const lk_clarity_frequency &frequency, lk_complex ramp,
                                float share) const
    {
        return lk_clarity_cross(own.clean(k, lk_clarity_read(patterns + at(tile, k))), ramp,
                                lk_clarity_read(references + at(tile, k)),
                                own.amplitude_at(frequency) * lk_clarity_per_member(members, pass),
                                share * __ldg(weights + at(tile, k)));
    }
};

/*
 * These launch their kernels on `stream` without waiting. The means are computed once for a burst,
 * and the model in each pass. The last two are a frame pass and the tile pass.
 */
void lk_clarity_cuda_compute_means(cudaStream_t stream, const lk_clarity_burst &burst);
void lk_clarity_cuda_make_model(cudaStream_t stream, const lk_clarity_burst &burst);
void lk_clarity_cuda_move_frames(cudaStream_t stream, const lk_clarity_burst &burst, int mesh);
void lk_clarity_cuda_move_tiles(cudaStream_t stream, const lk_clarity_burst &burst, int mesh);
