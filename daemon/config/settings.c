#include "daemon/config/settings.h"

#include "daemon/formats/calibration_files.h"
#include "daemon/util/log.h"
#include "kernels/metric/spectral_ratio/spectral_ratio.h"

lk_channel_settings *lk_settings_channel(lk_settings *self, const char *name)
{
    for (int i = 0; i < self->channel_count; i++)
        if (strcmp(self->channels[i].name, name) == 0)
            return &self->channels[i];
    return NULL;
}

bool lk_settings_check_shape(const lk_channel_settings *channel, lk_shape shape, lk_error *error)
{
    lk_plan plan;
    if (!lk_plan_init(&plan, &channel->params.scoring, shape, error))
        return false;
    return plan.params.metric != LK_SPECTRAL_RATIO || lk_ring_check(&plan, error);
}

lk_memory_limit lk_settings_memory(const lk_channel_settings *channel, bool has_socket)
{
    return (lk_memory_limit){channel->memory_mib * LK_MIB, channel->threads, has_socket};
}

lk_read_options lk_settings_read_options(const lk_channel_settings *channel)
{
    return (lk_read_options){.ser_order = channel->params.ser_order,
                             .max_decompressed_bytes =
                                 lk_memory_pixel_bytes(lk_settings_memory(channel, false))};
}

bool lk_settings_load_calibration(const lk_channel_settings *channel, lk_calibration **loaded,
                                  const char **failed_setting, lk_error *error)
{
    return lk_calibration_read(&channel->params, lk_settings_read_options(channel), loaded,
                               failed_setting, error);
}

bool lk_open_device(lk_device *device, const lk_settings *settings, lk_device_prepare *prepare,
                    void *context, lk_error *error)
{
    const lk_channel_settings *channel = &settings->defaults;
    const lk_device_options options = {settings->backend, channel->gpu, channel->threads,
                                       channel->gpu_timeout_ms};
    if (!lk_device_open(device, options, prepare, context, error))
        return false;
    if (settings->backend == LK_AUTO)
        lk_log(device->gpu_failed ? LK_WARNING : LK_INFO, "back end %s (%s), because %s",
               device->backend->ops->name, device->backend->device, device->reason.text);
    return true;
}

lk_noise_params lk_noise_settings_begin(lk_noise_params *noise)
{
    const lk_noise_params outer = *noise;
    noise->sigma = noise->gain = noise->bias = noise->read = NAN; /* not set at this level */
    return outer;
}

static void inherit(double *value, double outer)
{
    *value = isnan(*value) ? outer : *value;
}

bool lk_noise_settings_end(lk_noise_params *noise, lk_noise_params outer, lk_error *error)
{
    if (noise->sigma > 0 && noise->gain > 0)
        return lk_fail(error, "set noise.sigma or noise.gain, not both: sigma is for noise that is "
                              "the same at every brightness, and gain for photon noise");
    inherit(&noise->gain, noise->sigma > 0 ? 0 : outer.gain);
    const bool has_gain = noise->gain > 0;
    inherit(&noise->sigma, has_gain ? 0 : outer.sigma);
    inherit(&noise->bias, has_gain ? outer.bias : 0);
    inherit(&noise->read, has_gain ? outer.read : 0);
    return has_gain || (noise->bias == 0 && noise->read == 0) ||
           lk_fail(error, "noise.%s needs noise.gain, the electrons per count",
                   noise->bias != 0 ? "bias" : "read");
}
