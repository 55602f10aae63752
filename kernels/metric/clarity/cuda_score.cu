/*
 * The scoring of a burst. Sums over time are made by a thread for each bin of each tile, and sums
 * over frequency by a block for each tile of each frame, so no order depends on timing.
 */
#include "kernels/cuda/block.cuh"
#include "kernels/metric/clarity/cuda_burst.cuh"

namespace
{

using burst = lk_clarity_burst;
using batch = lk_clarity_batch;

/* One bin through time. */
struct course {
    const burst &self;
    int k;
    lk_clarity_setting setting = self.setting(k, self.bin(k));

    __device__ lk_complex operator[](int member) const
    {
        return setting.settle(lk_clarity_read(self.spectrum(member) + k),
                              lk_clarity_read(&self.record(member)->offset));
    }

    /*
     * Gives `visit` each member with the sum over its neighbours. `sum` is that of the member
     * before, if there is one. With no branch, many loads can be in flight.
     */
    template <typename F> __device__ void slide(batch some, lk_complex sum, F visit) const
    {
        const int last = self.members - 1, ahead = some.first ? 0 : min(some.reach, self.members);
#pragma unroll 8
        for (int i = 0; i < ahead; i++)
            sum = lk_complex_add(sum, 1, (*this)[i]);
#pragma unroll 4
        for (int i = some.first; i < some.end; i++) {
            const int joins = i + some.reach, leaves = i - some.reach - 1;
            sum = lk_complex_add(sum, joins <= last ? 1 : 0, (*this)[min(joins, last)]);
            sum = lk_complex_add(sum, leaves >= 0 ? -1 : 0, (*this)[max(leaves, 0)]);
            visit(i, sum);
        }
    }
};

/* Leaves each bin's mean in `sums`, and its mean power in `powers`. */
__global__ void gather_means(burst self)
{
    const int k = lk_thread_number();
    if (k >= self.bin_count)
        return;
    lk_complex mean = {0, 0};
    double power = 0;
#pragma unroll 10
    for (int i = 0; i < self.members; i++) {
        const lk_complex value = lk_clarity_read(self.spectrum(i) + k);
        mean = lk_complex_add(mean, 1.0F / self.members, value);
        power += lk_complex_power(value);
    }
    self.sums[self.by_bin(k)] = mean;
    self.powers[self.by_bin(k)] = power / self.members;
}

/* In kernels with a warp for each ring. */
constexpr int RING_THREADS = LK_CLARITY_RINGS * LK_WARP_THREADS;

template <typename F> __device__ double ring_mean(const burst &self, int ring, F value_at)
{
    const int first = self.layout->ring_start[ring], end = self.layout->ring_start[ring + 1];
    double sum = 0;
    for (int k = first + threadIdx.x % LK_WARP_THREADS; k < end; k += LK_WARP_THREADS)
        sum += value_at(self.by_bin(k));
    return lk_warp_sum(sum) / (end - first);
}

__global__ void __launch_bounds__(RING_THREADS) start_rings(burst self)
{
    __shared__ lk_clarity_powers powers[LK_CLARITY_RINGS];
    const int ring = threadIdx.x / LK_WARP_THREADS;
    const bool leads = threadIdx.x % LK_WARP_THREADS == 0;
    if (ring <= self.layout->rings) {
        const lk_clarity_powers own = {
            ring_mean(self, ring, [&](int at) { return self.powers[at]; }),
            ring_mean(self, ring, [&](int at) { return lk_complex_power(self.sums[at]); })};
        if (leads)
            powers[ring] = own;
    }
    __syncthreads();
    if (leads && ring < self.layout->rings)
        self.ring(ring) = lk_clarity_ring_of(self.layout, powers, ring, self.members);
}

/* Splits each bin's mean into the pattern, and the sum over the burst of what is left. */
__global__ void find_patterns(burst self)
{
    const int k = lk_thread_number();
    if (k >= self.scored_bins)
        return;
    const float share = self.ring(self.bin(k).ring).pattern;
    const lk_complex mean = self.sums[self.by_bin(k)];
    self.patterns[self.by_bin(k)] = lk_complex_add({}, share, mean);
    self.sums[self.by_bin(k)] = lk_complex_add({}, (1 - share) * self.members, mean);
}

/* The sums carry over from the batch before, which was `full`. */
__global__ void sum_neighbours(burst self, batch some, int full)
{
    const int k = lk_thread_number();
    if (k < self.scored_bins)
        course{self, k}.slide(
            some, some.first ? self.sums_at(full - 1)[k] : lk_complex{},
            [&](int member, lk_complex sum) { self.sums_at(member - some.first)[k] = sum; });
}

/* The features may have been scored before. */
__global__ void clear_offsets(burst self)
{
    if (lk_thread_number() < self.members)
        self.record(lk_thread_number())->offset = {0, 0};
}

/* Not while moves are being found, since a later batch must see the frames as the first did. */
__global__ void add_moves(burst self)
{
    const int member = lk_thread_number();
    if (member >= self.members)
        return;
    lk_clarity_record *record = self.record(member);
    record->offset = {record->offset.dy + record->move.dy, record->offset.dx + record->move.dx};
}

/* Leaves each bin's mean power in `powers`, and the part that frames share in `commons`. */
__global__ void gather_common(burst self, batch all)
{
    const int k = lk_thread_number();
    if (k >= self.scored_bins)
        return;
    const course bin = {self, k};
    double common = 0, power = 0;
    bin.slide(all, {}, [&](int member, lk_complex sum) {
        const lk_clarity_span span = lk_clarity_neighbours(member, self.members, all.reach);
        const lk_complex value = bin[member];
        common += lk_clarity_cross(value, sum, lk_clarity_per_other(span)).re;
        power += lk_complex_power(value);
    });
    self.commons[self.by_bin(k)] = common / self.members;
    self.powers[self.by_bin(k)] = power / self.members;
}

/*
 * The same with one reading, if all are neighbours: the power of their sum, which is left in
 * `sums`, is their own powers and all the products of two.
 */
__global__ void gather_shared(burst self)
{
    const int k = lk_thread_number();
    if (k >= self.scored_bins)
        return;
    const course bin = {self, k};
    lk_complex sum = {0, 0};
    double power = 0;
#pragma unroll 10
    for (int i = 0; i < self.members; i++) {
        const lk_complex value = bin[i];
        sum = lk_complex_add(sum, 1, value);
        power += lk_complex_power(value);
    }
    self.sums[self.by_bin(k)] = sum;
    self.commons[self.by_bin(k)] =
        (lk_complex_power(sum) - power) * lk_clarity_per_other({0, self.members}) / self.members;
    self.powers[self.by_bin(k)] = power / self.members;
}

__global__ void __launch_bounds__(RING_THREADS) reweigh(burst self, int pass)
{
    const int ring = threadIdx.x / LK_WARP_THREADS;
    if (ring >= self.layout->rings)
        return;
    const double common = ring_mean(self, ring, [&](int at) { return self.commons[at]; });
    const double share = ring_mean(self, ring, [&](int at) {
        return lk_clarity_share(&self.ring(ring), self.commons[at], self.powers[at]);
    });
    if (threadIdx.x % LK_WARP_THREADS == 0)
        lk_clarity_reweigh(self.layout, &self.ring(ring), ring, common, share, self.members, pass);
}

/* The power of a frame's own noise, for every thread. */
__device__ float find_floor(const burst &self, const lk_clarity_member &member)
{
    __shared__ float floor;
    double power = 0;
    for (int k = self.scored_bins + threadIdx.x; k < self.bin_count; k += LK_BLOCK_THREADS)
        power += lk_complex_power(member.spectrum[k]);
    power = lk_block_sum(power);
    if (threadIdx.x == 0)
        floor = power / (self.bin_count - self.scored_bins);
    __syncthreads();
    return floor;
}

__global__ void __launch_bounds__(LK_BLOCK_THREADS) take_heights(burst self, batch some)
{
    const lk_clarity_layout *layout = self.layout;
    const lk_clarity_member member(self, some);
    const float floor = self.members < LK_CLARITY_QUORUM ? find_floor(self, member) : 0;

    double peak = 0, control = 0;
#pragma unroll 4
    for (int k = threadIdx.x; k < self.scored_bins; k += LK_BLOCK_THREADS) {
        const lk_clarity_reading own = member[k];
        const double part = lk_clarity_part(own.value, own.cross, own.weight, floor, self.members);
        peak += part;
        control += own.bin.sign > 0 ? part : -part;
    }
    peak = lk_block_sum(peak);
    control = lk_block_sum(control);
    const double coherence =
        lk_block_sum(int(threadIdx.x) < layout->rings ? self.ring(threadIdx.x).coherence : 0);
    if (threadIdx.x == 0) {
        double *figure = member.record->figure;
        figure[LK_CLARITY_PEAK] = peak;
        figure[LK_CLARITY_CONTROL] = control;
        figure[LK_CLARITY_COHERENCE] = coherence;
    }
}

/* Queues the kernels for one burst. */
struct scoring {
    cudaStream_t stream;
    const lk_clarity_cuda &state;
    burst self;

