/*
 * Chooses and opens the back ends that a channel, or a run of `lucky`, computes on. With
 * `backend = "auto"`, a GPU that fails or hangs at any step of the start is replaced by the CPU.
 * Failures after the start are handled by failover.h. One thread at a time may use a device.
 */
#pragma once

#include "daemon/util/worker.h"
#include "kernels/base/backend.h"

/* The settings `backend`, `gpu`, `threads` and `gpu_timeout_ms`. */
typedef struct lk_device_options {
    lk_backend_choice choice;
    int gpu, threads, timeout_ms;
} lk_device_options;

/* A zeroed lk_device is closed. */
typedef struct lk_device {
    lk_backend *backend;
    lk_backend *fallback; /* if `backend` is a GPU, the CPU to fail over to; otherwise NULL */
    lk_worker *worker; /* if `backend` is a GPU, the thread for calls with a deadline; else NULL */
    lk_error reason;   /* why `backend` was chosen, in words that follow "because" */
    bool gpu_failed;   /* there should be a GPU, and `reason` says what went wrong with it */
} lk_device;

/*
 * Allocates what the caller needs on the back ends, such as pinned memory and plans. If it fails on
 * a GPU it may be called again with the CPU, so a failure must leave nothing that uses the GPU.
 */
typedef bool lk_device_prepare(const lk_device *device, void *context, lk_error *error);

/* `prepare` may be NULL. Call lk_device_close even if this fails. */
bool lk_device_open(lk_device *self, lk_device_options options, lk_device_prepare *prepare,
                    void *context, lk_error *error);

/* While any worker is stuck, a GPU's resources are freed later (util/cleanup.h). */
void lk_device_close(lk_device *self);
