/*
 * The CUDA back end. Frames are uploaded from pinned memory on one stream and measured on another,
 * so that the bus never waits for a kernel. They go to the caller's memory (`upload`) or into a
 * ring of staging buffers (`measure`). Events order the two streams, so the host need not wait.
 */
#include "kernels/cuda/kernel_api.cuh"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/correction.cuh"

/* Named as LK_MODULE_SYMBOL says. */
extern "C" __attribute__((visibility("default"))) const lk_backend_ops lk_module_ops_10;

namespace
{

constexpr int STAGING_BUFFERS = 3;    /* one is uploaded, one measured, and one absorbs jitter */
constexpr int OLDEST_CAPABILITY = 75; /* Turing, the oldest that CUDA 13 compiles for */

const lk_cuda_metric *const metrics[LK_KERNELS] = {&lk_cuda_gradient, &lk_cuda_spectral_ratio,
                                                   &lk_cuda_mfgs, &lk_cuda_clarity,
                                                   &lk_cuda_frame_stats};

const lk_post_ops post = {&lk_cuda_whitener,
                          {&lk_cuda_wavelet, &lk_cuda_perona_malik, &lk_cuda_ksvd},
                          &lk_cuda_detail_restorer,
                          &lk_cuda_stacker,
                          &lk_cuda_fft,
                          lk_cuda_run_row_kernel};

struct buffer {
    char *memory;
    size_t bytes;
};

struct staging_buffer {
    buffer storage;
    cudaEvent_t measured; /* recorded after the last kernel that reads `storage` */
};

struct cuda {
    lk_backend base;
    int gpu;
    lk_cuda_queue queue;
    cudaStream_t upload_stream;
    cudaEvent_t uploaded; /* recorded after each upload */
    staging_buffer staging[STAGING_BUFFERS];
    int next_staging;
    buffer copy;       /* of an area that has to be corrected or aligned */
    bool *use;         /* LK_MAX_FRAMES, on the device */
    lk_scores *scores; /* on the device */
};

/*
 * CUDA's current device is per thread, and several threads take turns with one back end. So every
 * operation starts here. If the device cannot be set, the call that follows fails and says why.
 */
cuda *select_gpu(lk_backend *backend)
{
    cuda *self = reinterpret_cast<cuda *>(backend);
    cudaSetDevice(self->gpu);
    return self;
}

bool cuda_wait(lk_backend *backend, lk_error *error)
{
    const cuda *self = select_gpu(backend);
    return lk_cuda_check(cudaStreamSynchronize(self->upload_stream), "finish an upload", error) &&
           lk_cuda_wait(self->queue.stream, error);
}

void cuda_close(lk_backend *backend)
{
    cuda *self = select_gpu(backend);
    lk_cuda_free(self->copy.memory, self->use, self->scores);
    for (const staging_buffer &each : self->staging) {
        cudaFree(each.storage.memory);
        if (each.measured)
            cudaEventDestroy(each.measured);
    }
    if (self->uploaded)
        cudaEventDestroy(self->uploaded);
    if (self->queue.blas)
        cublasDestroy(self->queue.blas);
    if (self->queue.stream)
        cudaStreamDestroy(self->queue.stream);
    if (self->upload_stream)
        cudaStreamDestroy(self->upload_stream);
    free(self);
}

int cuda_count_devices(lk_error *error)
{
    int count;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (lk_cuda_check(status, "find a GPU", error))
        return count;
    return status == cudaErrorNoDevice || status == cudaErrorStubLibrary ? 0 : -1;
}

bool cuda_memory_info(lk_backend *backend, size_t *free_bytes, size_t *total_bytes, lk_error *error)
{
    select_gpu(backend);
    return lk_cuda_check(cudaMemGetInfo(free_bytes, total_bytes), "count GPU memory", error);
}

bool describe_device(lk_backend *base, int number, lk_error *error)
{
    cudaDeviceProp gpu;
    if (!lk_cuda_check(cudaGetDeviceProperties(&gpu, number), "find a GPU", error))
        return false;
    snprintf(base->device, sizeof base->device, "GPU %d, %s, compute capability %d.%d", number,
             gpu.name, gpu.major, gpu.minor);
    return gpu.major * 10 + gpu.minor >= OLDEST_CAPABILITY ||
           lk_fail(error, "%s, is older than Turing", base->device);
}

/* The GPU starts an urgent stream's blocks first, but lets those that are running finish. */
bool make_stream(cudaStream_t *stream, bool background, lk_error *error)
{
    int idle, urgent;
    return lk_cuda_check(cudaDeviceGetStreamPriorityRange(&idle, &urgent), "make a stream",
                         error) &&
           lk_cuda_check(cudaStreamCreateWithPriority(stream, cudaStreamNonBlocking,
                                                      background ? idle : urgent),
                         "make a stream", error);
}

bool make_event(cudaEvent_t *event, lk_error *error)
{
    return lk_cuda_check(cudaEventCreateWithFlags(event, cudaEventDisableTiming), "make an event",
                         error);
}

bool start(cuda *self, bool background, lk_error *error)
{
    lk_cuda_queue &queue = self->queue;
    bool ok = make_stream(&self->upload_stream, background, error) &&
              make_stream(&queue.stream, background, error) &&
              lk_cuda_check(cublasCreate(&queue.blas), "start", error) &&
              lk_cuda_check(cublasSetStream(queue.blas, queue.stream), "take a stream", error) &&
              lk_cuda_alloc(&self->use, LK_MAX_FRAMES, error) &&
              lk_cuda_alloc(&self->scores, 1, error) && make_event(&self->uploaded, error);
    for (staging_buffer &each : self->staging)
        ok = ok && make_event(&each.measured, error);
    return ok;
}

lk_backend *cuda_open(const lk_backend_options *options, lk_error *error)
{
    lk_backend base = {&lk_module_ops_10, ""};
    if (!describe_device(&base, options->gpu, error) ||
        !lk_cuda_check(cudaSetDevice(options->gpu), "start on the GPU", error))
        return nullptr;
    cuda *self = lk_cuda_new_state<cuda>(error);
    if (!self)
        return nullptr;
    self->base = base;
    self->gpu = options->gpu;
    if (!start(self, options->background, error)) {
        cuda_close(&self->base);
        return nullptr;
    }
    return &self->base;
}

bool cuda_pin(lk_backend *backend, void *memory, size_t bytes, lk_error *error)
{
    select_gpu(backend);
    return lk_cuda_check(cudaHostRegister(memory, bytes, cudaHostRegisterDefault), "pin memory",
                         error);
}

void cuda_unpin(lk_backend *backend, void *memory)
{
    select_gpu(backend);
    cudaHostUnregister(memory);
}

void *cuda_alloc(lk_backend *backend, size_t bytes, lk_error *error)
{
    select_gpu(backend);
    char *memory;
    return lk_cuda_alloc(&memory, bytes, error) ? memory : nullptr;
}

void cuda_free(lk_backend *backend, void *memory)
{
    select_gpu(backend);
    if (memory)
        cudaFree(memory);
}

bool cuda_clear(lk_backend *backend, void *memory, size_t bytes, lk_error *error)
{
    return lk_cuda_clear(select_gpu(backend)->queue.stream, memory, bytes, error);
}

bool cuda_copy(lk_backend *backend, void *to, const void *from, size_t bytes, lk_error *error)
{
    return lk_cuda_copy(select_gpu(backend)->queue.stream, to, from, bytes, error) &&
           cuda_wait(backend, error);
}

bool cuda_plan(lk_backend *backend, lk_plan *plan, lk_error *error)
{
    const lk_cuda_queue &queue = select_gpu(backend)->queue;
    return lk_cuda_correction_upload(queue, plan, error) &&
           metrics[plan->params.metric]->plan(queue, plan, error);
}

void cuda_unplan(lk_backend *backend, lk_plan *plan)
{
    select_gpu(backend);
    if (plan->state)
        metrics[plan->params.metric]->unplan(plan->state);
    lk_cuda_correction_free(plan);
}

/* Gives a view of padded rows in `storage`, which only grows, so only a new shape waits. */
bool reserve_view(cuda *self, buffer *storage, lk_rect area, lk_pixel_type type, lk_view *view,
                  lk_error *error)
{
    const size_t pitch_bytes =
        LK_ROUND_UP(area.cols * lk_pixel_bytes(type), LK_DEVICE_ROW_ALIGNMENT);
    const size_t bytes = pitch_bytes * area.rows;
    if (bytes > storage->bytes) {
        if (!cuda_wait(&self->base, error))
            return false;
        cudaFree(storage->memory);
        *storage = {};
        /* Cleared, so that the padding that kernels load and ignore is never undefined. */
        if (!lk_cuda_alloc(&storage->memory, bytes, error) ||
            !cuda_clear(&self->base, storage->memory, bytes, error) ||
            !cuda_wait(&self->base, error))
            return false;
        storage->bytes = bytes;
    }
    *view = {storage->memory, pitch_bytes, area.rows, area.cols, type};
    return true;
}

bool copy_view(lk_view to, lk_view from, cudaStream_t stream, lk_error *error)
{
    return lk_cuda_check(cudaMemcpy2DAsync(const_cast<void *>(to.pixels), to.pitch_bytes,
                                           from.pixels, from.pitch_bytes,
                                           from.cols * lk_pixel_bytes(from.type), from.rows,
                                           cudaMemcpyDefault, stream),
                         "move a frame", error);
}

/* Makes later work on `waiter` wait for the latest recording of the event. */
bool wait_for(cudaStream_t waiter, cudaEvent_t event, lk_error *error)
{
    return lk_cuda_check(cudaStreamWaitEvent(waiter, event), "order its streams", error);
}

bool record(cudaEvent_t event, cudaStream_t stream, lk_error *error)
{
    return lk_cuda_check(cudaEventRecord(event, stream), "record an event", error);
}

lk_rect bounds_of(const lk_measure_step *steps, int count)
{
    int top = LK_MAX_SIDE, left = LK_MAX_SIDE, bottom = 0, right = 0;
    for (int i = 0; i < count; i++) {
        const lk_rect area = steps[i].plan->area;
        top = LK_MIN(top, area.row);
        left = LK_MIN(left, area.col);
        bottom = LK_MAX(bottom, area.row + area.rows);
        right = LK_MAX(right, area.col + area.cols);
    }
    return {top, left, bottom - top, right - left};
}

/* Whether kernels can load whole packs from the plan's area of this frame. */
bool is_aligned(lk_view area)
{
    const size_t pack_bytes = LK_PACK_PIXELS * lk_pixel_bytes(area.type);
    return reinterpret_cast<uintptr_t>(area.pixels) % pack_bytes == 0 &&
           area.pitch_bytes % pack_bytes == 0;
}

bool needs_correction(const lk_plan *plan)
{
    return lk_correction_is_needed(&plan->correction) && !metrics[plan->params.metric]->reads_raw;
}

/* Measures `area`, the plan's area of one frame on the device, by way of a copy if need be. */
bool measure_area(cuda *self, const lk_measure_step &step, lk_view area, lk_error *error)
{
    const lk_plan *plan = step.plan;
    lk_view view = area;
    bool ok = true;
    if (needs_correction(plan))
        ok = reserve_view(self, &self->copy, plan->area, LK_FLOAT32, &view, error) &&
             lk_cuda_correct(self->queue, plan, area, view, error);
    else if (!is_aligned(area))
        ok = reserve_view(self, &self->copy, plan->area, area.type, &view, error) &&
             copy_view(view, area, self->queue.stream, error);
    return ok && metrics[plan->params.metric]->measure(self->queue, plan, {view, 0, 1, step.cutout},
                                                       step.features, error);
}

bool cuda_upload(lk_backend *backend, lk_view to, lk_view from, lk_error *error)
{
    const cuda *self = select_gpu(backend);
    return copy_view(to, from, self->upload_stream, error) &&
           record(self->uploaded, self->upload_stream, error) &&
           wait_for(self->queue.stream, self->uploaded, error);
}

bool cuda_measure(lk_backend *backend, lk_view frame, const lk_measure_step *steps, int count,
                  lk_error *error)
{
    cuda *self = select_gpu(backend);
    const lk_rect bounds = bounds_of(steps, count);
    staging_buffer &slot = self->staging[self->next_staging];
    self->next_staging = (self->next_staging + 1) % STAGING_BUFFERS;

    lk_view staged;
    bool ok = reserve_view(self, &slot.storage, bounds, frame.type, &staged, error) &&
              wait_for(self->upload_stream, slot.measured, error) &&
              cuda_upload(backend, staged, lk_view_cut(frame, bounds), error);
    for (int i = 0; ok && i < count; i++) {
        lk_rect area = steps[i].plan->area;
        area.row -= bounds.row;
        area.col -= bounds.col;
        ok = measure_area(self, steps[i], lk_view_cut(staged, area), error);
    }
    return ok && record(slot.measured, self->queue.stream, error);
}

bool cuda_measure_resident(lk_backend *backend, lk_view frame, size_t stride_bytes, int count,
                           lk_measure_step step, lk_error *error)
{
    const lk_plan *plan = step.plan;
    const lk_cuda_metric *metric = metrics[plan->params.metric];
    cuda *self = select_gpu(backend);
    const bool in_place = !needs_correction(plan) && is_aligned(lk_view_cut(frame, plan->area)) &&
                          stride_bytes % (LK_PACK_PIXELS * lk_pixel_bytes(frame.type)) == 0;
    const int batch = !in_place ? 1 : metric->batch ? metric->batch : count;
    bool ok = true;
    while (ok && count > 0) {
        const lk_cuda_frames run = {lk_view_cut(frame, plan->area), stride_bytes,
                                    count < batch ? 1 : batch, step.cutout};
        ok = run.count > 1 ? metric->measure(self->queue, plan, run, step.features, error)
                           : measure_area(self, step, run.first, error);
        frame.pixels = static_cast<const char *>(frame.pixels) + run.count * stride_bytes;
        step.features = static_cast<char *>(step.features) + run.count * plan->feature_bytes;
        count -= run.count;
    }
    return ok;
}

bool cuda_score(lk_backend *backend, const lk_plan *plan, void *features, int count,
                const bool *use, lk_scores *scores, lk_error *error)
{
    constexpr int NAN_BYTE = 0xff;
    cuda *self = select_gpu(backend);
    const lk_cuda_metric *metric = metrics[plan->params.metric];
    if (metric->scores_on_host)
        return metric->score(self->queue, plan, features, count, use, scores, error);
    return lk_cuda_check(
               cudaMemsetAsync(self->scores, NAN_BYTE, lk_scores_bytes(0), self->queue.stream),
               "clear GPU memory", error) &&
           lk_cuda_copy(self->queue.stream, self->use, use, count * sizeof *use, error) &&
           metric->score(self->queue, plan, features, count, self->use, self->scores, error) &&
           cuda_copy(backend, scores, self->scores, lk_scores_bytes(count), error);
}

} // namespace

const lk_cuda_queue &lk_cuda_queue_of(lk_backend *backend)
{
    return select_gpu(backend)->queue;
}

const lk_backend_ops lk_module_ops_10 = {
    "cuda",
    cuda_open,
    cuda_close,
    cuda_pin,
    cuda_unpin,
    cuda_alloc,
    cuda_free,
    cuda_clear,
    cuda_copy,
    cuda_plan,
    cuda_unplan,
    cuda_measure,
    cuda_measure_resident,
    cuda_score,
    cuda_wait,
    &post,
    cuda_count_devices,
    cuda_memory_info,
    cuda_upload,
    lk_cuda_rice_encode,
};