    template <typename... A>
    void launch(void (*kernel)(burst, A...), int blocks, int threads, A... more) const
    {
        kernel<<<dim3(blocks, state.layout.tiles), threads, 0, stream>>>(self, more...);
    }

    int bin_blocks() const
    {
        return LK_CEIL_DIV(state.layout.bin_count, LK_BLOCK_THREADS);
    }

    int member_blocks() const
    {
        return LK_CEIL_DIV(self.members, LK_BLOCK_THREADS);
    }

    /* Has `work` queued for every member, once the sums over their neighbours are. */
    template <typename F> void in_batches(int reach, F work) const
    {
        const int full = LK_CLARITY_BATCH_TILES / self.tiles;
        for (int first = 0; first < self.members; first += full) {
            const batch some = {{first, LK_MIN(first + full, self.members)}, reach, false};
            launch(sum_neighbours, bin_blocks(), LK_BLOCK_THREADS, some, full);
            work(some);
        }
    }

    void align(int pass) const
    {
        const batch all = {{0, self.members}, LK_CLARITY_FAR, self.members <= LK_CLARITY_FAR + 1};
        const auto find_moves = [&](batch some) {
            lk_clarity_cuda_find_moves(stream, state, self, some, pass);
        };
        if (all.shared)
            find_moves(all);
        else
            in_batches(all.reach, find_moves);
        launch(add_moves, member_blocks(), LK_BLOCK_THREADS);
        if (all.shared)
            launch(gather_shared, bin_blocks(), LK_BLOCK_THREADS);
        else
            launch(gather_common, bin_blocks(), LK_BLOCK_THREADS, all);
        launch(reweigh, 1, RING_THREADS, pass);
    }

