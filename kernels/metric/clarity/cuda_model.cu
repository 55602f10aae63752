/*
 * Clarity in CUDA: fits each tile's fixed pattern, its reference and the weights of its bins. A
 * thread sums one bin over a segment of the members, its block adds up the segments, and then a
 * warp sums a ring. In every grid, y is the tile.
 */
#include "kernels/metric/clarity/cuda_burst.cuh"

namespace
{

using burst = lk_clarity_burst;

/* Segments let a long burst with few tiles fill a GPU. Shorter ones would not repay their sum. */
constexpr int MAX_SEGMENTS = 64, MIN_SEGMENT_MEMBERS = 24;
/* With many segments a block takes fewer bins, so that there are more blocks. */
constexpr int MAX_SUM_THREADS = 512, MIN_BLOCK_BINS = MAX_SUM_THREADS / MAX_SEGMENTS;

/* In a block that sums over the members, x is the bin and y is the segment. */
__device__ __forceinline__ int own_bin()
{
    return blockIdx.x * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ lk_clarity_span own_segment(int members)
{
    return {int(threadIdx.y * members / blockDim.y), int((threadIdx.y + 1) * members / blockDim.y)};
}

/* Adds up a struct of floats over the segments, in order. Only the first segment gets the sum. */
template <typename T> __device__ __forceinline__ T add_segments(T own)
{
    constexpr int FLOATS = sizeof(T) / sizeof(float);
    extern __shared__ float segment_sums[]; /* By segment, float and bin. */
    const auto part = [](int segment, int i) -> float & {
        return segment_sums[(segment * FLOATS + i) * blockDim.x + threadIdx.x];
    };
    float values[FLOATS];
    memcpy(values, &own, sizeof own);
#pragma unroll
    for (int i = 0; i < FLOATS; i++)
        part(threadIdx.y, i) = values[i];
    __syncthreads();
    for (unsigned segment = 1; threadIdx.y == 0 && segment < blockDim.y; segment++) {
#pragma unroll
        for (int i = 0; i < FLOATS; i++)
            values[i] += part(segment, i);
    }
    memcpy(&own, values, sizeof own);
    return own;
}

/* Differences from the first member are summed, so that a strong pattern costs no precision. */
__global__ void __launch_bounds__(MAX_SUM_THREADS) compute_means(burst self)
{
    const int tile = blockIdx.y, k = min(own_bin(), self.bin_count - 1);
    const lk_clarity_span segment = own_segment(self.members);
    const lk_complex first = self.member(0, tile).clean(k, {0, 0});
    struct {
        lk_complex differences;
        float powers, changes;
    } sums = {};
    lk_complex before =
        segment.first > 1 ? self.member(segment.first - 1, tile).clean(k, first) : lk_complex{};
#pragma unroll 8
    for (int i = max(segment.first, 1); i < segment.end; i++) {
        const lk_complex difference = self.member(i, tile).clean(k, first);
        sums.differences = lk_complex_add(sums.differences, 1, difference);
        sums.powers += lk_complex_power(difference);
        sums.changes += lk_complex_power(lk_complex_add(difference, -1, before));
        before = difference;
    }
    sums = add_segments(sums);
    if (threadIdx.y == 0 && k == own_bin())
        self.means[self.at(tile, k)] =
            lk_clarity_mean_of(first, sums.differences, sums.powers, sums.changes, self.members);
}

__global__ void __launch_bounds__(LK_CLARITY_RING_THREADS) measure_powers(burst self)
{
    __shared__ lk_clarity_powers floor;
    const int tile = blockIdx.y, ring = threadIdx.x / LK_WARP_THREADS, rings = self.layout->rings;
    const bool is_first_lane = ring <= rings && threadIdx.x % LK_WARP_THREADS == 0;
    lk_clarity_powers own = {0, 0, 0};
    if (ring <= rings) {
        lk_clarity_visit_ring(self.layout, ring, [&](int k) {
            const lk_clarity_mean mean = self.means[self.at(tile, k)];
            own = {own.of_mean + lk_complex_power(mean.value), own.of_deviations + mean.variance,
                   own.of_changes + mean.change_power};
        });
        const int bins = lk_clarity_ring_bins(self.layout, ring);
        own = {lk_warp_sum(own.of_mean) / bins, lk_warp_sum(own.of_deviations) / bins,
               lk_warp_sum(own.of_changes) / bins};
    }
    if (is_first_lane)
        self.powers[tile * LK_CLARITY_RINGS + ring] = own;
    if (is_first_lane && ring == rings)
        floor = own;
    __syncthreads();
    if (is_first_lane &&
        lk_clarity_ring_varies(own, floor, lk_clarity_ring_bins(self.layout, ring), self.members))
        *self.varies = true;
}

__global__ void __launch_bounds__(MAX_SUM_THREADS) sum_moments(burst self)
{
    const int tile = blockIdx.y, k = min(own_bin(), self.scored_bins - 1);
    const lk_clarity_span segment = own_segment(self.members);
    const lk_clarity_frequency frequency = self.frequency(self.bin(k));
    const lk_complex mean = self.means[self.at(tile, k)].value;
    const auto sample = [&](int i) -> lk_clarity_sample {
        const lk_clarity_member member = self.member(i, tile);
        return {member.clean(k, mean), frequency.ramp(member.offset),
                member.amplitude_at(frequency)};
    };
    lk_clarity_moments sums = {};
    lk_clarity_sample before = sample(max(segment.first - 1, 0));
#pragma unroll 8
    for (int i = segment.first; i < segment.end; i++) {
        const lk_clarity_sample own = sample(i);
        sums = lk_clarity_add_member(sums, own, before);
        before = own;
    }
    sums = add_segments(sums);
    if (threadIdx.y == 0 && k == own_bin())
        self.moments[self.at(tile, k)] = sums;
}

/* One ring of one tile, for a warp. It has few bins, so each is computed again when needed. */
struct ring_model {
    const burst &self;
    int tile, ring;
    lk_clarity_split split = {};

    __device__ lk_clarity_fit fit(int k) const
    {
        const int at = self.at(tile, k);
        return lk_clarity_fit_bin(self.moments[at], self.means[at].change_power, self.members);
    }

    __device__ lk_clarity_model model(int k) const
    {
        const lk_clarity_mean mean = self.means[self.at(tile, k)];
        return lk_clarity_model_bin(mean, self.moments[self.at(tile, k)],
                                    lk_clarity_pattern(split, mean.value, fit(k).scene),
                                    self.members);
    }

    /* Sets `split`, and returns the ring's powers with that pattern removed. */
    __device__ lk_clarity_ring find_split()
    {
        const lk_clarity_powers *powers = self.powers + tile * LK_CLARITY_RINGS;
        const lk_clarity_floor floor =
            lk_clarity_floor_of(powers[self.layout->rings], self.members);
        const double per_bin = 1.0 / lk_clarity_ring_bins(self.layout, ring);
        lk_clarity_fits fits = {};
        lk_clarity_visit_ring(self.layout, ring, [&](int k) {
            lk_clarity_add_fit(&fits, fit(k), self.means[self.at(tile, k)].value, per_bin);
        });
        fits = {lk_warp_sum(fits.scene_power), lk_warp_sum(fits.scene_times_mean),
                lk_warp_sum(fits.scene_error), lk_warp_sum(fits.mean_error)};
        split = lk_clarity_split_ring(self.layout, ring, fits, powers, self.members, *self.varies);

        double common = 0, power = 0;
        lk_clarity_visit_ring(self.layout, ring, [&](int k) {
            const lk_clarity_model bin = model(k);
            common += bin.common * per_bin;
            power += bin.power * per_bin;
        });
        return {lk_warp_sum(common), lk_warp_sum(power), split.power, floor.noise};
    }

    /* Writes the ring's patterns, references and weights, and returns its term in the coherence. */
    __device__ double write()
    {
        const lk_clarity_ring powers = find_split();
        const lk_clarity_weighting weighting =
            lk_clarity_weigh_ring(self.layout, ring, powers, self.members, self.pass);
        const lk_clarity_member sharpest = self.member(self.sharpest, tile);
        double coherence = 0;
        lk_clarity_visit_ring(self.layout, ring, [&](int k) {
            const lk_clarity_model bin = model(k);
            const int at = self.at(tile, k);
            self.patterns[at] = bin.pattern;
            self.references[at] = self.pass == 0 ? sharpest.clean(k, bin.pattern) : bin.reference;
            self.weights[at] = lk_clarity_weight(weighting, bin);
            coherence += lk_clarity_coherence(self.layout->emphasis[ring], powers, bin);
        });
        return lk_warp_sum(coherence);
    }
};

__global__ void __launch_bounds__(LK_CLARITY_RING_THREADS) make_model(burst self)
{
    __shared__ double parts[LK_CLARITY_RINGS];
    const int tile = blockIdx.y, ring = threadIdx.x / LK_WARP_THREADS;
    const double part = ring < self.layout->rings ? ring_model{self, tile, ring}.write() : 0;
    if (threadIdx.x % LK_WARP_THREADS == 0)
        parts[ring] = part;
    __syncthreads();
    if (threadIdx.x == 0 && lk_clarity_measures_coherence(self.pass, *self.varies)) {
        double coherence = 0;
        for (const double each : parts)
            coherence += each;
        self.coherences[tile] = float(coherence);
    }
}

/* Launches a kernel that sums `bins` bins of each tile over the members. */
void launch_sum(void (*kernel)(burst), cudaStream_t stream, const burst &self, int bins)
{
    const int segments = LK_MAX(LK_MIN(self.members / MIN_SEGMENT_MEMBERS, MAX_SEGMENTS), 1);
    const int across =
        segments * LK_WARP_THREADS <= MAX_SUM_THREADS ? LK_WARP_THREADS : MIN_BLOCK_BINS;
    kernel<<<dim3(LK_CEIL_DIV(bins, across), self.tiles), dim3(across, segments),
             across * segments * sizeof(lk_clarity_moments), stream>>>(self);
}

} // namespace

void lk_clarity_cuda_compute_means(cudaStream_t stream, const burst &self)
{
    launch_sum(compute_means, stream, self, self.bin_count);
    measure_powers<<<dim3(1, self.tiles), LK_CLARITY_RING_THREADS, 0, stream>>>(self);
}

void lk_clarity_cuda_make_model(cudaStream_t stream, const burst &self)
{
    launch_sum(sum_moments, stream, self, self.scored_bins);
    make_model<<<dim3(1, self.tiles), LK_CLARITY_RING_THREADS, 0, stream>>>(self);
}
