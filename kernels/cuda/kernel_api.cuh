/* The interface between the CUDA back end and its kernels, and helpers for calling CUDA. */
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <cufft.h>

#include "kernels/base/backend.h"

/* Where a back end's kernels run. */
struct lk_cuda_queue {
    cudaStream_t stream;
    cublasHandle_t blas; /* works on that stream */
    char *scratch;       /* any plan's `scratch_bytes`, for the length of one call to a metric */
};

const lk_cuda_queue &lk_cuda_queue_of(lk_backend *backend);

/* A metric's functions need only queue their work. Their data pointers are to device memory. */
struct lk_cuda_metric {
    bool (*plan)(const lk_cuda_queue &queue, lk_plan *plan, lk_error *error);
    void (*unplan)(void *state); /* called only if `plan` left a state */
    /* `areas` has the plan's area of up to `batch_frames` frames. The cutouts are on the host. */
    bool (*measure)(const lk_cuda_queue &queue, lk_measure_step step, lk_frame_run areas,
                    lk_error *error);
    bool (*score)(const lk_cuda_queue &queue, const lk_plan *plan, void *features, int count,
                  const bool *use, lk_scores *scores, lk_error *error);
    bool reads_raw; /* it calibrates pixels itself; if false, it gets a calibrated float32 copy */
    /*
     * Its areas get padded rows and start on a whole lk_pack, so that it may always load whole
     * packs. Pixels beyond an area can then be read, but are arbitrary.
     */
    bool loads_packs;
    bool scores_on_host = false; /* `score` takes `use` and `scores` in host memory, and waits */
};

extern const lk_cuda_metric lk_cuda_clarity;
extern const lk_cuda_metric lk_cuda_gradient;
extern const lk_cuda_metric lk_cuda_spectral_ratio;
extern const lk_cuda_metric lk_cuda_mfgs;
extern const lk_cuda_metric lk_cuda_frame_stats;

extern const lk_whitener_ops lk_cuda_whitener;
extern const lk_filter_ops lk_cuda_wavelet;
extern const lk_filter_ops lk_cuda_perona_malik;
extern const lk_filter_ops lk_cuda_ksvd;
extern const lk_detail_restorer_ops lk_cuda_detail_restorer;
extern const lk_stacker_ops lk_cuda_stacker;
extern const lk_fft_ops lk_cuda_fft;
bool lk_cuda_run_row_kernel(lk_backend *backend, int kernel, const void *args, lk_shape extent,
                            lk_error *error);
bool lk_cuda_rice_encode(lk_backend *backend, const lk_rice_batch *batch, lk_error *error);

/* True on success; otherwise the error names `what` was being done. */
inline bool lk_cuda_check(cudaError_t status, const char *what, lk_error *error)
{
    if (status == cudaSuccess)
        return true;
    cudaGetLastError(); /* clears it, or the next launch would report it again */
    return lk_fail(error, "CUDA cannot %s: %s", what, cudaGetErrorString(status));
}

inline bool lk_cuda_check(cublasStatus_t status, const char *what, lk_error *error)
{
    return status == CUBLAS_STATUS_SUCCESS ||
           lk_fail(error, "cuBLAS cannot %s: %s", what, cublasGetStatusString(status));
}

inline bool lk_cuda_check(cufftResult status, const char *what, lk_error *error)
{
    return status == CUFFT_SUCCESS || lk_fail(error, "cuFFT cannot %s: error %d", what, status);
}

template <typename T> bool lk_cuda_alloc(T **memory, size_t count, lk_error *error)
{
    return lk_cuda_check(cudaMalloc(memory, count * sizeof(T)), "allocate GPU memory", error);
}

/* Frees each pointer's device memory. Null pointers are allowed. */
template <typename... T> void lk_cuda_free(T *...memory)
{
    (cudaFree(memory), ...);
}

/* Returns a zeroed `T` in host memory, which the caller frees with `free`; or null. */
template <typename T> T *lk_cuda_new_state(lk_error *error)
{
    return static_cast<T *>(lk_alloc_zeroed(sizeof(T), error));
}

/* Queues the zeroing of device memory. */
inline bool lk_cuda_clear(cudaStream_t stream, void *memory, size_t bytes, lk_error *error)
{
    return lk_cuda_check(cudaMemsetAsync(memory, 0, bytes, stream), "clear GPU memory", error);
}

/* Queues a copy between host and device memory, in either direction. */
inline bool lk_cuda_copy(cudaStream_t stream, void *to, const void *from, size_t bytes,
                         lk_error *error)
{
    return lk_cuda_check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy",
                         error);
}

inline bool lk_cuda_wait(cudaStream_t stream, lk_error *error)
{
    return lk_cuda_check(cudaStreamSynchronize(stream), "finish a kernel", error);
}

/* Allocates pinned host memory. */
template <typename T> bool lk_cuda_alloc_host(T **memory, size_t count, lk_error *error)
{
    return lk_cuda_check(cudaMallocHost(memory, count * sizeof(T)), "pin memory", error);
}

/* Allocates device memory, copies `from` into it, and waits. */
template <typename T>
bool lk_cuda_upload(const lk_cuda_queue &queue, T **to, const T *from, size_t count,
                    lk_error *error)
{
    return lk_cuda_alloc(to, count, error) &&
           lk_cuda_check(
               cudaMemcpyAsync(*to, from, count * sizeof(T), cudaMemcpyHostToDevice, queue.stream),
               "upload a table", error) &&
           lk_cuda_check(cudaStreamSynchronize(queue.stream), "upload a table", error);
}

/* A cuFFT plan for `count` planes that lie one after another. A zeroed one is empty. */
struct lk_cuda_transform {
    cufftHandle handle;
    bool is_made;

    bool make(cudaStream_t stream, lk_shape shape, cufftType type, int count, lk_error *error)
    {
        int sides[] = {shape.rows, shape.cols};
        is_made = lk_cuda_check(
            cufftPlanMany(&handle, 2, sides, nullptr, 1, 0, nullptr, 1, 0, type, count), "plan",
            error);
        return is_made && lk_cuda_check(cufftSetStream(handle, stream), "take a stream", error);
    }

    void destroy() const
    {
        if (is_made)
            cufftDestroy(handle);
    }
};

/* Initialises a table, indexed by lk_pixel_type, of a kernel template's instances. */
#define LK_CUDA_TYPED(kernel)                                                                  \
    {                                                                                          \
        kernel<LK_UINT8, uint8_t>, kernel<LK_UINT16, uint16_t>, kernel<LK_INT16, int16_t>,     \
            kernel<LK_INT32, int32_t>, kernel<LK_UINT32, uint32_t>, kernel<LK_FLOAT32, float>, \
            kernel<LK_FLOAT64, double>                                                         \
    }
