/*
 * Clarity in CUDA: the frame passes and the tile pass of registration.h.
 *
 * A block correlates a frame, or one of its tiles, with the others and finds the peak, all in
 * shared memory. Only a quarter of the correlation is searched. Opposite frequencies and shifts
 * share their products, and so do frequencies that add up to half the mesh. So plain sums along
 * each axis cost less than moving whole planes through cuFFT.
 */
#include "kernels/cuda/block_sum.cuh"
#include "kernels/metric/clarity/cuda_burst.cuh"

namespace
{

/* These sizes are for the largest tile. */
constexpr int MESH = LK_CLARITY_SIDE / 4 * 3;
constexpr int FREQUENCIES = MESH / 2 - 1; /* Frequencies start at 1. */
constexpr int PAIRS = MESH / 4;           /* The frequencies of a pair add up to half the mesh. */
constexpr int LANES = 4;                  /* This many threads share a column's shifts. */
constexpr int LANE_SHIFTS = 7, SHIFTS = LANES * LANE_SHIFTS; /* Shifts start at 0. */
constexpr int THREADS = 192;

static_assert(SHIFTS >= MESH / 4 + 2, "the search, and one beyond it for the vertex");
static_assert(LANES % 2 == 0, "a thread's shifts are all even, or all odd");
static_assert(THREADS >= LANES * FREQUENCIES && FREQUENCIES >= SHIFTS);

/* The sums along one axis become the terms for the next axis, in the same shared memory. */
union plane {
    float4 terms[FREQUENCIES][FREQUENCIES];
    float2 bins[FREQUENCIES][FREQUENCIES][2]; /* Indexed by |fy| - 1, fx - 1, and fy < 0. */
    float correlation[MESH * MESH];
};

/*
 * Shared memory serves a wide load twice as fast if threads share addresses in pairs. So the next
 * thread has the same shifts, and the next but one the same column.
 */
__device__ __forceinline__ int own_lane()
{
    return threadIdx.x / 2 % LANES;
}

__device__ __forceinline__ int own_column()
{
    return threadIdx.x / (2 * LANES) * 2 + threadIdx.x % 2;
}

/*
 * For a thread's shifts, sums x and y of each term times the cosine, and z and w times the sine.
 * A pair's waves differ only in sign: the cosines at odd shifts, and the sines at even ones.
 */
template <typename F>
__device__ __forceinline__ void sum_waves(const float2 (*waves)[SHIFTS], int mesh, F term_at,
                                          float4 (&sums)[LANE_SHIFTS])
{
    const float sign = own_lane() % 2 ? -1 : 1;
#pragma unroll
    for (float4 &sum : sums)
        sum = {0, 0, 0, 0};
#pragma unroll 4
    for (int f = 0; f < mesh / 4; f++) {
        const float4 low = term_at(f), high = term_at(mesh / 2 - 2 - f);
        const float4 term = {low.x + sign * high.x, low.y + sign * high.y, low.z - sign * high.z,
                             low.w - sign * high.w};
#pragma unroll
        for (int i = 0; i < LANE_SHIFTS; i++) {
            const float2 wave = waves[f][i * LANES + own_lane()];
            sums[i] = {sums[i].x + term.x * wave.x, sums[i].y + term.y * wave.x,
                       sums[i].z + term.z * wave.y, sums[i].w + term.w * wave.y};
        }
    }
}

/* A point of the correlation. Of equal heights the lowest `number` wins, as zero shift does. */
struct candidate {
    float height;
    int number;
};

constexpr int NO_MOVE = -1;

struct higher {
    __device__ candidate operator()(candidate a, candidate b) const
    {
        return b.height > a.height || (b.height == a.height && b.number < a.number) ? b : a;
    }
};

/*
 * Turns `bins` into the part of `correlation` that is searched. Returns the best point that this
 * thread computed.
 */
__device__ __forceinline__ candidate correlate(plane &self, const float2 (*waves)[SHIFTS], int mesh)
{
    const int column = own_column(), lane = own_lane();
    const int search = lk_clarity_search_reach(mesh), frequencies = mesh / 2 - 1;
    const auto fold = [&](int fy) {
        const float4 both = self.terms[fy][column];
        return float4{both.x + both.z, both.y + both.w, both.x - both.z, both.y - both.w};
    };
    float4 sums[LANE_SHIFTS];
    if (column < frequencies)
        sum_waves(waves, mesh, fold, sums);
    __syncthreads();
    if (column < frequencies) {
#pragma unroll
        for (int i = 0; i < LANE_SHIFTS; i++) /* Real parts go with cosines, others with sines. */
            self.terms[column][i * LANES + lane] = {sums[i].x, sums[i].w, sums[i].y, sums[i].z};
    }
    __syncthreads();
    if (column <= search + 1)
        sum_waves(
            waves, mesh, [&](int fx) { return self.terms[fx][column]; }, sums);
    __syncthreads();

    candidate best = {-INFINITY, NO_MOVE};
#pragma unroll
    for (int i = 0; i < LANE_SHIFTS; i++) {
        const int shift = i * LANES + lane, far = max(column, shift);
        if (far > search + 1)
            continue;
#pragma unroll
        for (int quadrant = 0; quadrant < 4; quadrant++) {
            const int down = quadrant & 1 ? -1 : 1, across = quadrant & 2 ? -1 : 1;
            const int dy = down * column, dx = across * shift;
            const float height =
                (sums[i].x - down * sums[i].y) - across * (sums[i].z + down * sums[i].w);
            self.correlation[(dy < 0 ? dy + mesh : dy) * mesh + (dx < 0 ? dx + mesh : dx)] = height;
            if (far <= search)
                best = higher()(best, {height, far ? (dy + search) * MESH + dx + search : NO_MOVE});
        }
    }
    return best;
}

/* What a block found. Only thread 0 has it. */
struct peak_result {
    lk_clarity_peak peak;
    float power; /* The power of the cross-spectrum. */
};

/* `cross_at` returns a bin of the cross-spectrum at the shift that is known so far. */
template <typename F>
__device__ __forceinline__ peak_result find_peak(const lk_clarity_burst &burst, int mesh,
                                                 F cross_at)
{
    using pick = cub::BlockReduce<candidate, THREADS>;
    using add = cub::BlockReduce<float, THREADS>;
    __shared__ typename pick::TempStorage picking;
    __shared__ typename add::TempStorage adding;
    __shared__ plane self;
    __shared__ float2 waves[PAIRS][SHIFTS];

    for (int i = threadIdx.x; i < FREQUENCIES * FREQUENCIES; i += THREADS)
        (&self.terms[0][0])[i] = {0, 0, 0, 0};
#pragma unroll 4
    for (int i = threadIdx.x; i < PAIRS * SHIFTS; i += THREADS)
        (&waves[0][0])[i] = __ldg(burst.waves + i);
    __syncthreads();
    float power = 0;
#pragma unroll 4
    for (int k = threadIdx.x; k < burst.scored_bins; k += THREADS) {
        const lk_clarity_bin bin = burst.bin(k);
        const lk_complex cross = cross_at(k, burst.frequency(bin));
        self.bins[abs(bin.fy) - 1][bin.fx - 1][bin.fy < 0] = {cross.re, cross.im};
        power += lk_complex_power(cross);
    }
    power = add(adding).Sum(power);
    __syncthreads();

    const candidate own = correlate(self, waves, mesh);
    __syncthreads();
    const int best = pick(picking).Reduce(own, higher()).number,
              search = lk_clarity_search_reach(mesh);
    if (threadIdx.x > 0)
        return {};
    return {lk_clarity_peak_at(burst.layout, self.correlation,
                               best == NO_MOVE ? 0 : best / MESH - search,
                               best == NO_MOVE ? 0 : best % MESH - search),
            power};
}

/* The grid's y is the member. No tile has an offset of its own yet. */
__global__ void sum_crosses(lk_clarity_burst burst)
{
    const int member = blockIdx.y, k = lk_thread_index();
    if (k >= burst.scored_bins)
        return;
    const lk_clarity_frequency frequency = burst.frequency(burst.bin(k));
    const lk_complex ramp = frequency.ramp(burst.frame(member)->offset);
    lk_complex sum = {0, 0};
#pragma unroll 7
    for (int tile = 0; tile < burst.tiles; tile++)
        sum = lk_complex_add(sum, 1,
                             burst.cross(burst.member(member, tile), tile, k, frequency, ramp,
                                         __ldg(burst.tile_weights + tile)));
    burst.summed_cross(member)[k] = sum;
}

__global__ void __launch_bounds__(THREADS) move_frames(lk_clarity_burst burst, int mesh)
{
    const int member = blockIdx.x;
    lk_clarity_frame *frame = burst.frame(member);
    const lk_clarity_shift offset = frame->offset;
    const lk_complex *sum = burst.summed_cross(member);
    const peak_result found =
        find_peak(burst, mesh, [&](int k, const lk_clarity_frequency &frequency) {
            return lk_complex_times(lk_clarity_read(sum + k), frequency.ramp(offset));
        });
    if (threadIdx.x == 0)
        lk_clarity_move_frame(frame, found.peak, found.power, burst.members, burst.pass,
                              lk_clarity_stays_at_first(burst.layout, member, burst.sharpest));
}

/* Divides the amplitudes by their mean. It is launched as one block. */
__global__ void __launch_bounds__(LK_BLOCK_THREADS) normalise_amplitudes(lk_clarity_burst burst)
{
    __shared__ float mean;
    double sum = 0;
    for (int i = threadIdx.x; i < burst.members; i += LK_BLOCK_THREADS)
        sum += burst.frame(i)->amplitude;
    sum = lk_block_sum(sum);
    if (threadIdx.x == 0)
        mean = float(sum / burst.members);
    __syncthreads();
    for (int i = threadIdx.x; i < burst.members; i += LK_BLOCK_THREADS)
        burst.frame(i)->amplitude /= mean;
}

/* An H100 has shared memory for five blocks. Without this bound, registers would allow four. */
__global__ void __launch_bounds__(THREADS, 5) move_tiles(lk_clarity_burst burst, int mesh)
{
    const int member = blockIdx.x, tile = blockIdx.y;
    const lk_clarity_member own = burst.member(member, tile);
    const lk_complex *sum = burst.summed_cross(member);
    const float share = LK_CLARITY_FRAME_SHARE / burst.tiles;
    const peak_result found =
        find_peak(burst, mesh, [&](int k, const lk_clarity_frequency &frequency) {
            const lk_complex ramp = frequency.ramp(own.offset);
            const lk_complex cross = burst.cross(own, tile, k, frequency, ramp, 1);
            return lk_complex_times(lk_complex_add(cross, share, lk_clarity_read(sum + k)), ramp);
        });
    if (threadIdx.x == 0)
        lk_clarity_move_tile(own.record, found.peak, found.power, own.amplitude, burst.members);
}

} // namespace

