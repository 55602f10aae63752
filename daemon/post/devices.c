#include "daemon/post/devices.h"

#include "daemon/device/device.h"

/* Enough for a camera that alternates, without a trail of old shapes filling the GPU. */
enum { LEAST_SHAPES_KEPT = 2 };

bool lk_post_devices_open(lk_post_devices *self, const lk_channel_settings *settings, bool has_gpu,
                          const atomic_bool *stopping, lk_error *error)
{
    /* The device's thread is not lowly, since it holds the driver's locks, which scoring needs. */
    const bool staffed =
        !stopping || ((self->hand = lk_worker_start("post", true, error)) &&
                      (!has_gpu || (self->device = lk_worker_start("post-device", false, error))));
    const int shapes = LK_MAX(settings->shapes.count, LEAST_SHAPES_KEPT);
    const lk_engine_options cpu = {LK_CPU,     settings->threads,      shapes,
                                   self->hand, {.stopping = stopping}, 0},
                            gpu = {LK_CUDA,
                                   settings->threads,
                                   shapes,
                                   self->device,
                                   {settings->gpu_timeout_ms, stopping, 0},
                                   settings->gpu};
    if (staffed &&
        (((self->cpu = lk_engine_new(&cpu)) && (!has_gpu || (self->gpu = lk_engine_new(&gpu)))) ||
         lk_fail_memory(error)))
        return true;
    lk_post_devices_close(self);
    return false;
}

void lk_post_devices_close(lk_post_devices *self)
{
    /* Freeing GPU memory waits for the whole device, so another channel's hang would be ours. */
    if (!lk_device_any_stuck()) {
        lk_engine_free(self->gpu);
        lk_engine_free(self->cpu);
        lk_worker_stop(self->device);
        lk_worker_stop(self->hand);
    }
    *self = (lk_post_devices){0};
}

lk_engine *lk_post_devices_choose(lk_post_devices *self, lk_stage stage, lk_error *excuse)
{
    const lk_failover_attempt attempt = lk_failover_begin(&self->rests[stage], self->gpu != NULL);
    *excuse = attempt.reason;
    return attempt.on_gpu ? self->gpu : self->cpu;
}

void lk_post_devices_report_failure(lk_post_devices *self, lk_stage stage, const lk_error *fault)
{
    lk_failover_attempt attempt = {.on_gpu = true};
    if (fault)
        lk_failover_switch_to_cpu(&attempt, fault);
    lk_failover_report_progress(&self->rests[stage], &attempt);
    lk_failover_report_success(&self->rests[stage], &attempt);
}

void lk_post_devices_release(lk_post_devices *self, lk_stage stage)
{
    if (self->gpu)
        lk_engine_release(self->gpu, stage);
    if (self->cpu)
        lk_engine_release(self->cpu, stage);
    lk_post_devices_report_failure(self, stage, NULL);
}
