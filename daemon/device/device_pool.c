#include "daemon/device/device_pool.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/util/cleanup.h"

/* One burst is being received, one stored and one reconstructed. The last allows interleaving. */
enum { MAX_BLOCKS = 4 };

/* Shares of the GPU's total memory. An 8 GB card then holds one burst of 100 x 2560 x 2160. */
static const struct {
    double max_pool_share, min_free_share;
} limits = {.max_pool_share = 0.25, .min_free_share = 0.5};

/* The caller may touch the members only while the worker is free, apart from `is_valid` flags. */
struct lk_device_pool {
    lk_backend *backend;
    lk_worker *worker;
    lk_deadline deadline;
    size_t max_bytes;
    int64_t latest_serial;
    size_t wanted_bytes;                  /* the argument of resize_task */
    lk_device_frames *blocks[MAX_BLOCKS]; /* one without `memory` is an empty place */
};

static size_t pitch_bytes(lk_format format)
{
    return LK_ROUND_UP(format.shape.cols * lk_pixel_bytes(format.type), LK_DEVICE_ROW_ALIGNMENT);
}

static bool is_idle(const lk_device_frames *block)
{
    return block->references == 1;
}

/*
 * Makes sure that nobody has or can get a reference to `block`. This clears the serial and then
 * counts the references, and a borrower does the opposite, so at least one notices the other.
 */
static bool claim(lk_device_frames *block)
{
    if (!is_idle(block))
        return false;
    block->serial = 0;
    return is_idle(block);
}

static void free_memory(lk_device_pool *self, lk_device_frames *block)
{
    self->backend->ops->free(self->backend, block->memory);
    block->memory = NULL;
    block->capacity_bytes = 0;
}

static bool gpu_has_room(lk_device_pool *self, size_t pool_bytes, lk_error *error)
{
    size_t free_bytes, total_bytes;
    return self->backend->ops->memory_info(self->backend, &free_bytes, &total_bytes, error) &&
           (double)pool_bytes <= limits.max_pool_share * (double)total_bytes &&
           (double)free_bytes - (double)self->wanted_bytes >=
               limits.min_free_share * (double)total_bytes;
}

/* Frees the idle blocks, and gives one of them `wanted_bytes` if that is within the limits. */
static bool resize_task(void *context, lk_error *error)
{
    lk_device_pool *self = context;
    lk_backend *backend = self->backend;
    const size_t wanted = self->wanted_bytes;
    lk_device_frames *idle = NULL;
    size_t pool_bytes = wanted;
    for (int i = 0; i < MAX_BLOCKS; i++) {
        if (claim(self->blocks[i]))
            free_memory(self, idle = self->blocks[i]);
        pool_bytes += self->blocks[i]->capacity_bytes;
    }
    if (!idle || wanted == 0 || pool_bytes > self->max_bytes ||
        !gpu_has_room(self, pool_bytes, error))
        return true;

    /* Cleared, so that the padding that kernels load and ignore is never undefined. */
    if ((idle->memory = backend->ops->alloc(backend, wanted, error)) &&
        backend->ops->clear(backend, idle->memory, wanted, error) &&
        backend->ops->wait(backend, error))
        idle->capacity_bytes = wanted;
    else
        free_memory(self, idle);
    return true;
}

/* Returns false if the worker is stuck. */
static bool resize(lk_device_pool *self, size_t wanted_bytes)
{
    lk_error ignored;
    if (!lk_worker_is_free(self->worker, &ignored))
        return false;
    self->wanted_bytes = wanted_bytes;
    return lk_worker_run(self->worker, resize_task, self, self->deadline, &ignored);
}

/* Returns the one that was taken longest ago, since a post-stage may yet want the latest. */
static lk_device_frames *find_idle(const lk_device_pool *self, size_t bytes)
{
    lk_device_frames *oldest = NULL;
    for (int i = 0; i < MAX_BLOCKS; i++) {
        lk_device_frames *block = self->blocks[i];
        if (is_idle(block) && block->capacity_bytes >= bytes &&
            (!oldest || block->serial < oldest->serial))
            oldest = block;
    }
    return oldest;
}

lk_device_frames *lk_device_pool_take(lk_device_pool *self, lk_format format, int count)
{
    if (!self || !lk_worker_is_free(self->worker, &(lk_error){""}))
        return NULL;
    const size_t bytes = pitch_bytes(format) * format.shape.rows * count;
    lk_device_frames *block = find_idle(self, bytes);
    if (!block && find_idle(self, 0) && resize(self, bytes))
        block = find_idle(self, bytes);
    if (!block || !claim(block))
        return NULL;
    block->is_valid = true;
    block->format = format;
    memset(block->is_uploaded, 0, count * sizeof *block->is_uploaded);
    block->serial = ++self->latest_serial;
    return lk_device_frames_ref(block);
}

lk_device_frames *lk_device_frames_borrow(lk_device_frames_weak_ref burst)
{
    lk_device_frames *block = lk_device_frames_ref(burst.block);
    if (block && block->serial == burst.serial && block->is_valid)
        return block;
    lk_device_frames_release(block);
    return NULL;
}

lk_device_frames *lk_device_frames_ref(lk_device_frames *self)
{
    if (self)
        self->references++;
    return self;
}

void lk_device_frames_release(lk_device_frames *self)
{
    if (self && --self->references == 0)
        free(self);
}

lk_view lk_device_frames_view(const lk_device_frames *self, int index)
{
    const lk_shape shape = self->format.shape;
    const size_t pitch = pitch_bytes(self->format);
    return (lk_view){self->memory + pitch * shape.rows * index, pitch, shape.rows, shape.cols,
                     self->format.type};
}

void lk_device_pool_invalidate(lk_device_pool *self)
{
    if (!self)
        return;
    for (int i = 0; i < MAX_BLOCKS; i++)
        self->blocks[i]->is_valid = false;
    resize(self, 0);
}

lk_device_pool *lk_device_pool_new(lk_backend *backend, lk_worker *worker, int timeout_ms,
                                   size_t max_bytes)
{
    lk_device_pool *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (lk_device_pool){backend, worker, {.ms = timeout_ms}, .max_bytes = max_bytes};
    for (int i = 0; i < MAX_BLOCKS; i++) {
        if (!(self->blocks[i] = calloc(1, sizeof(lk_device_frames)))) {
            while (i-- > 0)
                free(self->blocks[i]);
            free(self);
            return NULL;
        }
        self->blocks[i]->references = 1;
    }
    return self;
}

static void free_pool(void *object)
{
    lk_device_pool *self = object;
    for (int i = 0; i < MAX_BLOCKS; i++) {
        self->blocks[i]->is_valid = false;
        free_memory(self, self->blocks[i]);
        lk_device_frames_release(self->blocks[i]);
    }
    free(self);
}

void lk_device_pool_free(lk_device_pool *self)
{
    lk_cleanup(free_pool, self);
}
