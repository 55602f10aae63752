/*
 * Dictionary learning, with no trip to the host. The weights are a full matrix, so sums over an
 * atom's users are matrix products. These go slice by slice, to keep blocks short and their order
 * of adding fixed.
 */
#include "kernels/post/ksvd/cuda.cuh"

#include <cub/block/block_merge_sort.cuh>

namespace
{

using trainer = lk_ksvd_cuda_trainer;

constexpr int THREADS = LK_BLOCK_THREADS, WARPS = THREADS / LK_WARP_THREADS;
constexpr int DICTIONARY = LK_KSVD_WIDTH * LK_KSVD_PIXELS;
constexpr int CLAIMS_EACH = 8, HEAT = THREADS * CLAIMS_EACH;

static_assert(THREADS == LK_KSVD_WIDTH);

/* A block for each slice, a thread for each atom. */
__global__ void __launch_bounds__(THREADS) square_weights(const float *weights, float *partials)
{
    weights += blockIdx.x * LK_KSVD_SLICE * LK_KSVD_WIDTH + threadIdx.x;
    float sum = 0;
#pragma unroll 32
    for (int i = 0; i < LK_KSVD_SLICE; i++)
        sum += weights[i * LK_KSVD_WIDTH] * weights[i * LK_KSVD_WIDTH];
    partials[blockIdx.x * LK_KSVD_WIDTH + threadIdx.x] = sum;
}

__global__ void __launch_bounds__(THREADS)
    add_slices(const float *partials, int slices, int length, float *sums)
{
    const int i = blockIdx.x * THREADS + threadIdx.x;
    if (i >= length)
        return;
    float sum = 0;
#pragma unroll 32
    for (int slice = 0; slice < slices; slice++)
        sum += partials[slice * length + i];
    sums[i] = sum;
}

/* The unit vector in a direction, or `atom` if that is none. */
__device__ float2 turn(float2 atom, float2 direction)
{
    const double x = direction.x, y = direction.y, energy = lk_warp_sum(x * x + y * y);
    if (!(energy > 0))
        return atom;
    const double scale = rsqrt(energy);
    return {float(x * scale), float(y * scale)};
}

/* A warp for each atom from `first`. Its pull is its users' residuals, times their weights. */
__global__ void follow_pulls(float *atoms, int first, const float *pulls, const float *usage)
{
    const int k = first + blockIdx.x;
    if (k == 0)
        return;
    const float2 atom = lk_ksvd_load(atoms, k);
    lk_ksvd_store(atoms, k,
                  turn(atom, lk_ksvd_add(lk_ksvd_load(pulls, blockIdx.x), usage[k], atom)));
}

/* One warp, by the power method. The old atom is a close start, and lends its sign. */
__global__ void follow_eigenvector(float *atoms, int k, const float *scatter)
{
    float2 atom = lk_ksvd_load(atoms, k);
    for (int step = 0; step < LK_KSVD_POWER_STEPS; step++) {
        float2 even = {}, odd = {};
#pragma unroll
        for (int i = 0; i < LK_WARP_THREADS; i++) {
            even = lk_ksvd_add(even, __shfl_sync(~0U, atom.x, i), lk_ksvd_load(scatter, 2 * i));
            odd = lk_ksvd_add(odd, __shfl_sync(~0U, atom.y, i), lk_ksvd_load(scatter, 2 * i + 1));
        }
        const float2 next = turn(atom, lk_ksvd_add(even, 1, odd));
        const float2 move = lk_ksvd_add(next, -1, atom);
        atom = next;
        if (lk_ksvd_dot(move, move) < LK_KSVD_SETTLED)
            break;
    }
    lk_ksvd_store(atoms, k, atom);
}

/* What atom `k` should fit in this warp's example: the residual, with the atom's part put back. */
__device__ float2 target_of(const trainer &self, int k, float weight)
{
    return lk_ksvd_add(lk_ksvd_load(self.residuals, lk_ksvd_warp()), weight,
                       lk_ksvd_load(self.old_atoms, k));
}

__global__ void __launch_bounds__(THREADS) write_targets(trainer self, const float *weights, int k)
{
    const float weight = weights[lk_ksvd_warp() * LK_KSVD_WIDTH + k];
    lk_ksvd_store(self.targets, lk_ksvd_warp(), weight ? target_of(self, k, weight) : float2{});
}

__global__ void __launch_bounds__(THREADS)
    refit_users(trainer self, const float *weights, const float *atoms, int k)
{
    const float weight = weights[lk_ksvd_warp() * LK_KSVD_WIDTH + k];
    if (!weight)
        return;
    const float2 target = target_of(self, k, weight), atom = lk_ksvd_load(atoms, k);
    lk_ksvd_store(self.residuals, lk_ksvd_warp(),
                  lk_ksvd_add(target, -lk_ksvd_dot(target, atom), atom));
}

/* Each block passes on the largest LK_KSVD_WIDTH of a heat of claims, in order. */
__global__ void __launch_bounds__(THREADS)
    hold_heats(const uint64_t *claims, int count, uint64_t *winners)
{
    using sort = cub::BlockMergeSort<uint64_t, THREADS, CLAIMS_EACH>;
    __shared__ sort::TempStorage storage;
    uint64_t own[CLAIMS_EACH];
#pragma unroll
    for (int i = 0; i < CLAIMS_EACH; i++) {
        const int at = blockIdx.x * HEAT + i * THREADS + threadIdx.x;
        own[i] = at < count ? claims[at] : 0;
    }
    sort(storage).Sort(own, [](uint64_t a, uint64_t b) { return a > b; });
#pragma unroll
    for (int i = 0; i < CLAIMS_EACH; i++)
        if (const int place = threadIdx.x * CLAIMS_EACH + i; place < LK_KSVD_WIDTH)
            winners[blockIdx.x * LK_KSVD_WIDTH + place] = own[i];
}

/* A warp for each atom but the first. */
__global__ void adopt_examples(float *atoms, const float *usage, const uint64_t *winners,
                               const float *examples)
{
    const int k = 1 + blockIdx.x;
    if (usage[k] != 0)
        return;
    int unused_before = 0;
    for (int other = 1 + lk_ksvd_lane(); other < k; other += LK_WARP_THREADS)
        unused_before += usage[other] == 0;
    const int example = lk_ksvd_claimant(winners[lk_warp_sum(unused_before)]);
    lk_ksvd_store(atoms, k, turn(lk_ksvd_load(atoms, k), lk_ksvd_load(examples, example)));
}

int examples_of(const trainer &self)
{
    return self.slices * LK_KSVD_SLICE;
}

void add_partials(const trainer &self, int length, float *sums)
{
    add_slices<<<LK_CEIL_DIV(length, THREADS), THREADS, 0, self.coder->queue.stream>>>(
        self.partials, self.slices, length, sums);
}

/* Row j of `sum` is the sum over the examples i of factors[i * pitch + j] times patch i. */
bool sum_weighted(const trainer &self, const float *patches, const float *factors, int pitch,
                  int rows, lk_error *error)
{
    const float one = 1, zero = 0;
    const int length = rows * LK_KSVD_PIXELS;
    if (!lk_cuda_check(cublasSgemmStridedBatched(
                           self.coder->queue.blas, CUBLAS_OP_N, CUBLAS_OP_T, LK_KSVD_PIXELS, rows,
                           LK_KSVD_SLICE, &one, patches, LK_KSVD_PIXELS,
                           LK_KSVD_SLICE * LK_KSVD_PIXELS, factors, pitch, LK_KSVD_SLICE * pitch,
                           &zero, self.partials, LK_KSVD_PIXELS, length, self.slices),
                       "sum the residuals", error))
        return false;
    add_partials(self, length, self.sum);
    return true;
}

bool update_by_pull(const trainer &self, int first, int count, lk_error *error)
{
    const lk_ksvd_cuda_coder &coder = *self.coder;
    if (!sum_weighted(self, self.residuals, coder.correlations + first, LK_KSVD_WIDTH, count,
                      error))
        return false;
    follow_pulls<<<count, LK_WARP_THREADS, 0, coder.queue.stream>>>(coder.atoms, first, self.sum,
                                                                    self.usage);
    return true;
}

bool update_by_svd(const trainer &self, int k, lk_error *error)
{
    const lk_ksvd_cuda_coder &coder = *self.coder;
    write_targets<<<examples_of(self) / WARPS, THREADS, 0, coder.queue.stream>>>(
        self, coder.correlations, k);
    if (!sum_weighted(self, self.targets, self.targets, LK_KSVD_PIXELS, LK_KSVD_PIXELS, error))
        return false;
    follow_eigenvector<<<1, LK_WARP_THREADS, 0, coder.queue.stream>>>(coder.atoms, k, self.sum);
    return true;
}

bool update_in_turn(const trainer &self, lk_error *error)
{
    const lk_ksvd_cuda_coder &coder = *self.coder;
    if (!lk_cuda_check(cudaMemcpyAsync(self.old_atoms, coder.atoms, DICTIONARY * sizeof(float),
                                       cudaMemcpyDeviceToDevice, coder.queue.stream),
                       "copy a dictionary", error))
        return false;
    for (int k = 1; k < self.atom_count; k++) {
        if (!(self.update == LK_SVD ? update_by_svd(self, k, error)
                                    : update_by_pull(self, k, 1, error)))
            return false;
        refit_users<<<examples_of(self) / WARPS, THREADS, 0, coder.queue.stream>>>(
            self, coder.correlations, coder.atoms, k);
    }
    return true;
}

void replace_unused(const trainer &self)
{
    const lk_ksvd_cuda_coder &coder = *self.coder;
    int side = 0;
    for (int count = examples_of(self); count > LK_KSVD_WIDTH; side = !side) {
        const int heats = LK_CEIL_DIV(count, HEAT);
        hold_heats<<<heats, THREADS, 0, coder.queue.stream>>>(self.claims[side], count,
                                                              self.claims[!side]);
        count = heats * LK_KSVD_WIDTH;
    }
    adopt_examples<<<self.atom_count - 1, LK_WARP_THREADS, 0, coder.queue.stream>>>(
        coder.atoms, self.usage, self.claims[side], coder.patches);
}

} // namespace

