/* A channel's memory for pixels: mapped once, and lent out a whole burst at a time. */
#pragma once

#include "kernels/base/backend.h"

enum {
    LK_ARENA_BLOCKS = 128, /* lent at once, however small; this bounds their bookkeeping too */
    LK_ARENA_ALIGNMENT = 64,
};

typedef struct lk_arena {
    lk_backend *backend; /* that pinned it, or NULL */
    char *memory;
    size_t mapped_bytes;
    size_t bytes; /* at the start of those, that it lends; the owner's to set while none are lent */
    size_t lent_bytes;
    size_t touched_bytes; /* at most so many have pages, unless they are all pinned */
    int count;
    struct {
        size_t offset, bytes;
    } lent[LK_ARENA_BLOCKS]; /* by offset */
} lk_arena;

/*
 * Borrows the back end until lk_arena_close, which may be called even if this fails. Without one,
 * pinning is the owner's business.
 */
bool lk_arena_open(lk_arena *self, lk_backend *backend, size_t bytes, lk_error *error);
void lk_arena_close(lk_arena *self);

/* The lowest block that fits, so that a light load keeps to the same pages. NULL if none does. */
void *lk_arena_take(lk_arena *self, size_t bytes);
void lk_arena_give_back(lk_arena *self, const void *block);

/* Gives the whole pages between two offsets back to the system. No GPU may have them pinned. */
void lk_arena_drop_pages(lk_arena *self, size_t from, size_t to);
/* The same for all that are not lent, unless its own back end is a GPU. */
void lk_arena_trim(lk_arena *self);

/* From one frame of a burst to the next. */
size_t lk_arena_stride(lk_format format);
