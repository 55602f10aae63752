/*
 * Rice-codes tiles of a burst that is in the device pool, and brings their codes to the host. It
 * has a low-priority queue on the GPU and a worker (util/worker.h) of its own, so ranking never
 * waits for it, and a GPU that hangs cannot hang its caller. One thread at a time.
 */
#pragma once

#include "daemon/device/device_pool.h"
#include "kernels/rice/rice.h"

/* The most bytes in one batch's output slots. A GPU codes that much in about 0.3 ms. */
#define LK_TILE_BATCH_BYTES (16 * LK_MIB)

typedef struct lk_timed_rice lk_timed_rice;

/*
 * Sets up GPU number `gpu` at once, since that would hold up ranking later. If the GPU fails, each
 * call tries again. Returns NULL only if the host is short of memory or threads.
 */
lk_timed_rice *lk_timed_rice_new(int gpu, int timeout_ms, lk_error *error);

/* While any worker is stuck, it is freed later (util/cleanup.h). Accepts NULL. */
void lk_timed_rice_free(lk_timed_rice *self);

/*
 * Codes `batch`, whose pixels lie in `block` and whose `slots` are ignored. Returns the slots in
 * host memory, which are valid until the next call, or NULL if the GPU fails or does not answer.
 */
const char *lk_timed_rice_encode(lk_timed_rice *self, const lk_rice_batch *batch,
                                 lk_device_frames *block, lk_error *error);
