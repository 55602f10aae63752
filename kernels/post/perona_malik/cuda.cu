/*
 * The CUDA back end's Perona-Malik filter. A time step needs the fidelity weight, which is a sum
 * over the whole plane. So one kernel takes the step that the previous launch prepared and, while
 * the result is in registers, prepares the next: its divergence and each warp's sums. One block
 * then turns those sums into the weight, which never leaves the device.
 *
 * A warp walks a strip of columns row by row, four columns to a lane. The stencil's rows are in
 * registers and its columns come by shuffle, so there is no shared memory and no barrier.
 */
#include <stdlib.h>

#include "kernels/cuda/block_sum.cuh"
#include "kernels/cuda/kernel_api.cuh"
#include "kernels/post/perona_malik/diffusion.h"

namespace
{

constexpr int QUAD = 4;
/* Taller strips read fewer rows twice, but leave a large GPU too few warps. */
constexpr int STRIP_ROWS = 24;

struct alignas(16) quad {
    float at[QUAD];
};

/* The rows of these planes are padded to whole quads. */
struct planes {
    float *residual, *divergence;
};

struct layout {
    lk_diffusion diffusion;
    lk_shape shape;
    int pitch;
    float *input;
    lk_fidelity_sums *sums; /* Each strip has one pair of sums. */
    float *retention;
};

struct diffuser {
    cudaStream_t stream;
    layout all;
    int iterations;
    planes buffers[2];
};

/* Returns the number of lanes at each side of a warp that only supply values to the others. */
__host__ __device__ constexpr int margin_lanes(int radius)
{
    return LK_CEIL_DIV(radius + 2, QUAD);
}

__host__ __device__ constexpr int strip_cols(int radius)
{
    return (LK_WARP_THREADS - 2 * margin_lanes(radius)) * QUAD;
}

dim3 strips_of(const layout &all)
{
    return dim3(LK_CEIL_DIV(all.shape.cols, strip_cols(all.diffusion.radius)),
                LK_CEIL_DIV(all.shape.rows, STRIP_ROWS));
}

__device__ __forceinline__ quad &quad_at(float *plane, int i)
{
    return *reinterpret_cast<quad *>(plane + i);
}

/* A lane's values, with HALO of its neighbours' on either side. */
template <int HALO> struct widened {
    float at[QUAD + 2 * HALO];

    __device__ __forceinline__ explicit widened(const quad &own)
    {
#pragma unroll
        for (int x = 0; x < QUAD; x++)
            at[HALO + x] = own.at[x];
#pragma unroll
        for (int x = 0; x < HALO; x++) {
            at[HALO - 1 - x] = __shfl_up_sync(~0U, own.at[QUAD - 1 - x % QUAD], 1 + x / QUAD);
            at[HALO + QUAD + x] = __shfl_down_sync(~0U, own.at[x % QUAD], 1 + x / QUAD);
        }
    }
};

/* A lane's last few rows, the newest first. */
template <int ROWS> struct history {
    float at[QUAD][ROWS] = {};

    __device__ __forceinline__ void push(const quad &row)
    {
#pragma unroll
        for (int x = 0; x < QUAD; x++) {
#pragma unroll
            for (int age = ROWS - 1; age > 0; age--)
                at[x][age] = at[x][age - 1];
            at[x][0] = row.at[x];
        }
    }

    __device__ __forceinline__ quad operator[](int age) const
    {
        return {at[0][age], at[1][age], at[2][age], at[3][age]};
    }
};

/* Takes the plane's rows in turn, and gives the divergence of each LAG rows later. */
template <int RADIUS> struct stencil {
    static constexpr int LAG = RADIUS ? RADIUS + 2 : 1;
    history<LK_MAX(2 * RADIUS, LAG) + 1> values;
    history<3> blurred;
    history<2> halves, down;

    __device__ __forceinline__ void find_exponents(const lk_diffusion &diffusion)
    {
        quad row;
        for (int x = 0; x < QUAD; x++)
            row.at[x] = lk_diffusion_blur(&diffusion, RADIUS, &values.at[x][RADIUS], 1);
        const widened<RADIUS> line(row);
        for (int x = 0; x < QUAD; x++)
            row.at[x] = lk_diffusion_blur(&diffusion, RADIUS, &line.at[RADIUS + x], 1);
        blurred.push(row);

        const widened<1> middle(blurred[1]);
        for (int x = 0; x < QUAD; x++)
            row.at[x] = lk_diffusion_half_exponent(&diffusion, blurred.at[x][0] - blurred.at[x][2],
                                                   middle.at[x + 2] - middle.at[x]);
        halves.push(row);
    }

    __device__ __forceinline__ quad feed(const lk_diffusion &diffusion, const quad &row)
    {
        values.push(row);
        if constexpr (RADIUS > 0)
            find_exponents(diffusion);

        const widened<1> value(values[LAG]), half(halves[1]);
        quad below, right, divergence;
        for (int x = 0; x < QUAD; x++) {
            below.at[x] =
                lk_diffusion_flux(&diffusion, RADIUS, values.at[x][LAG - 1] - value.at[x + 1],
                                  halves.at[x][0] + half.at[x + 1]);
            right.at[x] = lk_diffusion_flux(&diffusion, RADIUS, value.at[x + 2] - value.at[x + 1],
                                            half.at[x + 2] + half.at[x + 1]);
        }
        down.push(below);
        const widened<1> across(right);
        for (int x = 0; x < QUAD; x++)
            divergence.at[x] = (down.at[x][0] - down.at[x][1]) + (across.at[x + 1] - across.at[x]);
        return divergence;
    }
};

/* A lane's part of a row, as the last iteration left it. */
struct row_state {
    quad input, residual, divergence;
};

/* A lane's columns, which are mirrored beyond the plane's sides. */
struct lane {
    int cols[QUAD];
    bool is_inside;

