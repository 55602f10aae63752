/*
 * The scoring of a burst. Sums over time are made by a thread for each bin of each tile, and sums
 * over frequency by a block for each tile of each frame, so no order depends on timing. In every
 * grid y is the tile.
 */
#include "kernels/cuda/block.cuh"
#include "kernels/metric/clarity/cuda.cuh"

namespace
{

/* The members from `first` up to `end`, of at most LK_CLARITY_BATCH. */
using batch = lk_clarity_span;

struct burst : lk_clarity_buffers {
    void *features;
    int members;

    __device__ lk_complex *spectrum(int member) const
    {
        return lk_clarity_spectrum_of(layout, features, frame_of[member], blockIdx.y);
    }
    __device__ lk_clarity_record *record(int member) const
    {
        return lk_clarity_record_of(layout, features, frame_of[member], blockIdx.y);
    }
    __device__ lk_clarity_ring &ring(int number) const
    {
        return rings[blockIdx.y * LK_CLARITY_RINGS + number];
    }
    __device__ int by_bin(int k) const
    {
        return blockIdx.y * layout->bin_count + k;
    }
    /* The number of a tile's plane or image, for a member's place in its batch. */
    __device__ size_t slot(int place) const
    {
        return place * layout->tiles + blockIdx.y;
    }
};

__device__ __forceinline__ int own_bin()
{
    return blockIdx.x * LK_BLOCK_THREADS + threadIdx.x;
}

/* One bin's sum over a member's neighbours. */
struct sliding_sum {
    lk_complex sum;
    lk_clarity_span span;

