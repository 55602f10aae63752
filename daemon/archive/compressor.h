/*
 * Compresses the tiles of one burst's frames, a batch at a time, which bounds the memory. The GPU
 * codes integer frames that ranking has left in its memory. The CPU codes all others, and takes
 * over at the batch where a GPU fails. The bytes are the same. One thread at a time.
 */
#pragma once

#include "daemon/device/timed_rice.h"
#include "daemon/formats/fits/tiles.h"
#include "daemon/pipeline/burst.h"
#include "kernels/cpu/thread_pool.h"

/* What a channel's compressors share from burst to burst. Zeros mean that it has no GPU. */
typedef struct lk_compression_gpu {
    lk_timed_rice *rice; /* borrowed */
    lk_failover failover;
} lk_compression_gpu;

typedef struct lk_compressor {
    const lk_burst *burst;
    int tiles_per_frame;
    int capacity;                /* the most tiles in a batch */
    lk_failover_attempt attempt; /* its `reason` says why the CPU replaced the GPU, if it did */

    /* The rest is private. */
    lk_compression_gpu *gpu;
    int threads;
    lk_thread_pool *pool; /* This and `slots` are NULL until the CPU is needed. */
    char *slots;
    size_t slot_bytes;
    int count;
    struct lk_tile_id {
        int frame, tile;
    } batch[LK_RICE_MAX_TILES];
} lk_compressor;

/* Borrows a closed `burst` and `gpu`. `threads` is how many the CPU compresses with. */
void lk_compressor_begin(lk_compressor *self, const lk_burst *burst, lk_compression_gpu *gpu,
                         int threads);
void lk_compressor_end(lk_compressor *self);

/* Adds tile number `tile` of the frame with index `frame` to the batch, which must have room. */
void lk_compressor_add(lk_compressor *self, int frame, int tile);

/*
 * Compresses the batch and empties it. `tiles` are in the order in which they were added, and are
 * valid until the next call. It fails only if the host is short of memory or threads.
 */
bool lk_compressor_run(lk_compressor *self, lk_coded_tiles *tiles, lk_error *error);
