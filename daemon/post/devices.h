/*
 * Where one channel's post-stages are worked: on the GPU if there is one, and on the CPU when that
 * fails. One thread at a time.
 */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/device/failover.h"
#include "daemon/post/engine.h"

/* Zeroed, it is closed. */
typedef struct lk_post_devices {
    lk_worker *hand;   /* for all the CPU's work on pixels; or NULL */
    lk_worker *device; /* for calls to the GPU; or NULL */
    lk_engine *cpu, *gpu;
    /* Of the GPU. A stage that lacks memory there need not take the others with it. */
    lk_failover rests[LK_STAGES];
} lk_post_devices;

/*
 * With `stopping`, which it borrows, the work gives way to other threads, and is left behind when
 * the GPU hangs or that is set. Without, it is all done by the calling thread.
 */
bool lk_post_devices_open(lk_post_devices *self, const lk_channel_settings *settings, bool has_gpu,
                          const atomic_bool *stopping, lk_error *error);
/* What a stuck call may still use is not freed. */
void lk_post_devices_close(lk_post_devices *self);

/* The engine for a stage's next burst. `excuse` says why, if it should be the GPU and is not. */
lk_engine *lk_post_devices_choose(lk_post_devices *self, lk_stage stage, lk_error *excuse);

/* Notes that the CPU could do what the GPU could not, or with NULL that the GPU did a burst. */
void lk_post_devices_report_failure(lk_post_devices *self, lk_stage stage, const lk_error *fault);

/* Frees what is kept for a stage that is no longer wanted. */
void lk_post_devices_release(lk_post_devices *self, lk_stage stage);
