/* Buffers in a back end's memory that are freed together. One thread at a time may use them. */
#pragma once

#include "kernels/base/backend.h"

enum { LK_MAX_BUFFERS = 32 };

/* The caller sets `backend`, and zeroes the rest. */
typedef struct lk_buffers {
    lk_backend *backend;
    int count;
    void *memory[LK_MAX_BUFFERS];
} lk_buffers;

/* Returns a new buffer of `bytes`, which is not initialised, or NULL. */
static inline void *lk_buffers_add(lk_buffers *self, size_t bytes, lk_error *error)
{
    void *memory = self->backend->ops->alloc(self->backend, bytes, error);
    return memory ? self->memory[self->count++] = memory : NULL;
}

/* Points `pointer` at a new buffer for `count` of its elements. Evaluates to false on failure. */
#define LK_ADD_BUFFER(self, pointer, count, error) \
    (((pointer) = lk_buffers_add(self, sizeof *(pointer) * (count), error)) != NULL)

static inline void lk_buffers_free(lk_buffers *self)
{
    while (self->count > 0)
        self->backend->ops->free(self->backend, self->memory[--self->count]);
}
