/*
 * Batch-OMP. cuBLAS correlates the patches with every atom, and then a warp pursues each patch,
 * with 8 correlations to a lane and the atom of step j in lane j.
 *
 * The warp keeps the inverse of the Cholesky factor. A triangular solve would wait for one lane
 * after another, where a product with the inverse does not.
 */
#include "kernels/post/ksvd/cuda.cuh"

namespace
{

constexpr int WARPS = 4; /* few, because a block lasts as long as its hardest patch */
constexpr int MOST_BATCH = 32768;
constexpr int HALF = LK_KSVD_WIDTH / 2;
constexpr unsigned ALL = ~0U;

static_assert(LK_KSVD_MOST_SPARSITY == LK_WARP_THREADS && LK_KSVD_WIDTH == 8 * LK_WARP_THREADS);

/* Where a row of a packed triangle begins. The first 32 all lie in different banks. */
__host__ __device__ constexpr int triangle(int row)
{
    return row * (row + 1) / 2;
}

/* A lane's share of a value for each atom: four from either half, so that loads are wide. */
struct share {
    float at[8];

    __device__ static int atom(int i)
    {
        return i / 4 * HALF + lk_ksvd_lane() * 4 + i % 4;
    }
};

template <bool again> __device__ __forceinline__ share load_share(const float *row)
{
    const float4 *from = reinterpret_cast<const float4 *>(row) + lk_ksvd_lane();
    /* What is read once must not push the Gram matrix out of the cache. */
    const float4 low = again ? __ldg(from) : __ldcs(from);
    const float4 high = again ? __ldg(from + HALF / 4) : __ldcs(from + HALF / 4);
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

__device__ __forceinline__ unsigned warp_max(unsigned value)
{
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(ALL, value);
#else
    for (int distance = LK_WARP_THREADS / 2; distance > 0; distance /= 2)
        value = max(value, __shfl_xor_sync(ALL, value, distance));
    return value;
#endif
}

/* For what every lane finds alike. Told so, the compiler does not guard against their parting. */
__device__ __forceinline__ bool agreed(bool condition)
{
    return __any_sync(ALL, condition);
}

struct choice {
    int atom;
    float correlation;
};

__device__ __forceinline__ choice strongest(const share &correlations)
{
    choice own = {share::atom(0), correlations.at[0]};
#pragma unroll
    for (int i = 1; i < 8; i++)
        if (fabsf(correlations.at[i]) > fabsf(own.correlation))
            own = {share::atom(i), correlations.at[i]};
    const unsigned magnitude = lk_ksvd_magnitude(own.correlation);
    const unsigned atom = ~warp_max(magnitude == warp_max(magnitude) ? ~own.atom : 0);
    return {int(atom), __shfl_sync(ALL, own.correlation, atom % HALF / 4)};
}

struct pursuit {
    const float *atoms, *gram;
    float *inverse; /* of the factor, packed, in shared memory */
    int held;
    int atom; /* these two are this lane's */
    float weight;

    /* The residual's correlations, from the patch's. */
    __device__ share deflate(share correlations) const
    {
#pragma unroll 2
        for (int j = 0; j < held; j++) {
            const share row = load_share<true>(gram + __shfl_sync(ALL, atom, j) * LK_KSVD_WIDTH);
            const float by = __shfl_sync(ALL, weight, j);
#pragma unroll
            for (int i = 0; i < 8; i++)
                correlations.at[i] -= by * row.at[i];
        }
        return correlations;
    }

    /* Lowers the energy by what the atom explains. Fails if it adds nothing to those held. */
    __device__ bool take(choice next, float *energy)
    {
        const int lane = lk_ksvd_lane();
        const float overlap = lane < held ? __ldg(gram + next.atom * LK_KSVD_WIDTH + atom) : 0;
        float component = 0; /* in the factor's new row, if this lane holds an atom */
#pragma unroll 2
        for (int j = 0; j < held; j++) {
            const float by = __shfl_sync(ALL, overlap, j);
            const float factor = inverse[triangle(lane) + j];
            component += j <= lane ? by * factor : 0;
        }
        float pivot = 1, entry = lane == held; /* in the inverse's new row, but for its scale */
#pragma unroll 2
        for (int i = 0, row = 0; i < held; row += ++i) {
            const float by = __shfl_sync(ALL, component, i);
            const float factor = inverse[row + lane];
            pivot -= by * by;
            entry -= lane <= i ? by * factor : 0;
        }
        if (agreed(!lk_ksvd_is_new(pivot)))
            return false;

        const float scale = rsqrtf(pivot), along = next.correlation * scale;
        entry *= scale;
        __syncwarp();
        if (lane <= held)
            inverse[triangle(held) + lane] = entry;
        __syncwarp();
        weight += along * entry;
        atom = lane == held ? next.atom : atom;
        held++;
        *energy -= along * along;
        return true;
    }

    __device__ float2 residual(float2 pixels) const
    {
#pragma unroll 2
        for (int j = 0; j < held; j++)
            pixels = lk_ksvd_add(pixels, -__shfl_sync(ALL, weight, j),
                                 lk_ksvd_load(atoms, __shfl_sync(ALL, atom, j)));
        return pixels;
    }

    __device__ void spread_weights(float *row) const
    {
        float4 *to = reinterpret_cast<float4 *>(row) + lk_ksvd_lane();
        to[0] = to[HALF / 4] = {};
        __syncwarp();
        if (lk_ksvd_lane() < held)
            row[atom] = weight;
    }
};

__global__ void __launch_bounds__(WARPS *LK_WARP_THREADS)
    pursue(lk_ksvd_cuda_coder coder, int count, float *residuals, uint64_t *claims)
{
    __shared__ float inverses[WARPS][triangle(LK_KSVD_MOST_SPARSITY)];
    const int index = lk_ksvd_warp();
    if (agreed(index >= count))
        return;
    float *row = coder.correlations + index * LK_KSVD_WIDTH;
    const share correlations = load_share<false>(row);
    const float2 pixels = lk_ksvd_load(coder.patches, index);

    pursuit fit = {coder.atoms, coder.gram, inverses[threadIdx.x / LK_WARP_THREADS], 0, 0, 0};
    float energy = lk_ksvd_dot(pixels, pixels), measured = energy;
    choice next = strongest(correlations);
    for (bool more = agreed(energy > coder.goal.bound); more && fit.take(next, &energy);) {
        if (agreed(lk_ksvd_is_worn(energy, measured))) {
            const float2 rest = fit.residual(pixels);
            energy = measured = lk_ksvd_dot(rest, rest);
        }
        more = agreed(energy > coder.goal.bound) && fit.held < coder.goal.most;
        if (more)
            next = strongest(fit.deflate(correlations));
    }

    const float2 rest = fit.residual(pixels);
    const float part = claims ? 1 : lk_ksvd_noise_share(&coder.goal, energy);
    lk_ksvd_store(residuals, index, {part * rest.x, part * rest.y});
    if (claims) {
        fit.spread_weights(row);
        energy = lk_ksvd_dot(rest, rest);
        if (lk_ksvd_lane() == 0)
            claims[index] = lk_ksvd_claim(energy, index);
    }
}

/* In full float32: the tensor cores' 11 bits would bury the noise beside a limb. */
bool correlate(const lk_ksvd_cuda_coder &coder, const float *patches, int count, float *products,
               lk_error *error)
{
    const float one = 1, zero = 0;
    return lk_cuda_check(cublasSgemm(coder.queue.blas, CUBLAS_OP_T, CUBLAS_OP_N, LK_KSVD_WIDTH,
                                     count, LK_KSVD_PIXELS, &one, coder.atoms, LK_KSVD_PIXELS,
                                     patches, LK_KSVD_PIXELS, &zero, products, LK_KSVD_WIDTH),
                         "correlate patches with atoms", error);
}

} // namespace

bool lk_ksvd_cuda_coder::open(const lk_cuda_queue &on, const lk_ksvd_params &params, int most,
                              lk_error *error)
{
    queue = on;
    goal = lk_ksvd_goal_of(&params);
    batch = LK_MIN(LK_ROUND_UP(most, LK_KSVD_SLICE), MOST_BATCH);
    capacity = LK_ROUND_UP(most, batch);
    float cosines[LK_KSVD_WIDTH][LK_KSVD_PIXELS] = {};
    lk_ksvd_start(params.atoms, cosines);
    const size_t pixels = size_t(capacity) * LK_KSVD_PIXELS;
    return lk_cuda_upload(queue, &start, cosines[0], LK_KSVD_WIDTH * LK_KSVD_PIXELS, error) &&
           lk_cuda_alloc(&atoms, LK_KSVD_WIDTH * LK_KSVD_PIXELS, error) &&
           lk_cuda_alloc(&gram, LK_KSVD_WIDTH * LK_KSVD_WIDTH, error) &&
           lk_cuda_alloc(&patches, pixels, error) &&
           lk_cuda_alloc(&correlations, size_t(capacity) * LK_KSVD_WIDTH, error) &&
           lk_cuda_check(cudaMemsetAsync(patches, 0, pixels * sizeof(float), queue.stream),
                         "clear GPU memory", error) &&
           forget(error);
}

void lk_ksvd_cuda_coder::close() const
{
    for (float *each : {start, atoms, gram, patches, correlations})
        cudaFree(each);
}

bool lk_ksvd_cuda_coder::forget(lk_error *error) const
{
    return lk_cuda_check(cudaMemcpyAsync(atoms, start, sizeof(float[LK_KSVD_WIDTH][LK_KSVD_PIXELS]),
                                         cudaMemcpyDeviceToDevice, queue.stream),
                         "copy a dictionary", error) &&
           refresh(error);
}

bool lk_ksvd_cuda_coder::refresh(lk_error *error) const
{
    return correlate(*this, atoms, LK_KSVD_WIDTH, gram, error);
}

/* Every product is of a whole batch, so cuBLAS never has another kernel to load. */
bool lk_ksvd_cuda_coder::run(int count, float *residuals, uint64_t *claims, lk_error *error) const
{
    for (int first = 0; first < count; first += batch)
        if (!correlate(*this, patches + first * LK_KSVD_PIXELS, batch,
                       correlations + first * LK_KSVD_WIDTH, error))
            return false;
    if (count)
        pursue<<<LK_CEIL_DIV(count, WARPS), WARPS * LK_WARP_THREADS, 0, queue.stream>>>(
            *this, count, residuals, claims);
    return lk_cuda_check(cudaGetLastError(), "code patches", error);
}
