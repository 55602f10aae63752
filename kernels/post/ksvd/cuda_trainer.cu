/*
 * Implements lk_ksvd_cuda_trainer, without waiting for the host. The weights are a dense matrix, so
 * the sums over the examples that use an atom are matrix products. These go slice by slice, which
 * keeps the blocks short and the order of adding fixed.
 */
#include "kernels/post/ksvd/cuda_dictionary.cuh"

#include <cub/block/block_merge_sort.cuh>

namespace
{

using trainer = lk_ksvd_cuda_trainer;

constexpr int THREADS = LK_BLOCK_THREADS, WARPS = THREADS / LK_WARP_THREADS;
constexpr int DICTIONARY = LK_KSVD_WIDTH * LK_KSVD_PIXELS;
constexpr int KEYS_PER_THREAD = 8, KEYS_PER_BLOCK = THREADS * KEYS_PER_THREAD;

static_assert(THREADS == LK_KSVD_WIDTH);

/* Takes a block for each slice, and a thread for each atom. */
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

/* Returns the unit vector along `direction`, or `atom` if `direction` is zero. */
__device__ float2 normalised(float2 atom, float2 direction)
{
    const double x = direction.x, y = direction.y, energy = lk_warp_sum(x * x + y * y);
    if (!(energy > 0))
        return atom;
    const double scale = rsqrt(energy);
    return {float(x * scale), float(y * scale)};
}

/* Takes a warp for each atom from `first`. An atom's gradient sums weights times residuals. */
__global__ void fit_gradients(float *atoms, int first, const float *gradients, const float *usage)
{
    const int k = first + blockIdx.x;
    if (k == 0)
        return;
    const float2 atom = lk_ksvd_load(atoms, k);
    lk_ksvd_store(
        atoms, k,
        normalised(atom, lk_ksvd_add(lk_ksvd_load(gradients, blockIdx.x), usage[k], atom)));
}

/* Takes one warp, for the power method. The old atom is a close start, and decides the sign. */
__global__ void fit_eigenvector(float *atoms, int k, const float *scatter)
{
    float2 atom = lk_ksvd_load(atoms, k);
    for (int step = 0; step < LK_KSVD_MAX_POWER_STEPS; step++) {
        float2 even = {}, odd = {};
#pragma unroll
        for (int i = 0; i < LK_WARP_THREADS; i++) {
            even = lk_ksvd_add(even, __shfl_sync(~0U, atom.x, i), lk_ksvd_load(scatter, 2 * i));
            odd = lk_ksvd_add(odd, __shfl_sync(~0U, atom.y, i), lk_ksvd_load(scatter, 2 * i + 1));
        }
        const float2 next = normalised(atom, lk_ksvd_add(even, 1, odd));
        const float2 move = lk_ksvd_add(next, -1, atom);
        atom = next;
        if (lk_ksvd_dot(move, move) < LK_KSVD_CONVERGED)
            break;
    }
    lk_ksvd_store(atoms, k, atom);
}

/* Returns what atom `k` should fit in this warp's example: the residual plus the atom. */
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

/* Each block writes the largest LK_KSVD_WIDTH of its keys, in falling order. */
__global__ void __launch_bounds__(THREADS)
    keep_largest_keys(const uint64_t *keys, int count, uint64_t *largest)
{
    using sort = cub::BlockMergeSort<uint64_t, THREADS, KEYS_PER_THREAD>;
    __shared__ sort::TempStorage storage;
    uint64_t own[KEYS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < KEYS_PER_THREAD; i++) {
        const int at = blockIdx.x * KEYS_PER_BLOCK + i * THREADS + threadIdx.x;
        own[i] = at < count ? keys[at] : 0;
    }
    sort(storage).Sort(own, [](uint64_t a, uint64_t b) { return a > b; });
#pragma unroll
    for (int i = 0; i < KEYS_PER_THREAD; i++)
        if (const int place = threadIdx.x * KEYS_PER_THREAD + i; place < LK_KSVD_WIDTH)
            largest[blockIdx.x * LK_KSVD_WIDTH + place] = own[i];
}

/* Takes a warp for each atom but the first. */
__global__ void replace_by_examples(float *atoms, const float *usage, const uint64_t *largest,
                                    const float *examples)
{
    const int k = 1 + blockIdx.x;
    if (usage[k] != 0)
        return;
    int unused_before = 0;
    for (int other = 1 + lk_ksvd_lane(); other < k; other += LK_WARP_THREADS)
        unused_before += usage[other] == 0;
    const int example = lk_ksvd_example_of_key(largest[lk_warp_sum(unused_before)]);
    lk_ksvd_store(atoms, k, normalised(lk_ksvd_load(atoms, k), lk_ksvd_load(examples, example)));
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

bool update_by_gradient(const trainer &self, int first, int count, lk_error *error)
{
    const lk_ksvd_cuda_coder &coder = *self.coder;
    if (!sum_weighted(self, self.residuals, coder.correlations + first, LK_KSVD_WIDTH, count,
                      error))
        return false;
    fit_gradients<<<count, LK_WARP_THREADS, 0, coder.queue.stream>>>(coder.atoms, first, self.sum,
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
    fit_eigenvector<<<1, LK_WARP_THREADS, 0, coder.queue.stream>>>(coder.atoms, k, self.sum);
    return true;
}

bool update_in_sequence(const trainer &self, lk_error *error)
{
    const lk_ksvd_cuda_coder &coder = *self.coder;
    if (!lk_cuda_check(cudaMemcpyAsync(self.old_atoms, coder.atoms, DICTIONARY * sizeof(float),
                                       cudaMemcpyDeviceToDevice, coder.queue.stream),
                       "copy a dictionary", error))
        return false;
    for (int k = 1; k < self.atom_count; k++) {
        if (!(self.update == LK_SVD ? update_by_svd(self, k, error)
                                    : update_by_gradient(self, k, 1, error)))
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
        const int blocks = LK_CEIL_DIV(count, KEYS_PER_BLOCK);
        keep_largest_keys<<<blocks, THREADS, 0, coder.queue.stream>>>(self.keys[side], count,
                                                                      self.keys[!side]);
        count = blocks * LK_KSVD_WIDTH;
    }
    replace_by_examples<<<self.atom_count - 1, LK_WARP_THREADS, 0, coder.queue.stream>>>(
        coder.atoms, self.usage, self.keys[side], coder.patches);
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
           lk_cuda_alloc(&keys[0], count, error) && lk_cuda_alloc(&keys[1], count, error) &&
           lk_cuda_alloc(&partials, size_t(slices) * DICTIONARY, error) &&
           lk_cuda_alloc(&sum, DICTIONARY, error) && lk_cuda_alloc(&usage, LK_KSVD_WIDTH, error) &&
           lk_cuda_alloc(&old_atoms, DICTIONARY, error) &&
           (update != LK_SVD || lk_cuda_alloc(&targets, count * LK_KSVD_PIXELS, error));
}

void trainer::close() const
{
    lk_cuda_free(residuals, partials, sum, usage, old_atoms, targets, keys[0], keys[1]);
}

bool trainer::round(lk_error *error) const
{
    if (!coder->run(examples_of(*this), residuals, keys[0], error))
        return false;
    square_weights<<<slices, THREADS, 0, coder->queue.stream>>>(coder->correlations, partials);
    add_partials(*this, LK_KSVD_WIDTH, usage);
    if (!(update == LK_PARALLEL ? update_by_gradient(*this, 0, atom_count, error)
                                : update_in_sequence(*this, error)))
        return false;
    replace_unused(*this);
    return lk_cuda_check(cudaGetLastError(), "train a dictionary", error) &&
           coder->update_gram(error);
}
