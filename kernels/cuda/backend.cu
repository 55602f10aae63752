/*
 * The CUDA back end. Frames are uploaded from pinned memory on one stream and measured on another,
 * so that the bus never waits for a kernel. They go straight to the caller's memory if that has the
 * same layout, and otherwise into a ring of staging buffers. Events order the two streams, so the
 * host need not wait.
 */
#include "kernels/cuda/kernel_api.cuh"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/correction.cuh"

/* Named as LK_MODULE_SYMBOL says. */
extern "C" __attribute__((visibility("default"))) const lk_backend_ops lk_module_ops_12;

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
    buffer copy;       /* of areas that have to be corrected or aligned */
    buffer scratch;    /* `queue.scratch` */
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
    lk_cuda_free(self->copy.memory, self->scratch.memory, self->use, self->scores);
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
    lk_backend base = {&lk_module_ops_12, ""};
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

/* A buffer only grows, and starts large enough for any run, so only a new shape waits. */
bool reserve(cuda *self, buffer *storage, size_t bytes, lk_error *error)
{
    if (bytes <= storage->bytes)
        return true;
    bytes = LK_MAX(bytes, size_t{LK_RUN_BYTES});
    if (!cuda_wait(&self->base, error))
        return false;
    cudaFree(storage->memory);
    *storage = {};
    /* Cleared, so that the padding that kernels load and ignore is never undefined. */
    if (!lk_cuda_alloc(&storage->memory, bytes, error) ||
        !cuda_clear(&self->base, storage->memory, bytes, error) || !cuda_wait(&self->base, error))
        return false;
    storage->bytes = bytes;
    return true;
}

bool cuda_plan(lk_backend *backend, lk_plan *plan, lk_error *error)
{
    cuda *self = select_gpu(backend);
    return lk_cuda_correction_upload(self->queue, plan, error) &&
           metrics[plan->params.metric]->plan(self->queue, plan, error);
}

/* Call it before each use of a plan, since a failure to allocate leaves no scratch memory. */
bool reserve_scratch(cuda *self, const lk_plan *plan, lk_error *error)
{
    const bool ok = reserve(self, &self->scratch, plan->scratch_bytes, error);
    self->queue.scratch = self->scratch.memory;
    return ok;
}

void cuda_unplan(lk_backend *backend, lk_plan *plan)
{
    select_gpu(backend);
    if (plan->state)
        metrics[plan->params.metric]->unplan(plan->state);
    lk_cuda_correction_free(plan);
}

size_t row_bytes(lk_view frame)
{
    return frame.cols * lk_pixel_bytes(frame.type);
}

/* Returns the layout of `frames` with padded rows of `type`, and without memory. */
lk_frame_run padded(lk_frame_run frames, lk_pixel_type type)
{
    lk_view &first = frames.first;
    first.type = type;
    first.pitch_bytes = LK_ROUND_UP(row_bytes(first), LK_DEVICE_ROW_ALIGNMENT);
    frames.stride_bytes = first.pitch_bytes * first.rows;
    return frames;
}