    __device__ void slide(const burst &self, int k, int member, int reach)
    {
        const lk_clarity_span wanted = lk_clarity_neighbours(member, self.members, reach);
#pragma unroll 4
        for (; span.end < wanted.end; span.end++)
            sum = lk_complex_add(sum, 1, self.spectrum(span.end)[k]);
        for (; span.first < wanted.first; span.first++)
            sum = lk_complex_add(sum, -1, self.spectrum(span.first)[k]);
    }
};

/* Leaves each bin's mean in `sums`, and its mean power in `powers`. */
__global__ void gather_means(burst self)
{
    const int k = own_bin();
    if (k >= self.layout->bin_count)
        return;
    lk_complex mean = {0, 0};
    double power = 0;
#pragma unroll 4
    for (int i = 0; i < self.members; i++) {
        const lk_complex value = self.spectrum(i)[k];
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

/* The grid's x is the member. */
__global__ void remove_pattern(burst self)
{
    lk_complex *spectrum = self.spectrum(blockIdx.x);
    for (int k = threadIdx.x; k < self.layout->scored_bins; k += LK_BLOCK_THREADS)
        spectrum[k] = lk_complex_add(spectrum[k], -self.ring(self.layout->bins[k].ring).pattern,
                                     self.sums[self.by_bin(k)]);
}

/* Puts a batch's weighted cross-spectra in `planes`. The sums carry over from the batch before. */
__global__ void cross_batch(burst self, batch some, int reach)
{
    const int k = own_bin(), mesh = self.layout->mesh;
    if (k >= self.layout->scored_bins)
        return;
    const lk_clarity_bin bin = self.layout->bins[k];
    const float weight = self.ring(bin.ring).weight;
    sliding_sum around = {};
    if (some.first > 0)
        around = {self.sums[self.by_bin(k)],
                  lk_clarity_neighbours(some.first - 1, self.members, reach)};

    for (int i = some.first; i < some.end; i++) {
        around.slide(self, k, i, reach);
        lk_complex *plane = self.planes + self.slot(i - some.first) * lk_clarity_plane_length(mesh);
        plane[lk_clarity_place(bin, mesh)] = lk_clarity_cross(
            self.spectrum(i)[k], around.sum, weight * lk_clarity_per_other(around.span));
    }
    self.sums[self.by_bin(k)] = around.sum;
}

/* Of equal heights the first wins, and no move at all comes first. */
struct candidate {
    float height;
    int number;
};

struct higher {
    __device__ candidate operator()(candidate a, candidate b) const
    {
        return b.height > a.height || (b.height == a.height && b.number < a.number) ? b : a;
    }
};

/* The grid's x is the place in the batch. */
__global__ void __launch_bounds__(LK_BLOCK_THREADS) find_moves(burst self, batch some, int pass)
{
    using reduce = cub::BlockReduce<candidate, LK_BLOCK_THREADS>;
    __shared__ typename reduce::TempStorage storage;
    const int mesh = self.layout->mesh, search = lk_clarity_search(mesh), width = 2 * search + 1;
    const float *correlation = self.images + self.slot(blockIdx.x) * mesh * mesh;

    candidate best = {correlation[0], -1};
    for (int i = threadIdx.x; i < width * width; i += LK_BLOCK_THREADS)
        best = higher()(
            best,
            {lk_clarity_height(correlation, mesh, i / width - search, i % width - search), i});
    best = reduce(storage).Reduce(best, higher());
    if (threadIdx.x != 0)
        return;

    const int member = some.first + blockIdx.x;
    const int at = best.number < 0 ? width * width / 2 : best.number;
    self.record(member)->move = lk_clarity_move_to(
        self.layout, correlation, at / width - search, at % width - search, pass,
        lk_clarity_others(lk_clarity_neighbours(member, self.members, LK_CLARITY_FAR)));
}

/* The grid's x is the member. */
__global__ void __launch_bounds__(LK_BLOCK_THREADS) undo_moves(burst self)
{
    static_assert(LK_BLOCK_THREADS >= LK_CLARITY_SIDE);
    __shared__ lk_complex down[LK_CLARITY_SIDE], across[LK_CLARITY_SIDE];
    const int side = self.layout->side, half = side / 2, f = threadIdx.x;
    lk_clarity_record *record = self.record(blockIdx.x);
    const lk_clarity_move move = record->move;
    if (f < side) {
        down[f] = lk_clarity_turn(f - half, move.dy, side);
        across[f] = lk_clarity_turn(f, move.dx, side);
    }
    if (f == 0)
        record->offset = {record->offset.dy + move.dy, record->offset.dx + move.dx};
    __syncthreads();

    lk_complex *spectrum = self.spectrum(blockIdx.x);
    for (int k = threadIdx.x; k < self.layout->scored_bins; k += LK_BLOCK_THREADS) {
        const lk_clarity_bin bin = self.layout->bins[k];
        spectrum[k] =
            lk_complex_times(spectrum[k], lk_complex_times(down[half + bin.fy], across[bin.fx]));
    }
}

/* Leaves each bin's mean power in `powers`, and the part that frames share in `commons`. */
__global__ void gather_common(burst self)
{
    const int k = own_bin();
    if (k >= self.layout->scored_bins)
        return;
    sliding_sum around = {};
    double common = 0, power = 0;
#pragma unroll 4
    for (int i = 0; i < self.members; i++) {
        around.slide(self, k, i, LK_CLARITY_FAR);
        common +=
            lk_clarity_cross(self.spectrum(i)[k], around.sum, lk_clarity_per_other(around.span)).re;
        power += lk_complex_power(self.spectrum(i)[k]);
    }
    self.commons[self.by_bin(k)] = common / self.members;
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

/* The grid's x is the place in the batch. */
__global__ void __launch_bounds__(LK_BLOCK_THREADS) take_heights(burst self, batch some)
{
    __shared__ float floor;
    const lk_clarity_layout *layout = self.layout;
    const int member = some.first + blockIdx.x, mesh = layout->mesh;
    const lk_complex *own = self.spectrum(member);
    const lk_complex *plane = self.planes + self.slot(blockIdx.x) * lk_clarity_plane_length(mesh);

    double power = 0, peak = 0, control = 0;
    for (int k = layout->scored_bins + threadIdx.x; k < layout->bin_count; k += LK_BLOCK_THREADS)
        power += lk_complex_power(own[k]);
    power = lk_block_sum(power);
    if (threadIdx.x == 0)
        floor = power / lk_clarity_ring_bins(layout, layout->rings);
    __syncthreads();

    for (int k = threadIdx.x; k < layout->scored_bins; k += LK_BLOCK_THREADS) {
        const lk_clarity_bin bin = layout->bins[k];
        const double part = lk_clarity_part(own[k], plane[lk_clarity_place(bin, mesh)],
                                            self.ring(bin.ring).weight, floor, self.members);
        peak += part;
        control += part * bin.sign;
    }
    peak = lk_block_sum(peak);
    control = lk_block_sum(control);
    const double coherence =
        lk_block_sum(int(threadIdx.x) < layout->rings ? self.ring(threadIdx.x).coherence : 0);
    if (threadIdx.x == 0) {
        double *figure = self.record(member)->figure;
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

    batch batch_from(int first) const
    {
        return {first, LK_MIN(first + LK_CLARITY_BATCH, self.members)};
    }

    bool correlate(batch some, lk_error *error) const
    {
        const size_t plane_bytes = lk_clarity_plane_length(state.layout.mesh) * sizeof(lk_complex);
        if (!lk_cuda_check(cudaMemsetAsync(self.planes, 0,
                                           plane_bytes * state.layout.tiles * LK_CLARITY_BATCH,
                                           stream),
                           "clear GPU memory", error))
            return false;
        launch(cross_batch, bin_blocks(), LK_BLOCK_THREADS, some, int(LK_CLARITY_FAR));
        return lk_cuda_check(cudaGetLastError(), "align a burst", error) &&
               lk_cuda_check(cufftExecC2R(state.transforms[1],
                                          reinterpret_cast<cufftComplex *>(self.planes),
                                          self.images),
                             "correlate tiles", error);
    }

    bool align(int pass, lk_error *error) const
    {
        for (int first = 0; first < self.members; first += LK_CLARITY_BATCH) {
            const batch some = batch_from(first);
            if (!correlate(some, error))
                return false;
            launch(find_moves, some.end - first, LK_BLOCK_THREADS, some, pass);
        }
        launch(undo_moves, self.members, LK_BLOCK_THREADS);
        launch(gather_common, bin_blocks(), LK_BLOCK_THREADS);
        launch(reweigh, 1, RING_THREADS, pass);
        return true;
    }

    bool run(lk_error *error) const
    {
        launch(gather_means, bin_blocks(), LK_BLOCK_THREADS);
        launch(start_rings, 1, RING_THREADS);
        launch(remove_pattern, self.members, LK_BLOCK_THREADS);
        for (int pass = 0; pass < LK_CLARITY_PASSES; pass++)
            if (!align(pass, error))
                return false;
        for (int first = 0; first < self.members; first += LK_CLARITY_BATCH) {
            const batch some = batch_from(first);
            launch(cross_batch, bin_blocks(), LK_BLOCK_THREADS, some,
                   lk_clarity_near(self.members));
            launch(take_heights, some.end - first, LK_BLOCK_THREADS, some);
        }
        return lk_cuda_check(cudaGetLastError(), "score clarity", error);
    }
};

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
    const bool ok = lk_cuda_check(
        cudaMallocHost(&records.first, records.frames * records.pitch_bytes), "pin memory", error);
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
             scoring{stream, state, {state.device, features, records.members}}.run(error) &&
             fetch_records(stream, plan, features, records, error);
    if (ok)
        lk_clarity_combine(&state.layout, &records, &state.scores);
    return ok && copy(stream, scores, &state.scores, lk_scores_bytes(count), error);
}
