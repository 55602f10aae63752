/*
 * Implements lk_ksvd_cuda_coder, by orthogonal matching pursuit in its batch form (Batch-OMP).
 * cuBLAS correlates the patches with every atom. Then one warp codes each patch, with 8
 * correlations to a lane and the atom of step j in lane j.
 *
 * The warp keeps the inverse of the Cholesky factor. A triangular solve would wait for one lane
 * after another, but a product with the inverse does not.
 */
#include "kernels/post/ksvd/cuda_dictionary.cuh"

namespace
{

constexpr int WARPS = 4; /* They are few, because a block lasts as long as its hardest patch. */
constexpr int MAX_BATCH = 32768;
constexpr int HALF = LK_KSVD_WIDTH / 2;
constexpr unsigned ALL_LANES = ~0U;

static_assert(LK_KSVD_MAX_SPARSITY == LK_WARP_THREADS && LK_KSVD_WIDTH == 8 * LK_WARP_THREADS);

/* Returns where a row of a packed triangle begins. The first 32 all lie in different banks. */
__host__ __device__ constexpr int triangle(int row)
{
    return row * (row + 1) / 2;
}

/* A lane's 8 values out of one for each atom: four from either half, so that loads are wide. */
struct lane_values {
    float at[8];

    __device__ static int atom(int i)
    {
        return i / 4 * HALF + lk_ksvd_lane() * 4 + i % 4;
    }
};

template <bool is_reused> __device__ __forceinline__ lane_values load_lane_values(const float *row)
{
    const float4 *from = reinterpret_cast<const float4 *>(row) + lk_ksvd_lane();
    /* What is read once must not push the Gram matrix out of the cache. */
    const float4 low = is_reused ? __ldg(from) : __ldcs(from);
    const float4 high = is_reused ? __ldg(from + HALF / 4) : __ldcs(from + HALF / 4);
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

__device__ __forceinline__ unsigned warp_max(unsigned value)
{
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(ALL_LANES, value);
#else
    for (int distance = LK_WARP_THREADS / 2; distance > 0; distance /= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
#endif
}

/* Takes a condition that is equal in all lanes, and lets the compiler assume no divergence. */
__device__ __forceinline__ bool warp_uniform(bool condition)
{
    return __any_sync(ALL_LANES, condition);
}

struct choice {
    int atom;
    float correlation;
};

__device__ __forceinline__ choice best_atom(const lane_values &correlations)
{
    choice own = {lane_values::atom(0), correlations.at[0]};
#pragma unroll
    for (int i = 1; i < 8; i++)
        if (fabsf(correlations.at[i]) > fabsf(own.correlation))
            own = {lane_values::atom(i), correlations.at[i]};
    const unsigned magnitude = lk_ksvd_magnitude(own.correlation);
    const unsigned atom = ~warp_max(magnitude == warp_max(magnitude) ? ~own.atom : 0);
    return {int(atom), __shfl_sync(ALL_LANES, own.correlation, atom % HALF / 4)};
}

struct pursuit {
    const float *atoms, *gram;
    float *inverse; /* This is the inverse factor, packed, in shared memory. */
    int atom_count;
    int atom; /* `atom` and `weight` belong to this lane. */
    float weight;

    /* Returns the residual's correlations, given the patch's. */
    __device__ lane_values deflate(lane_values correlations) const
    {
#pragma unroll 2
        for (int j = 0; j < atom_count; j++) {
            const lane_values row =
                load_lane_values<true>(gram + __shfl_sync(ALL_LANES, atom, j) * LK_KSVD_WIDTH);
            const float by = __shfl_sync(ALL_LANES, weight, j);
#pragma unroll
            for (int i = 0; i < 8; i++)
                correlations.at[i] -= by * row.at[i];
        }
        return correlations;
    }

    /* Lowers `energy` by what the atom explains. Returns false if the atom is not independent. */
    __device__ bool add_atom(choice next, float *energy)
    {
        const int lane = lk_ksvd_lane();
        const float overlap =
            lane < atom_count ? __ldg(gram + next.atom * LK_KSVD_WIDTH + atom) : 0;
        float component = 0; /* This lane's element of the factor's new row. */
#pragma unroll 2
        for (int j = 0; j < atom_count; j++) {
            const float by = __shfl_sync(ALL_LANES, overlap, j);
            const float factor = inverse[triangle(lane) + j];
            component += j <= lane ? by * factor : 0;
        }
        /* `entry` is of the inverse's new row, unscaled. */
        float pivot = 1, entry = lane == atom_count;
#pragma unroll 2
        for (int i = 0, row = 0; i < atom_count; row += ++i) {
            const float by = __shfl_sync(ALL_LANES, component, i);
            const float factor = inverse[row + lane];
            pivot -= by * by;
            entry -= lane <= i ? by * factor : 0;
        }
        if (warp_uniform(!lk_ksvd_is_independent(pivot)))
            return false;

        const float scale = rsqrtf(pivot), along = next.correlation * scale;
        entry *= scale;
        __syncwarp();
        if (lane <= atom_count)
            inverse[triangle(atom_count) + lane] = entry;
        __syncwarp();
        weight += along * entry;
        atom = lane == atom_count ? next.atom : atom;
        atom_count++;
        *energy -= along * along;
        return true;
    }

    __device__ float2 residual(float2 pixels) const
    {
#pragma unroll 2
        for (int j = 0; j < atom_count; j++)
            pixels = lk_ksvd_add(pixels, -__shfl_sync(ALL_LANES, weight, j),
                                 lk_ksvd_load(atoms, __shfl_sync(ALL_LANES, atom, j)));
        return pixels;
    }

    __device__ void scatter_weights(float *row) const
    {
        float4 *to = reinterpret_cast<float4 *>(row) + lk_ksvd_lane();
        to[0] = to[HALF / 4] = {};
        __syncwarp();
        if (lk_ksvd_lane() < atom_count)
            row[atom] = weight;
    }
};

__global__ void __launch_bounds__(WARPS *LK_WARP_THREADS)
    pursue(lk_ksvd_cuda_coder coder, int count, float *residuals, uint64_t *keys)
{
    __shared__ float inverses[WARPS][triangle(LK_KSVD_MAX_SPARSITY)];
    const int index = lk_ksvd_warp();
    if (warp_uniform(index >= count))
        return;
    float *row = coder.correlations + index * LK_KSVD_WIDTH;
    const lane_values correlations = load_lane_values<false>(row);
    const float2 pixels = lk_ksvd_load(coder.patches, index);

    pursuit fit = {coder.atoms, coder.gram, inverses[threadIdx.x / LK_WARP_THREADS], 0, 0, 0};
    float energy = lk_ksvd_dot(pixels, pixels), measured = energy;
    choice next = best_atom(correlations);
    for (bool more = warp_uniform(energy > coder.stop.bound);
         more && fit.add_atom(next, &energy);) {
        if (warp_uniform(lk_ksvd_energy_is_imprecise(energy, measured))) {
            const float2 rest = fit.residual(pixels);
            energy = measured = lk_ksvd_dot(rest, rest);
        }
        more = warp_uniform(energy > coder.stop.bound) && fit.atom_count < coder.stop.max_atoms;
        if (more)
            next = best_atom(fit.deflate(correlations));
    }

    const float2 rest = fit.residual(pixels);
    const float part = keys ? 1 : lk_ksvd_noise_share(&coder.stop, energy);
    lk_ksvd_store(residuals, index, {part * rest.x, part * rest.y});
    if (keys) {
        fit.scatter_weights(row);
        energy = lk_ksvd_dot(rest, rest);
        if (lk_ksvd_lane() == 0)
            keys[index] = lk_ksvd_sort_key(energy, index);
    }
}

/* This uses full float32, since the tensor cores' 11 bits would lose the noise beside a limb. */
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

bool lk_ksvd_cuda_coder::open(const lk_cuda_queue &on, const lk_ksvd_params &params,
                              int min_capacity, lk_error *error)
{
    queue = on;
    stop = lk_ksvd_stop_rule_of(&params);
    batch = LK_MIN(LK_ROUND_UP(min_capacity, LK_KSVD_SLICE), MAX_BATCH);
    capacity = LK_ROUND_UP(min_capacity, batch);
    float cosines[LK_KSVD_WIDTH][LK_KSVD_PIXELS] = {};
    lk_ksvd_cosine_dictionary(params.atoms, cosines);
    const size_t pixels = size_t(capacity) * LK_KSVD_PIXELS;
    return lk_cuda_upload(queue, &cosine_atoms, cosines[0], LK_KSVD_WIDTH * LK_KSVD_PIXELS,
                          error) &&
           lk_cuda_alloc(&atoms, LK_KSVD_WIDTH * LK_KSVD_PIXELS, error) &&
           lk_cuda_alloc(&gram, LK_KSVD_WIDTH * LK_KSVD_WIDTH, error) &&
           lk_cuda_alloc(&patches, pixels, error) &&
           lk_cuda_alloc(&correlations, size_t(capacity) * LK_KSVD_WIDTH, error) &&
           lk_cuda_clear(queue.stream, patches, pixels * sizeof(float), error) &&
           reset_dictionary(error);
}

void lk_ksvd_cuda_coder::close() const
{
    lk_cuda_free(cosine_atoms, atoms, gram, patches, correlations);
}

bool lk_ksvd_cuda_coder::reset_dictionary(lk_error *error) const
{
    return lk_cuda_check(cudaMemcpyAsync(atoms, cosine_atoms,
                                         sizeof(float[LK_KSVD_WIDTH][LK_KSVD_PIXELS]),
                                         cudaMemcpyDeviceToDevice, queue.stream),
                         "copy a dictionary", error) &&
           update_gram(error);
}

bool lk_ksvd_cuda_coder::update_gram(lk_error *error) const
{
    return correlate(*this, atoms, LK_KSVD_WIDTH, gram, error);
}

/* Every product is of a whole batch, so cuBLAS never has another kernel to load. */
bool lk_ksvd_cuda_coder::run(int count, float *residuals, uint64_t *keys, lk_error *error) const
{
    for (int first = 0; first < count; first += batch)
        if (!correlate(*this, patches + first * LK_KSVD_PIXELS, batch,
                       correlations + first * LK_KSVD_WIDTH, error))
            return false;
    if (count)
        pursue<<<LK_CEIL_DIV(count, WARPS), WARPS * LK_WARP_THREADS, 0, queue.stream>>>(
            *this, count, residuals, keys);
    return lk_cuda_check(cudaGetLastError(), "code patches", error);
}