bool trainer::open(const lk_ksvd_cuda_coder *of, const lk_ksvd_params &params, int examples,
                   lk_error *error)
{
    coder = of;
    update = params.update;
    atom_count = params.atoms;
    slices = LK_CEIL_DIV(examples, LK_KSVD_SLICE);
    const size_t count = examples_of(*this);
    return lk_cuda_alloc(&residuals, count * LK_KSVD_PIXELS, error) &&
           lk_cuda_alloc(&claims[0], count, error) && lk_cuda_alloc(&claims[1], count, error) &&
           lk_cuda_alloc(&partials, size_t(slices) * DICTIONARY, error) &&
           lk_cuda_alloc(&sum, DICTIONARY, error) && lk_cuda_alloc(&usage, LK_KSVD_WIDTH, error) &&
           lk_cuda_alloc(&old_atoms, DICTIONARY, error) &&
           (update != LK_SVD || lk_cuda_alloc(&targets, count * LK_KSVD_PIXELS, error));
}

void trainer::close() const
{
    for (float *each : {residuals, partials, sum, usage, old_atoms, targets})
        cudaFree(each);
    for (uint64_t *each : claims)
        cudaFree(each);
}

bool trainer::round(lk_error *error) const
{
    if (!coder->run(examples_of(*this), residuals, claims[0], error))
        return false;
    square_weights<<<slices, THREADS, 0, coder->queue.stream>>>(coder->correlations, partials);
    add_partials(*this, LK_KSVD_WIDTH, usage);
    if (!(update == LK_PARALLEL ? update_by_pull(*this, 0, atom_count, error)
                                : update_in_turn(*this, error)))
        return false;
    replace_unused(*this);
    return lk_cuda_check(cudaGetLastError(), "train a dictionary", error) && coder->refresh(error);
}
