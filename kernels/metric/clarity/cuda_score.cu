/*
 * Clarity in CUDA: runs the passes of registration.h over a burst, and has the kernels of the last
 * pass. A thread follows one bin of one tile through a segment of the members. Its warp sums the
 * bins for each member, and a second kernel adds up the warps, so no order of summation depends on
 * timing.
 */
#include "kernels/metric/clarity/cuda_burst.cuh"

namespace
{

using burst = lk_clarity_burst;
using batch = lk_clarity_span; /* The members whose warps' sums are in the scratch memory. */

/* A segment begins by summing its first member's neighbours, so it is much longer than they are. */
constexpr int SEGMENT_MEMBERS = 4 * LK_CLARITY_MAX_NEAR;
/* A batch has this many segments of all its tiles together, which fill a GPU. */
constexpr int BATCH_TILE_SEGMENTS = 96;

/* Terms in the members of `lk_clarity_record` that have these names. */
struct heights {
    float near_peak, peak, control;
};

__host__ __device__ int warps_for(int bins)
{
    return LK_CEIL_DIV(bins, LK_WARP_THREADS);
}

/* Returns where the warps' sums start, for the member at `place` in its batch. */
__device__ __forceinline__ int first_sum(const burst &self, int place, int tile)
{
    return (place * self.tiles + tile) * warps_for(self.scored_bins);
}

/*
 * Slides the sum of the neighbours along a segment. The loop has no branch, so that many loads can
 * be in flight. The grid's y is the tile, and its z the segment.
 */
__global__ void __launch_bounds__(LK_BLOCK_THREADS)
    measure_heights(burst self, batch some, heights *__restrict__ sums)
{
    const int tile = blockIdx.y, warp = lk_thread_index() / LK_WARP_THREADS;
    if (warp >= warps_for(self.scored_bins))
        return;
    const int k = min(lk_thread_index(), self.scored_bins - 1), at = self.at(tile, k);
    const lk_clarity_frequency frequency = self.frequency(self.bin(k));
    const lk_complex pattern = self.patterns[at], reference = self.references[at];
    const float weight = k == lk_thread_index() ? self.weights[at] : 0;
    const auto aligned = [&](const lk_clarity_member &own) {
        return lk_complex_times(own.clean(k, pattern), frequency.ramp(own.offset));
    };
    lk_complex near = {};
    const auto add = [&](int member, float sign) {
        const lk_clarity_member own = self.member(member, tile);
        near = lk_complex_add(near, sign * own.amplitude_at(frequency), aligned(own));
    };

    const int first = some.first + blockIdx.z * SEGMENT_MEMBERS, last = self.members - 1;
    const int reach = lk_clarity_neighbour_reach(self.members);
    const float per_member = 1.0F / self.members;
#pragma unroll 8
    for (int i = max(first - reach - 1, 0); i < min(first + reach, self.members); i++)
        add(i, 1);
#pragma unroll 4
    for (int i = first; i < min(first + SEGMENT_MEMBERS, some.end); i++) {
        const int joins = i + reach, leaves = i - reach - 1;
        add(min(joins, last), joins <= last ? 1 : 0);
        add(max(leaves, 0), leaves >= 0 ? -1 : 0);
        const lk_clarity_member own = self.member(i, tile);
        const lk_complex value = aligned(own);
        const float amplitude = own.amplitude_at(frequency);
        const float part = lk_clarity_peak_part(value, amplitude * per_member, reference, weight);
        const heights sum = {lk_warp_sum(lk_clarity_peak_part(value, amplitude, near, weight)),
                             lk_warp_sum(part), lk_warp_sum(part * frequency.sign)};
        if (threadIdx.x % LK_WARP_THREADS == 0)
            sums[first_sum(self, i - some.first, tile) + warp] = sum;
    }
}

/* A warp takes one member. The grid's y is the tile. */
__global__ void add_up_heights(burst self, batch some, const heights *sums)
{
    const int tile = blockIdx.y, place = lk_thread_index() / LK_WARP_THREADS;
    const int lane = threadIdx.x % LK_WARP_THREADS;
    if (some.first + place >= some.end)
        return;
    double near_peak = 0, peak = 0, control = 0;
    for (int warp = lane; warp < warps_for(self.scored_bins); warp += LK_WARP_THREADS) {
        const heights part = sums[first_sum(self, place, tile) + warp];
        near_peak += part.near_peak;
        peak += part.peak;
        control += part.control;
    }
    const heights sum = {float(lk_warp_sum(near_peak)), float(lk_warp_sum(peak)),
                         float(lk_warp_sum(control))};
    if (lane > 0)
        return;
    lk_clarity_record *record = self.member(some.first + place, tile).record;
    record->near_peak = sum.near_peak;
    record->peak = sum.peak;
    record->control = sum.control;
    record->coherence = self.coherences[tile];
}

void queue_heights(const lk_cuda_queue &queue, const burst &self)
{
    heights *sums = reinterpret_cast<heights *>(queue.scratch);
    const int full = BATCH_TILE_SEGMENTS / self.tiles * SEGMENT_MEMBERS;
    for (int first = 0; first < self.members; first += full) {
        const int count = LK_MIN(full, self.members - first);
        const batch some = {first, first + count};
        const dim3 bins(LK_CEIL_DIV(self.scored_bins, LK_BLOCK_THREADS), self.tiles,
                        LK_CEIL_DIV(count, SEGMENT_MEMBERS));
        const dim3 members(LK_CEIL_DIV(count * LK_WARP_THREADS, LK_BLOCK_THREADS), self.tiles);
        measure_heights<<<bins, LK_BLOCK_THREADS, 0, queue.stream>>>(self, some, sums);
        add_up_heights<<<members, LK_BLOCK_THREADS, 0, queue.stream>>>(self, some, sums);
    }
}

bool queue_passes(const lk_cuda_queue &queue, const lk_plan *plan, void *features, lk_error *error)
{
    const lk_clarity_cuda &state = *static_cast<const lk_clarity_cuda *>(plan->state);
    const lk_clarity_layout &layout = state.layout;
    const cudaStream_t stream = queue.stream;
    burst self = {state.device,
                  static_cast<char *>(features),
                  plan->feature_bytes,
                  state.records.members,
                  state.records.sharpest,
                  0,
                  layout.bins,
                  layout.side,
                  layout.tiles,
                  layout.bin_count,
                  layout.scored_bins};
    lk_clarity_cuda_compute_means(stream, self);
    for (; self.pass <= LK_CLARITY_LAST_PASS; self.pass++) {
        lk_clarity_cuda_make_model(stream, self);
        if (self.pass < LK_CLARITY_FRAME_PASSES)
            lk_clarity_cuda_move_frames(stream, self, layout.mesh);
        else if (self.pass == LK_CLARITY_TILE_PASS)
            lk_clarity_cuda_move_tiles(stream, self, layout.mesh);
        else
            queue_heights(queue, self);
    }
    return lk_cuda_check(cudaGetLastError(), "score clarity", error);
}

/* Makes `records` large enough. They are pinned, since a strided copy to other memory is slow. */
bool reserve_records(lk_clarity_cuda &state, lk_error *error)
{
    lk_clarity_records &records = state.records;
    if (records.frames <= state.frame_capacity)
        return true;
    cudaFreeHost(records.first);
    records.first = nullptr;
    const bool ok = lk_cuda_alloc_host(&records.first, records.frames * records.pitch_bytes, error);
    state.frame_capacity = ok ? records.frames : 0;
    return ok;
}

bool fetch_records(cudaStream_t stream, const lk_plan *plan, const void *features,
                   const lk_clarity_records &records, lk_error *error)
{
    return lk_cuda_check(cudaMemcpy2DAsync(records.first, records.pitch_bytes, features,
                                           plan->feature_bytes, records.pitch_bytes, records.frames,
                                           cudaMemcpyDeviceToHost, stream),
                         "fetch the tiles' records", error) &&
           lk_cuda_wait(stream, error);
}

/* Uploads all that `lk_clarity_prepare` set. */
bool send_records(cudaStream_t stream, const lk_plan *plan, void *features, lk_error *error)
{
    const lk_clarity_cuda &state = *static_cast<const lk_clarity_cuda *>(plan->state);
    const lk_clarity_records &records = state.records;
    const lk_clarity_buffers &device = state.device;
    return lk_cuda_copy(stream, device.frame_of, records.frame_of, records.members * sizeof(int),
                        error) &&
           lk_cuda_copy(stream, device.tile_weights, records.tile_weight,
                        state.layout.tiles * sizeof(float), error) &&
           lk_cuda_copy(stream, device.varies, &records.varies, sizeof records.varies, error) &&
           lk_cuda_check(cudaMemcpy2DAsync(features, plan->feature_bytes, records.first,
                                           records.pitch_bytes, records.pitch_bytes, records.frames,
                                           cudaMemcpyHostToDevice, stream),
                         "send the tiles' records", error);
}

} // namespace

size_t lk_clarity_cuda_scoring_bytes(const lk_clarity_layout *layout)
{
    return sizeof(heights) * BATCH_TILE_SEGMENTS * SEGMENT_MEMBERS * warps_for(layout->scored_bins);
}

bool lk_clarity_cuda_score(const lk_cuda_queue &queue, const lk_plan *plan, void *features,
                           int count, const bool *use, lk_scores *scores, lk_error *error)
{
    lk_clarity_cuda &state = *static_cast<lk_clarity_cuda *>(plan->state);
    lk_clarity_records &records = state.records;
    const cudaStream_t stream = queue.stream;
    records.pitch_bytes = lk_clarity_records_bytes(&state.layout);
    records.frames = count;
    if (!reserve_records(state, error) || !fetch_records(stream, plan, features, records, error))
        return false;

    lk_clarity_prepare(&state.layout, &records, use);
    const bool ok =
        records.members == 0 ||
        (send_records(stream, plan, features, error) &&
         queue_passes(queue, plan, features, error) &&
         lk_cuda_copy(stream, &records.varies, state.device.varies, sizeof records.varies, error) &&
         fetch_records(stream, plan, features, records, error));
    if (ok)
        lk_clarity_combine(&state.layout, &records, scores);
    return ok;
}
