/*
 * A bounded pool of GPU memory in which bursts keep their frames after uploading them, so that a
 * second measurement uploads nothing. A burst that gets no block is uploaded frame by frame each
 * time, with the same results.
 *
 * Blocks are allocated when they are first needed and then reused. The pool takes at most a quarter
 * of the GPU's memory, and only while half of that memory stays free for plans, the post-stages and
 * other programs.
 *
 * A block that has been given back keeps its frames until the pool needs it again. Meanwhile a
 * post-stage may borrow it, to read them. The pool never waits for a borrowed block: it gives the
 * next burst another, or none.
 *
 * One thread at a time, which must be the owner of the pool's worker.
 */
#pragma once

#include "daemon/util/worker.h"
#include "kernels/base/backend.h"

typedef struct lk_device_pool lk_device_pool;

/* One burst's block of the pool. */
typedef struct lk_device_frames {
    atomic_int references;  /* the pool's own, and one for each burst or borrower that uses it */
    _Atomic int64_t serial; /* tells apart the bursts that have had the block; 0 for none */
    atomic_bool is_valid;   /* false after a GPU failure, which may have corrupted the block */
    char *memory;
    size_t capacity_bytes;
    lk_format format;
    bool is_uploaded[LK_MAX_FRAMES]; /* by frame index; the burst's ranker sets these */
} lk_device_frames;

/* Says where a burst's frames are, or were, without keeping them there. It may be zeroed. */
typedef struct lk_device_frames_weak_ref {
    lk_device_frames *block;
    int64_t serial;
} lk_device_frames_weak_ref;

/*
 * Borrows `backend`, which is a GPU, and `worker`, which makes the calls to it within `timeout_ms`.
 * The pool holds at most `max_bytes`. Returns NULL if out of memory.
 */
lk_device_pool *lk_device_pool_new(lk_backend *backend, lk_worker *worker, int timeout_ms,
                                   size_t max_bytes);

/* Frees all blocks' GPU memory, once no worker is stuck (util/cleanup.h). Accepts NULL. */
void lk_device_pool_free(lk_device_pool *self);

/* Returns a block for `count` frames, or NULL if the pool is NULL, is full or cannot allocate. */
lk_device_frames *lk_device_pool_take(lk_device_pool *self, lk_format format, int count);

/*
 * Returns a reference to the block if it still holds the burst's frames, and otherwise NULL. The
 * burst must have been ranked, and its pool must still exist. Any thread.
 */
lk_device_frames *lk_device_frames_borrow(lk_device_frames_weak_ref burst);

/* These add and drop a reference. Any thread. Both accept NULL. */
lk_device_frames *lk_device_frames_ref(lk_device_frames *self);
void lk_device_frames_release(lk_device_frames *self);

/* Where frame `index` lies in GPU memory. Its rows are padded to LK_DEVICE_ROW_ALIGNMENT. */
lk_view lk_device_frames_view(const lk_device_frames *self, int index);

/*
 * Call it after a GPU failure. It marks the blocks in use as invalid, and frees the others in case
 * the GPU was short of memory. Accepts NULL.
 */
void lk_device_pool_invalidate(lk_device_pool *self);