    bool run(lk_error *error) const
    {
        launch(clear_offsets, member_blocks(), LK_BLOCK_THREADS);
        launch(gather_means, bin_blocks(), LK_BLOCK_THREADS);
        launch(start_rings, 1, RING_THREADS);
        launch(find_patterns, bin_blocks(), LK_BLOCK_THREADS);
        for (int pass = 0; pass < LK_CLARITY_PASSES; pass++)
            align(pass);
        in_batches(lk_clarity_near(self.members), [&](batch some) {
            launch(take_heights, some.end - some.first, LK_BLOCK_THREADS, some);
        });
        return lk_cuda_check(cudaGetLastError(), "score clarity", error);
    }
};

burst burst_of(const lk_clarity_cuda &state, void *features)
{
    const lk_clarity_layout &layout = state.layout;
    return {state.device,
            static_cast<char *>(features),
            lk_clarity_frame_bytes(layout),
            state.records.members,
            layout.bins,
            layout.tiles,
            layout.bin_count,
            layout.scored_bins,
            1.0F / layout.side};
}

bool copy(cudaStream_t stream, void *to, const void *from, size_t bytes, lk_error *error)
{
    return lk_cuda_check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy",
                         error);
}

/* In pinned memory, which only grows: a strided copy to any other is slow. */
bool make_room(lk_clarity_cuda &state, lk_error *error)
{
    lk_clarity_records &records = state.records;
    if (records.frames <= state.frames_with_room)
        return true;
    cudaFreeHost(records.first);
    records.first = nullptr;
    const bool ok = lk_cuda_alloc_host(&records.first, records.frames * state.layout.tiles, error);
    state.frames_with_room = ok ? records.frames : 0;
    return ok;
}

bool fetch_records(cudaStream_t stream, const lk_plan *plan, const void *features,
                   const lk_clarity_records &records, lk_error *error)
{
    return lk_cuda_check(cudaMemcpy2DAsync(records.first, records.pitch_bytes, features,
                                           plan->feature_bytes, records.pitch_bytes, records.frames,
                                           cudaMemcpyDeviceToHost, stream),
                         "fetch the tiles' records", error) &&
           lk_cuda_check(cudaStreamSynchronize(stream), "finish a kernel", error);
}

} // namespace

bool lk_clarity_cuda_score(const lk_cuda_queue &queue, const lk_plan *plan, void *features,
                           int count, const bool *use, lk_scores *scores, lk_error *error)
{
    lk_clarity_cuda &state = *static_cast<lk_clarity_cuda *>(plan->state);
    lk_clarity_records &records = state.records;
    const cudaStream_t stream = queue.stream;
    records.pitch_bytes = state.layout.tiles * sizeof(lk_clarity_record);
    records.frames = count;

    bool ok = make_room(state, error) && copy(stream, state.use, use, count * sizeof *use, error) &&
              fetch_records(stream, plan, features, records, error);
    if (ok)
        lk_clarity_enrol(&state.layout, &records, state.use);
    if (ok && records.members > 0)
        ok = copy(stream, state.device.frame_of, records.frame_of, records.members * sizeof(int),
                  error) &&
             scoring{stream, state, burst_of(state, features)}.run(error) &&
             fetch_records(stream, plan, features, records, error);
    if (ok)
        lk_clarity_combine(&state.layout, &records, &state.scores);
    return ok && copy(stream, scores, &state.scores, lk_scores_bytes(count), error);
}
