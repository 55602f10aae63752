/*
 * Clarity in CUDA: runs the passes of registration.h over a burst, and has the kernels of the last
 * pass. One thread sums each bin of each tile over time, and one block sums each tile of each frame
 * over frequency, so no order of summation depends on timing.
 */
#include "kernels/cuda/block_sum.cuh"
#include "kernels/metric/clarity/cuda_burst.cuh"

namespace
{

using burst = lk_clarity_burst;
using batch = lk_clarity_span; /* The members whose sums over their neighbours are in `sums`. */

/* Returns the sums of the member at `place` in its batch. The grid's y is the tile. */
__device__ lk_complex *sums_at(const burst &self, int place)
{
    return self.sums + self.at(place * self.tiles + blockIdx.y, 0);
}

/*
 * Slides a sum along the burst, continuing from the previous batch, which had `full` members. The
 * loop has no branch, so that many loads can be in flight.
 */
__global__ void sum_neighbours(burst self, batch some, int full)
{
    const int tile = blockIdx.y, k = lk_thread_index();
    if (k >= self.scored_bins)
        return;
    const lk_clarity_frequency frequency = self.frequency(self.bin(k));
    const lk_complex pattern = self.patterns[self.at(tile, k)];
    lk_complex sum = some.first ? sums_at(self, full - 1)[k] : lk_complex{};
    const auto add = [&](int member, float sign) {
        const lk_clarity_member own = self.member(member, tile);
        sum = lk_complex_add(sum, sign * own.amplitude_at(frequency),
                             lk_complex_times(own.clean(k, pattern), frequency.ramp(own.offset)));
    };
    const int reach = lk_clarity_neighbour_reach(self.members), last = self.members - 1;
#pragma unroll 8
    for (int i = 0; i < (some.first ? 0 : min(reach, self.members)); i++)
        add(i, 1);
#pragma unroll 4
    for (int i = some.first; i < some.end; i++) {
        const int joins = i + reach, leaves = i - reach - 1;
        add(min(joins, last), joins <= last ? 1 : 0);
        add(max(leaves, 0), leaves >= 0 ? -1 : 0);
        sums_at(self, i - some.first)[k] = sum;
    }
}

/* The grid's x is the member's place in the batch. */
__global__ void __launch_bounds__(LK_BLOCK_THREADS) measure_heights(burst self, batch some)
{
    const int tile = blockIdx.y;
    const lk_clarity_member own = self.member(some.first + blockIdx.x, tile);
    const lk_complex *neighbours = sums_at(self, blockIdx.x);
    float near_parts = 0, parts = 0, signed_parts = 0;
#pragma unroll 4
    for (int k = threadIdx.x; k < self.scored_bins; k += LK_BLOCK_THREADS) {
        const int at = self.at(tile, k);
        const lk_clarity_frequency frequency = self.frequency(self.bin(k));
        const lk_complex aligned = lk_complex_times(
            own.clean(k, lk_clarity_read(self.patterns + at)), frequency.ramp(own.offset));
        const float amplitude = own.amplitude_at(frequency), weight = __ldg(self.weights + at);
        const float part = lk_clarity_peak_part(aligned, amplitude / self.members,
                                                lk_clarity_read(self.references + at), weight);
        near_parts +=
            lk_clarity_peak_part(aligned, amplitude, lk_clarity_read(neighbours + k), weight);
        parts += part;
        signed_parts += part * frequency.sign;
    }
    const double near_peak = lk_block_sum(near_parts), peak = lk_block_sum(parts);
    const double control = lk_block_sum(signed_parts);
    if (threadIdx.x == 0) {
        own.record->near_peak = float(near_peak);
        own.record->peak = float(peak);
        own.record->control = float(control);
        own.record->coherence = self.coherences[tile];
    }
}

void queue_heights(cudaStream_t stream, const burst &self)
{
    const int full = LK_CLARITY_BATCH_TILES / self.tiles;
    const dim3 bins(LK_CEIL_DIV(self.scored_bins, LK_BLOCK_THREADS), self.tiles);
    for (int first = 0; first < self.members; first += full) {
        const batch some = {first, LK_MIN(first + full, self.members)};
        sum_neighbours<<<bins, LK_BLOCK_THREADS, 0, stream>>>(self, some, full);
        measure_heights<<<dim3(some.end - first, self.tiles), LK_BLOCK_THREADS, 0, stream>>>(self,
                                                                                             some);
    }
}

bool queue_passes(cudaStream_t stream, const lk_plan *plan, void *features, lk_error *error)
{
    const lk_clarity_cuda &state = *static_cast<const lk_clarity_cuda *>(plan->state);
    const lk_clarity_layout &layout = state.layout;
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
            queue_heights(stream, self);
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
         queue_passes(stream, plan, features, error) &&
         lk_cuda_copy(stream, &records.varies, state.device.varies, sizeof records.varies, error) &&
         fetch_records(stream, plan, features, records, error));
    if (ok)
        lk_clarity_combine(&state.layout, &records, scores);
    return ok;
}
