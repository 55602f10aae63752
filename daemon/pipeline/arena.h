/*
 * The host memory for a channel's pixels. It is mapped once, and each burst gets one block of it,
 * so that receiving neither allocates nor pins memory. One thread at a time.
 */
#pragma once

#include "kernels/base/backend.h"

enum {
    LK_ARENA_BLOCKS = 128,   /* the most in use at once, which also bounds the number of bursts */
    LK_ARENA_ALIGNMENT = 64, /* bytes, of each block and each frame */
};

typedef struct lk_arena {
    lk_backend *backend; /* that pinned the memory, or NULL */
    char *memory;
    size_t mapped_bytes;
    size_t bytes; /* the usable start of the mapping; may be changed while no block is in use */
    size_t used_bytes;    /* of all blocks in use */
    size_t touched_bytes; /* a bound on the resident memory, unless the arena is pinned */
    int count;
    struct {
        size_t offset, bytes;
    } blocks[LK_ARENA_BLOCKS]; /* those in use, sorted by offset */
} lk_arena;

/*
 * Maps `bytes` and, unless `backend` is NULL, pins them. `backend` is borrowed until
 * lk_arena_close, which may be called even if this fails.
 */
bool lk_arena_open(lk_arena *self, lk_backend *backend, size_t bytes, lk_error *error);
void lk_arena_close(lk_arena *self);

/* Returns the lowest block that fits, so that a light load reuses the same pages; or NULL. */
void *lk_arena_alloc(lk_arena *self, size_t bytes);
void lk_arena_free(lk_arena *self, const void *block);

/* Returns the whole pages between two offsets to the system. They must not be pinned. */
void lk_arena_drop_pages(lk_arena *self, size_t from, size_t to);

/* Returns the pages outside all blocks to the system, unless the arena's `backend` is a GPU. */
void lk_arena_trim(lk_arena *self);

/* The bytes from one frame of a burst to the next. */
size_t lk_arena_stride(lk_format format);
