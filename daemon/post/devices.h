/*
 * The CPU and GPU that one channel's post-stages share, each as an engine (engine.h) with a worker
 * thread, and each stage's failover state. One thread at a time may use them.
 */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/device/failover.h"
#include "daemon/post/engine.h"

/* A zeroed one is closed. */
typedef struct lk_post_devices {
    lk_worker *cpu_worker; /* reads and computes pixels at the lowest priority; or NULL */
    lk_worker *gpu_worker; /* makes the calls to the GPU; or NULL */
    lk_engine *cpu;
    lk_engine *gpu; /* or NULL */
    /* Each stage has its own, so one that lacks GPU memory does not move the others to the CPU. */
    lk_failover failover[LK_STAGES];
} lk_post_devices;

/*
 * With `stopping`, which is borrowed, this starts the workers. A kernel is then abandoned if the
 * GPU hangs or `*stopping` becomes true. With NULL, the calling thread does all the work.
 */
bool lk_post_devices_open(lk_post_devices *self, const lk_channel_settings *settings, bool has_gpu,
                          const atomic_bool *stopping, lk_error *error);
/* While any worker is stuck, they are freed later (util/cleanup.h). */
void lk_post_devices_close(lk_post_devices *self);

/* Frees the workspaces of a stage that was turned off, and forgets its GPU failures. */
void lk_post_devices_release(lk_post_devices *self, lk_stage stage);
