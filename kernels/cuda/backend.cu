/*
 * The CUDA back end. Frames go from pinned memory into a ring of staging buffers on one stream and
 * are measured on another, so that the bus never waits for a kernel. Only the area that the metric
 * reads is uploaded. Events order the two streams; the host waits only in `score` and `wait`.
 */
#include "kernels/cuda/backend.cuh"

#include <stdio.h>
#include <stdlib.h>

/* Named as LK_MODULE_SYMBOL says. */
extern "C" __attribute__((visibility("default"))) const lk_backend_ops lk_module_ops_1;

namespace
{

constexpr int STAGES = 3;
constexpr int OLDEST_CAPABILITY = 75;

const lk_cuda_metric *const metrics[LK_METRICS] = {&lk_cuda_gradient, &lk_cuda_spectral_ratio};

struct stage {
    cudaEvent_t uploaded, measured;
};

struct cuda {
    lk_backend base;
    lk_cuda_queue queue;
    cudaStream_t upload_stream;
    stage stages[STAGES];
    int next_stage;
    char *staging;
    size_t stage_bytes;
    bool *use;      /* LK_MAX_FRAMES, on the device */
    double *scores; /* likewise */
};

cuda *cuda_of(lk_backend *backend)
{
    return reinterpret_cast<cuda *>(backend);
}

bool cuda_wait(lk_backend *backend, lk_error *error)
{
    const cuda *self = cuda_of(backend);
    return lk_cuda_check(cudaStreamSynchronize(self->upload_stream), "finish an upload", error) &&
           lk_cuda_check(cudaStreamSynchronize(self->queue.stream), "finish a kernel", error);
}

void cuda_close(lk_backend *backend)
{
    cuda *self = cuda_of(backend);
    cudaFree(self->staging);
    cudaFree(self->use);
    cudaFree(self->scores);
    for (const stage &each : self->stages) {
        if (each.uploaded)
            cudaEventDestroy(each.uploaded);
        if (each.measured)
            cudaEventDestroy(each.measured);
    }
    if (self->queue.blas)
        cublasDestroy(self->queue.blas);
    if (self->queue.stream)
        cudaStreamDestroy(self->queue.stream);
    if (self->upload_stream)
        cudaStreamDestroy(self->upload_stream);
    free(self);
}

bool describe_device(lk_backend *base, lk_error *error)
{
    cudaDeviceProp gpu;
    if (!lk_cuda_check(cudaGetDeviceProperties(&gpu, 0), "find a GPU", error))
        return false;
    snprintf(base->device, sizeof base->device, "%s, compute capability %d.%d", gpu.name, gpu.major,
             gpu.minor);
    return gpu.major * 10 + gpu.minor >= OLDEST_CAPABILITY ||
           lk_fail(error, "the GPU (%s) is older than Turing", base->device);
}

bool make_stream(cudaStream_t *stream, lk_error *error)
{
    return lk_cuda_check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "make a stream",
                         error);
}

bool make_event(cudaEvent_t *event, lk_error *error)
{
    return lk_cuda_check(cudaEventCreateWithFlags(event, cudaEventDisableTiming), "make an event",
                         error);
}

bool start(cuda *self, lk_error *error)
{
    lk_cuda_queue &queue = self->queue;
    bool ok = make_stream(&self->upload_stream, error) && make_stream(&queue.stream, error) &&
              lk_cuda_check(cublasCreate(&queue.blas), "start", error) &&
              lk_cuda_check(cublasSetStream(queue.blas, queue.stream), "take a stream", error) &&
              lk_cuda_alloc(&self->use, LK_MAX_FRAMES, error) &&
              lk_cuda_alloc(&self->scores, LK_MAX_FRAMES, error);
    for (stage &each : self->stages)
        ok = ok && make_event(&each.uploaded, error) && make_event(&each.measured, error);
    return ok;
}

lk_backend *cuda_open(const lk_backend_options *, lk_error *error)
{
    lk_backend base = {&lk_module_ops_1, ""};
    if (!describe_device(&base, error))
        return nullptr;
    cuda *self = static_cast<cuda *>(calloc(1, sizeof *self));
    if (!self) {
        lk_error_set(error, "out of memory");
        return nullptr;
    }
    self->base = base;
    if (!start(self, error)) {
        cuda_close(&self->base);
        return nullptr;
    }
    return &self->base;
}

bool cuda_pin(lk_backend *, void *memory, size_t bytes, lk_error *error)
{
    return lk_cuda_check(cudaHostRegister(memory, bytes, cudaHostRegisterDefault), "pin memory",
                         error);
}

void cuda_unpin(lk_backend *, void *memory)
{
    cudaHostUnregister(memory);
}

