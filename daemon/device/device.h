/*
 * Chooses and opens the back ends that a channel, or a run of `lucky`, computes on. With `backend =
 * "auto"`, a GPU that fails or hangs at any step of the start is replaced by the CPU.
 */
#pragma once

#include "daemon/config/settings.h"

/* Zeroed, it is closed. */
typedef struct lk_device {
    lk_backend *backend;
    lk_backend *spare; /* the CPU, to take over if `backend` is a GPU; otherwise NULL */
    lk_error reason;   /* why this back end, in words that follow "because" */
    bool gpu_failed;   /* there should be a GPU, and `reason` is what went wrong with it */
} lk_device;

/*
 * Takes what the caller needs from the back ends, such as pinned memory and plans. If that fails on
 * a GPU it may be called again with the CPU, so a failure must leave nothing that uses the GPU.
 */
typedef bool lk_device_prepare(const lk_device *device, void *context, lk_error *error);

/* `prepare` may be NULL. Main thread only. Call lk_device_close even if this fails. */
bool lk_device_open(lk_device *self, lk_backend_choice choice, const lk_channel_settings *settings,
                    lk_device_prepare *prepare, void *context, lk_error *error);
void lk_device_close(lk_device *self);

/*
 * Whether any call to a GPU was left behind and has still not returned. Freeing GPU memory would
 * then hang too, and so would the driver's exit handlers: the process must end with _Exit.
 */
bool lk_device_any_stuck(void);
