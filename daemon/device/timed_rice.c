#include "daemon/device/timed_rice.h"

#include <stdlib.h>
#include <unistd.h>

#include "daemon/util/cleanup.h"

/* A task may outlast its call, so the caller touches the members only while the worker is free. */
struct lk_timed_rice {
    lk_worker *worker;
    lk_deadline deadline;
    int gpu;

    lk_backend *backend;
    char *device_slots, *host_slots; /* LK_TILE_BATCH_BYTES each */
    bool is_pinned;

    lk_rice_batch batch;
    lk_device_frames *block; /* a reference, which encode_task drops */
};

/* Takes each step that has not succeeded yet. */
static bool set_up(lk_timed_rice *self, lk_error *error)
{
    const lk_backend_options options = {LK_CUDA, .threads = 1, .background = true,
                                        .gpu = self->gpu};
    if (!self->backend && !(self->backend = lk_backend_open(&options, error)))
        return false;
    lk_backend *backend = self->backend;
    if (!self->device_slots &&
        !(self->device_slots = backend->ops->alloc(backend, LK_TILE_BATCH_BYTES, error)))
        return false;
    return self->is_pinned || (self->is_pinned = backend->ops->pin(backend, self->host_slots,
                                                                   LK_TILE_BATCH_BYTES, error));
}

static bool encode(lk_timed_rice *self, lk_error *error)
{
    lk_backend *backend = self->backend;
    lk_rice_batch *batch = &self->batch;
    batch->slots = self->device_slots;
    return backend->ops->rice_encode(backend, batch, error) &&
           backend->ops->copy(backend, self->host_slots, batch->slots,
                              batch->count * batch->slot_bytes, error);
}

static bool encode_task(void *context, lk_error *error)
{
    lk_timed_rice *self = context;
    const bool ok = set_up(self, error) && encode(self, error);
    lk_device_frames_release(self->block);
    return ok;
}

/* CUDA loads a kernel when it first runs, so this codes one pixel of each width. */
static bool warm_up_task(void *context, lk_error *error)
{
    static const lk_pixel_type types[] = {LK_UINT8, LK_UINT16, LK_UINT32};
    lk_timed_rice *self = context;
    const size_t slot_bytes = lk_rice_slot_bytes(1, sizeof(uint32_t));
    bool ok = set_up(self, error) &&
              self->backend->ops->clear(self->backend, self->device_slots, 2 * slot_bytes, error);
    for (int i = 0; ok && i < LK_LENGTH(types); i++) {
        self->batch = (lk_rice_batch){types[i],
                                      .cols = 1,
                                      .slot_bytes = slot_bytes,
                                      .count = 1,
                                      .pixels = {self->device_slots + slot_bytes},
                                      .rows = {1}};
        ok = encode(self, error);
    }
    return ok;
}

lk_timed_rice *lk_timed_rice_new(int gpu, int timeout_ms, lk_error *error)
{
    lk_timed_rice *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->gpu = gpu;
    self->deadline.ms = timeout_ms;
    self->host_slots = aligned_alloc(sysconf(_SC_PAGESIZE), LK_TILE_BATCH_BYTES);
    /* The thread has normal priority, since it holds the driver's locks, which ranking needs. */
    if ((self->host_slots || lk_fail_memory(error)) &&
        (self->worker = lk_worker_start("compress-device", LK_WORKER_NORMAL, error))) {
        lk_worker_run(self->worker, warm_up_task, self, self->deadline, &(lk_error){""});
        return self;
    }
    free(self->host_slots);
    free(self);
    return NULL;
}

static void free_coder(void *object)
{
    lk_timed_rice *self = object;
    lk_worker_stop(self->worker);
    if (self->is_pinned)
        self->backend->ops->unpin(self->backend, self->host_slots);
    if (self->device_slots)
        self->backend->ops->free(self->backend, self->device_slots);
    lk_backend_close(self->backend);
    free(self->host_slots);
    free(self);
}

void lk_timed_rice_free(lk_timed_rice *self)
{
    lk_cleanup(free_coder, self);
}

const char *lk_timed_rice_encode(lk_timed_rice *self, const lk_rice_batch *batch,
                                 lk_device_frames *block, lk_error *error)
{
    if (!lk_worker_is_free(self->worker, error))
        return NULL;
    self->batch = *batch;
    self->block = lk_device_frames_ref(block);
    return lk_worker_run(self->worker, encode_task, self, self->deadline, error) ? self->host_slots
                                                                                 : NULL;
}