void *cuda_alloc(lk_backend *, size_t bytes, lk_error *error)
{
    char *memory;
    return lk_cuda_alloc(&memory, bytes, error) ? memory : nullptr;
}

void cuda_free(lk_backend *, void *memory)
{
    if (memory)
        cudaFree(memory);
}

bool cuda_clear(lk_backend *backend, void *memory, size_t bytes, lk_error *error)
{
    return lk_cuda_check(cudaMemsetAsync(memory, 0, bytes, cuda_of(backend)->queue.stream),
                         "clear GPU memory", error);
}

bool queue_copy(cuda *self, void *to, const void *from, size_t bytes, lk_error *error)
{
    return lk_cuda_check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, self->queue.stream),
                         "copy", error);
}

bool cuda_copy(lk_backend *backend, void *to, const void *from, size_t bytes, lk_error *error)
{
    return queue_copy(cuda_of(backend), to, from, bytes, error) && cuda_wait(backend, error);
}

bool cuda_plan(lk_backend *backend, lk_plan *plan, lk_error *error)
{
    return metrics[plan->recipe.metric]->plan(cuda_of(backend)->queue, plan, error);
}

void cuda_unplan(lk_backend *, lk_plan *plan)
{
    if (plan->state)
        metrics[plan->recipe.metric]->unplan(plan->state);
}

/* The staging buffers only ever grow, so this costs nothing after a shape's first frame. */
bool reserve_staging(cuda *self, size_t stage_bytes, lk_error *error)
{
    if (stage_bytes <= self->stage_bytes)
        return true;
    if (!cuda_wait(&self->base, error))
        return false;
    cudaFree(self->staging);
    self->staging = nullptr;
    self->stage_bytes = 0;
    /* Cleared, so that the padding that kernels load and ignore is never undefined. */
    if (!lk_cuda_alloc(&self->staging, STAGES * stage_bytes, error) ||
        !cuda_clear(&self->base, self->staging, STAGES * stage_bytes, error))
        return false;
    self->stage_bytes = stage_bytes;
    return cuda_wait(&self->base, error);
}

/* Makes later work on `waiter` wait for the latest recording of the event. */
bool follow(cudaStream_t waiter, cudaEvent_t event, lk_error *error)
{
    return lk_cuda_check(cudaStreamWaitEvent(waiter, event), "order its streams", error);
}

bool record(cudaEvent_t event, cudaStream_t stream, lk_error *error)
{
    return lk_cuda_check(cudaEventRecord(event, stream), "record an event", error);
}

bool cuda_measure(lk_backend *backend, const lk_plan *plan, lk_view area, void *features,
                  lk_error *error)
{
    cuda *self = cuda_of(backend);
    const size_t row_bytes = area.cols * lk_pixel_bytes(area.type);
    const size_t pitch_bytes = LK_ROUND_UP(row_bytes, LK_CUDA_ROW_ALIGNMENT);
    if (!reserve_staging(self, pitch_bytes * area.rows, error))
        return false;

    const stage &slot = self->stages[self->next_stage];
    char *pixels = self->staging + self->next_stage * self->stage_bytes;
    const lk_view staged = {pixels, pitch_bytes, area.rows, area.cols, area.type};
    self->next_stage = (self->next_stage + 1) % STAGES;

    return follow(self->upload_stream, slot.measured, error) &&
           lk_cuda_check(cudaMemcpy2DAsync(pixels, pitch_bytes, area.pixels, area.pitch_bytes,
                                           row_bytes, area.rows, cudaMemcpyHostToDevice,
                                           self->upload_stream),
                         "upload a frame", error) &&
           record(slot.uploaded, self->upload_stream, error) &&
           follow(self->queue.stream, slot.uploaded, error) &&
           metrics[plan->recipe.metric]->measure(self->queue, plan, staged, features, error) &&
           record(slot.measured, self->queue.stream, error);
}

bool cuda_score(lk_backend *backend, const lk_plan *plan, const void *features, int count,
                const bool *use, double *scores, lk_error *error)
{
    cuda *self = cuda_of(backend);
    return queue_copy(self, self->use, use, count * sizeof *use, error) &&
           metrics[plan->recipe.metric]->score(self->queue, plan, features, count, self->use,
                                               self->scores, error) &&
           cuda_copy(backend, scores, self->scores, count * sizeof *scores, error);
}

} // namespace

const lk_backend_ops lk_module_ops_1 = {
    "cuda",     cuda_open, cuda_close, cuda_pin,    cuda_unpin,   cuda_alloc, cuda_free,
    cuda_clear, cuda_copy, cuda_plan,  cuda_unplan, cuda_measure, cuda_score, cuda_wait,
};
