/*
 * Clarity in CUDA: fits each tile's fixed pattern, its reference and the weights of its bins. A
 * thread sums one bin over the members, and then a warp sums a ring. In every grid, y is the tile.
 */
#include "kernels/metric/clarity/cuda_burst.cuh"

namespace
{

using burst = lk_clarity_burst;

/* Differences from the first member are summed, so that a strong pattern costs no precision. */
__global__ void compute_means(burst self)
{
    const int tile = blockIdx.y, k = lk_thread_index();
    if (k >= self.bin_count)
        return;
    const lk_complex first = self.member(0, tile).clean(k, {0, 0});
    lk_complex differences = {0, 0}, before = {0, 0};
    float powers = 0, changes = 0;
#pragma unroll 8
    for (int i = 1; i < self.members; i++) {
        const lk_complex difference = self.member(i, tile).clean(k, first);
        differences = lk_complex_add(differences, 1, difference);
        powers += lk_complex_power(difference);
        changes += lk_complex_power(lk_complex_add(difference, -1, before));
        before = difference;
    }
    self.means[self.at(tile, k)] =
        lk_clarity_mean_of(first, differences, powers, changes, self.members);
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

__global__ void sum_moments(burst self)
{
    const int tile = blockIdx.y, k = lk_thread_index();
    if (k >= self.scored_bins)
        return;
    const lk_clarity_frequency frequency = self.frequency(self.bin(k));
    const lk_complex mean = self.means[self.at(tile, k)].value;
    lk_clarity_moments sums = {};
    lk_clarity_sample before = {};
#pragma unroll 8
    for (int i = 0; i < self.members; i++) {
        const lk_clarity_member member = self.member(i, tile);
        const lk_clarity_sample own = {member.clean(k, mean), frequency.ramp(member.offset),
                                       member.amplitude_at(frequency)};
        sums = lk_clarity_add_member(sums, own, i > 0 ? before : own);
        before = own;
    }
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

} // namespace

void lk_clarity_cuda_compute_means(cudaStream_t stream, const burst &self)
{
    const dim3 bins(LK_CEIL_DIV(self.bin_count, LK_BLOCK_THREADS), self.tiles);
    compute_means<<<bins, LK_BLOCK_THREADS, 0, stream>>>(self);
    measure_powers<<<dim3(1, self.tiles), LK_CLARITY_RING_THREADS, 0, stream>>>(self);
}

void lk_clarity_cuda_make_model(cudaStream_t stream, const burst &self)
{
    const dim3 bins(LK_CEIL_DIV(self.scored_bins, LK_BLOCK_THREADS), self.tiles);
    sum_moments<<<bins, LK_BLOCK_THREADS, 0, stream>>>(self);
    make_model<<<dim3(1, self.tiles), LK_CLARITY_RING_THREADS, 0, stream>>>(self);
}