    __device__ __forceinline__ lane(int first, int length)
        : is_inside(first >= 0 && first + QUAD <= length)
    {
        for (int x = 0; x < QUAD; x++)
            cols[x] = lk_mirrored(first + x, length);
    }

    __device__ __forceinline__ quad read(float *row) const
    {
        if (is_inside)
            return quad_at(row, cols[0]);
        return {row[cols[0]], row[cols[1]], row[cols[2]], row[cols[3]]};
    }

    __device__ __forceinline__ row_state read(const layout &all, planes from, int row) const
    {
        const int at = lk_mirrored(row, all.shape.rows) * all.pitch;
        if (!from.residual)
            return {read(all.input + at), {}, {}};
        return {read(all.input + at), read(from.residual + at), read(from.divergence + at)};
    }
};

__device__ __forceinline__ void add_sums(lk_fidelity_sums *sums, const quad &residual,
                                         const quad &divergence, int count)
{
    for (int x = 0; x < QUAD; x++) {
        const double own = x < count ? residual.at[x] : 0;
        sums->product += own * divergence.at[x];
        sums->square += own * own;
    }
}

/*
 * A block is one warp. Neighbouring strips walk opposite ways, and each turns round for the next
 * iteration, so that rows which are read twice, or were written last, are still in the cache.
 */
template <int RADIUS>
__global__ void __launch_bounds__(LK_WARP_THREADS)
    iterate(layout all, planes from, planes to, int iteration)
{
    constexpr int LAG = stencil<RADIUS>::LAG, MARGIN = margin_lanes(RADIUS);
    const int top = blockIdx.y * STRIP_ROWS, rows = min(STRIP_ROWS, all.shape.rows - top);
    const int direction = (blockIdx.y + iteration) % 2 ? -1 : 1,
              start = direction > 0 ? top : top + rows - 1;
    const int quad_index = int(threadIdx.x) - MARGIN,
              col = blockIdx.x * strip_cols(RADIUS) + quad_index * QUAD;
    const bool writes =
        quad_index >= 0 && quad_index < LK_WARP_THREADS - 2 * MARGIN && col < all.shape.cols;
    const lane own(min(col, all.shape.cols + MARGIN * QUAD), all.shape.cols);
    const float retention = from.residual ? *all.retention : 0;

    row_state next = own.read(all, from, start - direction * LAG);
    stencil<RADIUS> window;
    history<LAG + 1> residuals;
    lk_fidelity_sums sums = {0, 0};
    for (int y = -2 * LAG; y < rows; y++) {
        quad residual, value;
        for (int x = 0; x < QUAD; x++) {
            residual.at[x] = lk_diffusion_step(&all.diffusion, retention, next.residual.at[x],
                                               next.divergence.at[x]);
            value.at[x] = next.input.at[x] + residual.at[x];
        }
        if (y + 1 < rows) /* The next row loads while this one is processed. */
            next = own.read(all, from, start + direction * (y + 1 + LAG));
        residuals.push(residual);
        const quad divergence = window.feed(all.diffusion, value);
        if (y >= 0 && writes) {
            const int at = (start + direction * y) * all.pitch + col;
            quad_at(to.residual, at) = residuals[LAG];
            quad_at(to.divergence, at) = divergence;
            add_sums(&sums, residuals[LAG], divergence, all.shape.cols - col);
        }
    }
    sums = {lk_warp_sum(sums.product), lk_warp_sum(sums.square)};
    if (threadIdx.x == 0)
        all.sums[blockIdx.y * gridDim.x + blockIdx.x] = sums;
}

__global__ void __launch_bounds__(LK_BLOCK_THREADS) find_retention(layout all, int strips)
{
    lk_fidelity_sums sums = {0, 0};
#pragma unroll 8
    for (int i = threadIdx.x; i < strips; i += LK_BLOCK_THREADS)
        sums = {sums.product + all.sums[i].product, sums.square + all.sums[i].square};
    sums = {lk_block_sum(sums.product), lk_block_sum(sums.square)};
    if (threadIdx.x == 0)
        *all.retention = lk_diffusion_retention(&all.diffusion, sums);
}

/* The caller's planes have no padding. In the next two kernels the grid's y is the row. */
__global__ void pad_input(layout all, const float *__restrict__ noisy)
{
    const int col = lk_thread_index() * QUAD;
    quad own;
    for (int x = 0; x < QUAD; x++)
        own.at[x] = col + x < all.shape.cols ? noisy[blockIdx.y * all.shape.cols + col + x] : 0;
    if (col < all.shape.cols)
        quad_at(all.input, blockIdx.y * all.pitch + col) = own;
}

__global__ void take_last_step(layout all, planes from, float *__restrict__ clean)
{
    const int col = lk_thread_index() * QUAD;
    if (col >= all.shape.cols)
        return;
    const int at = blockIdx.y * all.pitch + col;
    const row_state own = {quad_at(all.input, at), quad_at(from.residual, at),
                           quad_at(from.divergence, at)};
    const float retention = *all.retention;
    for (int x = 0; x < QUAD; x++)
        if (col + x < all.shape.cols)
            clean[blockIdx.y * all.shape.cols + col + x] =
                own.input.at[x] + lk_diffusion_step(&all.diffusion, retention, own.residual.at[x],
                                                    own.divergence.at[x]);
}

bool run(void *argument, const float *noisy, float *clean, lk_error *error)
{
    const diffuser &self = *static_cast<diffuser *>(argument);
    const layout &all = self.all;
    const auto kernel = all.diffusion.radius == LK_BLUR_NARROW ? iterate<LK_BLUR_NARROW>
                        : all.diffusion.radius == LK_BLUR_WIDE ? iterate<LK_BLUR_WIDE>
                                                               : iterate<0>;
    const dim3 strips = strips_of(all);
    const dim3 quads(LK_CEIL_DIV(all.shape.cols, QUAD * LK_BLOCK_THREADS), all.shape.rows);

    pad_input<<<quads, LK_BLOCK_THREADS, 0, self.stream>>>(all, noisy);
    planes last = {nullptr, nullptr};
    for (int i = 0; i < self.iterations; i++) {
        kernel<<<strips, LK_WARP_THREADS, 0, self.stream>>>(all, last, self.buffers[i % 2], i);
        find_retention<<<1, LK_BLOCK_THREADS, 0, self.stream>>>(all, strips.x * strips.y);
        last = self.buffers[i % 2];
    }
    take_last_step<<<quads, LK_BLOCK_THREADS, 0, self.stream>>>(all, last, clean);
    return lk_cuda_check(cudaGetLastError(), "diffuse a frame", error);
}

void close_diffuser(void *argument)
{
    diffuser *self = static_cast<diffuser *>(argument);
    for (const planes &each : self->buffers)
        lk_cuda_free(each.residual, each.divergence);
    lk_cuda_free(self->all.input, self->all.sums, self->all.retention);
    free(self);
}

void *open_diffuser(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                    lk_error *error)
{
    diffuser *self = lk_cuda_new_state<diffuser>(error);
    if (!self)
        return nullptr;
    layout &all = self->all;
    self->stream = lk_cuda_queue_of(backend).stream;
    self->iterations = params->perona_malik.iterations;
    all.diffusion = lk_diffusion_of(&params->perona_malik, shape);
    all.shape = shape;
    all.pitch = LK_ROUND_UP(shape.cols, int(LK_DEVICE_ROW_ALIGNMENT / sizeof(float)));

    const size_t floats = size_t(shape.rows) * all.pitch;
    const dim3 strips = strips_of(all);
    bool ok = lk_cuda_alloc(&all.input, floats, error) &&
              lk_cuda_alloc(&all.sums, strips.x * strips.y, error) &&
              lk_cuda_alloc(&all.retention, 1, error);
    for (planes &each : self->buffers)
        ok = ok && lk_cuda_alloc(&each.residual, floats, error) &&
             lk_cuda_alloc(&each.divergence, floats, error);
    if (ok)
        return self;
    close_diffuser(self);
    return nullptr;
}

} // namespace

const lk_filter_ops lk_cuda_perona_malik = {open_diffuser, close_diffuser, nullptr, run};
