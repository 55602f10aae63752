/*
 * The CUDA back end. Frames go from pinned memory into a ring of staging buffers on one stream and
 * are measured on another, so that the bus never waits for a kernel. Only the area that the steps
 * read is uploaded. Events order the two streams; the host waits only in `score` and `wait`.
 */
#include "kernels/cuda/backend.cuh"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/correction.cuh"

/* Named as LK_MODULE_SYMBOL says. */
extern "C" __attribute__((visibility("default"))) const lk_backend_ops lk_module_ops_5;

namespace
{

constexpr int STAGES = 3;
constexpr int OLDEST_CAPABILITY = 75;

const lk_cuda_metric *const metrics[LK_KERNELS] = {&lk_cuda_gradient, &lk_cuda_spectral_ratio,
                                                   &lk_cuda_mfgs, &lk_cuda_clarity,
                                                   &lk_cuda_frame_stats};

const lk_post_ops post = {&lk_cuda_whitener,
                          {&lk_cuda_wavelet, &lk_cuda_perona_malik, &lk_cuda_ksvd},
                          &lk_cuda_safeguard,
                          &lk_cuda_stacker};

struct buffer {
    char *memory;
    size_t bytes;
};

struct stage {
    buffer room;
    cudaEvent_t uploaded, measured;
};

struct cuda {
    lk_backend base;
    int gpu;
    lk_cuda_queue queue;
    cudaStream_t upload_stream;
    stage stages[STAGES];
    int next_stage;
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
           lk_cuda_check(cudaStreamSynchronize(self->queue.stream), "finish a kernel", error);
}

void cuda_close(lk_backend *backend)
{
    cuda *self = select_gpu(backend);
    cudaFree(self->copy.memory);
    cudaFree(self->use);
    cudaFree(self->scores);
    for (const stage &each : self->stages) {
        cudaFree(each.room.memory);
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

int cuda_count_devices(lk_error *error)
{
    int count;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (lk_cuda_check(status, "find a GPU", error))
        return count;
    return status == cudaErrorNoDevice || status == cudaErrorStubLibrary ? 0 : -1;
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
              lk_cuda_alloc(&self->scores, 1, error);
    for (stage &each : self->stages)
        ok = ok && make_event(&each.uploaded, error) && make_event(&each.measured, error);
    return ok;
}

lk_backend *cuda_open(const lk_backend_options *options, lk_error *error)
{
    lk_backend base = {&lk_module_ops_5, ""};
    if (!describe_device(&base, options->gpu, error) ||
        !lk_cuda_check(cudaSetDevice(options->gpu), "start on the GPU", error))
        return nullptr;
    cuda *self = static_cast<cuda *>(calloc(1, sizeof *self));
    if (!self) {
        lk_error_set(error, "out of memory");
        return nullptr;
    }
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
    return lk_cuda_check(cudaMemsetAsync(memory, 0, bytes, select_gpu(backend)->queue.stream),
                         "clear GPU memory", error);
}

bool queue_copy(cuda *self, void *to, const void *from, size_t bytes, lk_error *error)
{
    return lk_cuda_check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, self->queue.stream),
                         "copy", error);
}

bool cuda_copy(lk_backend *backend, void *to, const void *from, size_t bytes, lk_error *error)
{
    return queue_copy(select_gpu(backend), to, from, bytes, error) && cuda_wait(backend, error);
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

/* Sizes a view of padded rows in a buffer. That only grows, so only a shape's first frame waits. */
bool lay_out(cuda *self, buffer *room, lk_rect area, lk_pixel_type type, lk_view *view,
             lk_error *error)
{
    const size_t pitch_bytes = LK_ROUND_UP(area.cols * lk_pixel_bytes(type), LK_CUDA_ROW_ALIGNMENT);
    const size_t bytes = pitch_bytes * area.rows;
    if (bytes > room->bytes) {
        if (!cuda_wait(&self->base, error))
            return false;
        cudaFree(room->memory);
        *room = {};
        /* Cleared, so that the padding that kernels load and ignore is never undefined. */
        if (!lk_cuda_alloc(&room->memory, bytes, error) ||
            !cuda_clear(&self->base, room->memory, bytes, error) || !cuda_wait(&self->base, error))
            return false;
        room->bytes = bytes;
    }
    *view = {room->memory, pitch_bytes, area.rows, area.cols, type};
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
bool follow(cudaStream_t waiter, cudaEvent_t event, lk_error *error)
{
    return lk_cuda_check(cudaStreamWaitEvent(waiter, event), "order its streams", error);
}

bool record(cudaEvent_t event, cudaStream_t stream, lk_error *error)
{
    return lk_cuda_check(cudaEventRecord(event, stream), "record an event", error);
}

lk_rect bounds_of(const lk_step *steps, int count)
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

/* `staged` holds the part `bounds` of the frame. */
bool take_step(cuda *self, const lk_step &step, lk_view staged, lk_rect bounds, lk_error *error)
{
    const lk_plan *plan = step.plan;
    const lk_cuda_metric *metric = metrics[plan->params.metric];
    const lk_rect area = {plan->area.row - bounds.row, plan->area.col - bounds.col, plan->area.rows,
                          plan->area.cols};
    const lk_view raw = lk_view_cut(staged, area);
    lk_view view = raw;
    bool ok = true;
    if (lk_correction_is_needed(&plan->correction) && !metric->reads_raw)
        ok = lay_out(self, &self->copy, area, LK_FLOAT32, &view, error) &&
             lk_cuda_correct(self->queue, plan, raw, view, error);
    else if (area.col % LK_PACK_PIXELS != 0)
        ok = lay_out(self, &self->copy, area, raw.type, &view, error) &&
             copy_view(view, raw, self->queue.stream, error);
    return ok &&
           metric->measure(self->queue, plan, {view, 0, 1, step.cutout}, step.features, error);
}

bool cuda_measure(lk_backend *backend, lk_view frame, const lk_step *steps, int count,
                  lk_error *error)
{
    cuda *self = select_gpu(backend);
    const lk_rect bounds = bounds_of(steps, count);
    stage &slot = self->stages[self->next_stage];
    self->next_stage = (self->next_stage + 1) % STAGES;

    lk_view staged;
    bool ok = lay_out(self, &slot.room, bounds, frame.type, &staged, error) &&
              follow(self->upload_stream, slot.measured, error) &&
              copy_view(staged, lk_view_cut(frame, bounds), self->upload_stream, error) &&
              record(slot.uploaded, self->upload_stream, error) &&
              follow(self->queue.stream, slot.uploaded, error);
    for (int i = 0; ok && i < count; i++)
        ok = take_step(self, steps[i], staged, bounds, error);
    return ok && record(slot.measured, self->queue.stream, error);
}

/* Whether a metric can read such frames where they lie. */
bool needs_no_copy(const lk_plan *plan, lk_view frame, size_t stride_bytes)
{
    const size_t pack_bytes = LK_PACK_PIXELS * lk_pixel_bytes(frame.type);
    return (!lk_correction_is_needed(&plan->correction) ||
            metrics[plan->params.metric]->reads_raw) &&
           plan->area.col % LK_PACK_PIXELS == 0 && frame.pitch_bytes % pack_bytes == 0 &&
           stride_bytes % pack_bytes == 0;
}

bool cuda_measure_resident(lk_backend *backend, lk_view frame, size_t stride_bytes, int count,
                           lk_step step, lk_error *error)
{
    const lk_plan *plan = step.plan;
    const lk_cuda_metric *metric = metrics[plan->params.metric];
    const bool in_place = needs_no_copy(plan, frame, stride_bytes);
    const int batch = !in_place ? 1 : metric->batch ? metric->batch : count;
    bool ok = true;
    while (ok && count > 0) {
        const lk_cuda_frames some = {lk_view_cut(frame, plan->area), stride_bytes,
                                     count < batch ? 1 : batch, step.cutout};
        ok = in_place
                 ? metric->measure(select_gpu(backend)->queue, plan, some, step.features, error)
                 : cuda_measure(backend, frame, &step, 1, error);
        frame.pixels = static_cast<const char *>(frame.pixels) + some.count * stride_bytes;
        step.features = static_cast<char *>(step.features) + some.count * plan->feature_bytes;
        count -= some.count;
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
           queue_copy(self, self->use, use, count * sizeof *use, error) &&
           metric->score(self->queue, plan, features, count, self->use, self->scores, error) &&
           cuda_copy(backend, scores, self->scores, lk_scores_bytes(count), error);
}

} // namespace

const lk_cuda_queue &lk_cuda_queue_of(lk_backend *backend)
{
    return select_gpu(backend)->queue;
}

const lk_backend_ops lk_module_ops_5 = {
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
};