bool lk_clarity_cuda_make_waves(const lk_cuda_queue &queue, lk_clarity_cuda *self, lk_error *error)
{
    const int mesh = self->layout.mesh;
    float2 waves[PAIRS][SHIFTS];
    for (int f = 1; f <= PAIRS; f++) {
        const double share = 4 * f == mesh ? 0.5 : 1; /* That frequency is paired with itself. */
        for (int shift = 0; shift < SHIFTS; shift++) {
            const double angle = 2 * M_PI * f * shift / mesh;
            waves[f - 1][shift] = {float(share * cos(angle)), float(share * sin(angle))};
        }
    }
    return lk_cuda_upload(queue, &self->device.waves, &waves[0][0], PAIRS * SHIFTS, error);
}

void lk_clarity_cuda_move_frames(cudaStream_t stream, const lk_clarity_burst &burst, int mesh)
{
    const dim3 bins(LK_CEIL_DIV(burst.scored_bins, LK_BLOCK_THREADS), burst.members);
    sum_crosses<<<bins, LK_BLOCK_THREADS, 0, stream>>>(burst);
    move_frames<<<burst.members, THREADS, 0, stream>>>(burst, mesh);
    normalise_amplitudes<<<1, LK_BLOCK_THREADS, 0, stream>>>(burst);
}

void lk_clarity_cuda_move_tiles(cudaStream_t stream, const lk_clarity_burst &burst, int mesh)
{
    move_tiles<<<dim3(burst.members, burst.tiles), THREADS, 0, stream>>>(burst, mesh);
}