/* Puts `frames`, as they are laid out, in `storage`. */
bool place(cuda *self, buffer *storage, lk_frame_run *frames, lk_error *error)
{
    const size_t last_bytes = frames->first.pitch_bytes * frames->first.rows;
    if (!reserve(self, storage, (frames->count - 1) * frames->stride_bytes + last_bytes, error))
        return false;
    frames->first.pixels = storage->memory;
    return true;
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

/*
 * Queues one copy, which all later kernels wait for. Either the runs have the same pitch, and what
 * lies between their rows is copied too, or they are of one frame.
 */
bool send(const cuda *self, lk_frame_run to, lk_frame_run from, lk_error *error)
{
    void *target = const_cast<void *>(to.first.pixels);
    const lk_view first = from.first;
    const size_t frame_bytes = (first.rows - 1) * first.pitch_bytes + row_bytes(first);
    const auto send_pieces = [&](size_t to_pitch, size_t from_pitch, size_t bytes, int count) {
        return cudaMemcpy2DAsync(target, to_pitch, first.pixels, from_pitch, bytes, count,
                                 cudaMemcpyDefault, self->upload_stream);
    };
    const cudaError_t status =
        to.first.pitch_bytes != first.pitch_bytes
            ? send_pieces(to.first.pitch_bytes, first.pitch_bytes, row_bytes(first), first.rows)
        : to.stride_bytes != from.stride_bytes && from.count > 1
            ? send_pieces(to.stride_bytes, from.stride_bytes, frame_bytes, from.count)
            : cudaMemcpyAsync(target, first.pixels,
                              (from.count - 1) * from.stride_bytes + frame_bytes, cudaMemcpyDefault,
                              self->upload_stream);
    return lk_cuda_check(status, "move a frame", error) &&
           record(self->uploaded, self->upload_stream, error) &&
           wait_for(self->queue.stream, self->uploaded, error);
}

/*
 * The bus is fastest with long pieces, so frames keep the host's pitch, unless they are a part of
 * one frame. If they use under half of their stride, the rest stays behind.
 */
lk_frame_run staging_layout(lk_frame_run frames)
{
    const lk_view first = frames.first;
    const size_t used_bytes = LK_ROUND_UP(first.pitch_bytes * first.rows, LK_DEVICE_ROW_ALIGNMENT);
    if (frames.count == 1 && row_bytes(first) < first.pitch_bytes)
        return padded(frames, first.type);
    if (2 * used_bytes <= frames.stride_bytes)
        frames.stride_bytes = used_bytes;
    return frames;
}

/* Uploads `frames` to the next staging buffer, and calls `use` to queue what reads it. */
template <typename F> bool stage(cuda *self, lk_frame_run frames, lk_error *error, F use)
{
    staging_buffer &slot = self->staging[self->next_staging];
    self->next_staging = (self->next_staging + 1) % STAGING_BUFFERS;
    lk_frame_run staged = staging_layout(frames);
    return place(self, &slot.storage, &staged, error) &&
           wait_for(self->upload_stream, slot.measured, error) &&
           send(self, staged, frames, error) && use(staged) &&
           record(slot.measured, self->queue.stream, error);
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

/* Whether kernels can load whole packs from these areas. */
bool is_aligned(lk_frame_run areas)
{
    const size_t pack_bytes = LK_PACK_PIXELS * lk_pixel_bytes(areas.first.type);
    return reinterpret_cast<uintptr_t>(areas.first.pixels) % pack_bytes == 0 &&
           areas.first.pitch_bytes % pack_bytes == 0 &&
           (areas.count == 1 || areas.stride_bytes % pack_bytes == 0);
}

/* Measures the plan's `areas` on the device, a batch at a time, and by way of a copy if need be. */
bool measure_areas(cuda *self, lk_measure_step step, lk_frame_run areas, lk_error *error)
{
    const lk_plan *plan = step.plan;
    const lk_cuda_metric *metric = metrics[plan->params.metric];
    const bool corrects = lk_correction_is_needed(&plan->correction) && !metric->reads_raw;
    const bool copies = corrects || (metric->loads_packs && !is_aligned(areas));
    const lk_frame_run copies_layout = padded(areas, corrects ? LK_FLOAT32 : areas.first.type);
    int batch = plan->batch_frames ? plan->batch_frames : areas.count;
    if (copies)
        batch = LK_MIN(batch, lk_run_length(copies_layout.stride_bytes));

    bool ok = reserve_scratch(self, plan, error);
    for (int first = 0; ok && first < areas.count; first += batch) {
        const lk_frame_run part = lk_frame_run_part(areas, first, batch);
        lk_frame_run copy = lk_frame_run_part(copies_layout, first, batch);
        if (copies)
            ok = place(self, &self->copy, &copy, error) &&
                 (corrects ? lk_cuda_correct(self->queue, plan, copy, part, error)
                           : lk_cuda_copy_frames(self->queue, copy, part, error));
        ok = ok && metric->measure(self->queue, lk_measure_step_from(step, first),
                                   copies ? copy : part, error);
    }
    return ok;
}

bool cuda_upload(lk_backend *backend, lk_frame_run to, lk_frame_run from, lk_error *error)
{
    cuda *self = select_gpu(backend);
    if (to.first.pitch_bytes == from.first.pitch_bytes)
        return send(self, to, from, error);
    return stage(self, from, error, [&](lk_frame_run staged) {
        return lk_cuda_copy_frames(self->queue, to, staged, error);
    });
}

bool cuda_measure(lk_backend *backend, lk_frame_run frames, const lk_measure_step *steps,
                  int step_count, lk_error *error)
{
    cuda *self = select_gpu(backend);
    const lk_rect bounds = bounds_of(steps, step_count);
    return stage(self, lk_frame_run_cut(frames, bounds), error, [&](lk_frame_run staged) {
        bool ok = true;
        for (int i = 0; ok && i < step_count; i++) {
            lk_rect area = steps[i].plan->area;
            area.row -= bounds.row;
            area.col -= bounds.col;
            ok = measure_areas(self, steps[i], lk_frame_run_cut(staged, area), error);
        }
        return ok;
    });
}

bool cuda_measure_resident(lk_backend *backend, lk_frame_run frames, lk_measure_step step,
                           lk_error *error)
{
    return measure_areas(select_gpu(backend), step, lk_frame_run_cut(frames, step.plan->area),
                         error);
}

bool cuda_score(lk_backend *backend, const lk_plan *plan, void *features, int count,
                const bool *use, lk_scores *scores, lk_error *error)
{
    constexpr int NAN_BYTE = 0xff;
    cuda *self = select_gpu(backend);
    const lk_cuda_metric *metric = metrics[plan->params.metric];
    if (!reserve_scratch(self, plan, error))
        return false;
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

const lk_backend_ops lk_module_ops_12 = {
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
