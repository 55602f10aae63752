#include "daemon/post/devices.h"

#include "daemon/util/cleanup.h"

/* Two serve a camera that alternates between shapes, and old shapes cannot fill the GPU. */
enum { MIN_SHAPES_KEPT = 2 };

bool lk_post_devices_open(lk_post_devices *self, const lk_channel_settings *settings, bool has_gpu,
                          const atomic_bool *stopping, lk_error *error)
{
    bool ok =
        !stopping || (self->cpu_worker = lk_worker_start("post", LK_WORKER_LOW_PRIORITY, error));
    /* This one has normal priority, since it holds the driver's locks, which scoring needs. */
    if (ok && stopping && has_gpu)
        ok = (self->gpu_worker = lk_worker_start("post-device", LK_WORKER_NORMAL, error)) != NULL;

    const lk_engine_options cpu = {.choice = LK_CPU,
                                   .threads = settings->threads,
                                   .shapes = LK_MAX(settings->shapes.count, MIN_SHAPES_KEPT),
                                   .worker = self->cpu_worker,
                                   .deadline.stopping = stopping};
    lk_engine_options gpu = cpu;
    gpu.choice = LK_CUDA;
    gpu.gpu = settings->gpu;
    gpu.worker = self->gpu_worker;
    gpu.deadline.ms = settings->gpu_timeout_ms;
    if (ok && (self->cpu = lk_engine_new(&cpu, error)) &&
        (!has_gpu || (self->gpu = lk_engine_new(&gpu, error))))
        return true;
    lk_post_devices_close(self);
    return false;
}

static void close_devices(void *object)
{
    const lk_post_devices *self = object;
    lk_engine_free(self->gpu);
    lk_engine_free(self->cpu);
    lk_worker_stop(self->gpu_worker);
    lk_worker_stop(self->cpu_worker);
}

void lk_post_devices_close(lk_post_devices *self)
{
    lk_cleanup_value(close_devices, self, sizeof *self);
    *self = (lk_post_devices){0};
}

void lk_post_devices_release(lk_post_devices *self, lk_stage stage)
{
    lk_engine_release(self->gpu, stage);
    lk_engine_release(self->cpu, stage);
    self->failover[stage] = (lk_failover){0};
}
