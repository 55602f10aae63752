#include "daemon/config/check.h"

#include "daemon/formats/calibration_files.h"
#include "kernels/metric/spectral_ratio/spectral_ratio.h"

bool lk_settings_suit(const lk_channel_settings *channel, lk_shape shape, lk_error *error)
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
    return (lk_read_options){channel->params.ser_order,
                             lk_memory_pixel_bytes(lk_settings_memory(channel, false))};
}

static bool can_score(const lk_channel_settings *channel, lk_format format, int count,
                      lk_error *error)
{
    lk_burst_cost cost;
    return lk_burst_cost_of(&cost, &(lk_frame){.format = format}, count, &channel->params,
                            lk_settings_memory(channel, true), error) &&
           (cost.lacks != LK_LACKS_SCORING || lk_burst_cost_check(&cost, error));
}

static bool check_shapes(const lk_channel_settings *channel, lk_error *error)
{
    for (int i = 0; i < channel->shapes.count; i++) {
        /* The pixel type is not known yet, but even the smallest must fit. */
        const lk_shape shape = channel->shapes.at[i];
        if (!lk_settings_suit(channel, shape, error) ||
            !can_score(channel, (lk_format){shape, LK_UINT16}, 1, error) ||
            !can_score(channel, (lk_format){shape, LK_UINT8}, channel->params.frames, error))
            return lk_fail_prefix(error, "shapes of channel %s", channel->name);
    }
    return true;
}

static bool check_curve(const lk_access *access, lk_error *error)
{
    uint8_t key[LK_KEY_BYTES];
    if (access->clients.count == 0)
        return true;
    if (!access->key_file[0])
        return lk_fail(error, "curve.clients needs curve.key_file, the daemon's own secret key");
    return lk_key_load(key, access->key_file, error) || lk_fail_prefix(error, "curve.key_file");
}

static bool check_listening(const char *endpoint, const lk_access *access, lk_error *error)
{
    if (lk_endpoint_is_local(endpoint) || lk_access_has_conditions(access) || access->insecure)
        return true;
    return lk_fail(error,
                   "%s is open to other hosts; say who may connect with allow = [\"ADDRESS\"] or "
                   "curve = { key_file = ...; clients = [...]; }, or set insecure = true",
                   endpoint);
}

static bool check_endpoint(const lk_settings *settings, const lk_channel_settings *channel,
                           lk_error *error)
{
    const char *endpoint = channel->endpoint;
    if (strcmp(endpoint, settings->publish) == 0 || strcmp(endpoint, settings->control) == 0)
        return lk_fail(error, "endpoint %s is also that of %s", endpoint,
                       strcmp(endpoint, settings->publish) == 0 ? "publish" : "control");
    for (const lk_channel_settings *other = settings->channels; other < channel; other++)
        if (other->bind && channel->bind && strcmp(other->endpoint, endpoint) == 0)
            return lk_fail(error, "endpoint %s is also that of channel %s", endpoint, other->name);
    if (channel->bind)
        return check_listening(endpoint, &channel->access, error);
    return strncmp(endpoint, "tcp://*", strlen("tcp://*")) != 0 ||
           lk_fail(error, "endpoint %s names no host to connect to; give one, or set bind = true",
                   endpoint);
}

bool lk_check_channel(const lk_settings *settings, const lk_channel_settings *channel,
                      const char **culprit, lk_error *error)
{
    *culprit = "name";
    if (!channel->name[0])
        return lk_fail(error, "this channel needs a name");
    for (const lk_channel_settings *other = settings->channels; other < channel; other++)
        if (strcmp(other->name, channel->name) == 0)
            return lk_fail(error, "two channels have the name %s", channel->name);

    *culprit = "endpoint";
    if (!channel->endpoint[0])
        return lk_fail(error, "channel %s needs an endpoint", channel->name);
    if (!check_endpoint(settings, channel, error))
        return false;

    *culprit = "curve";
    if (!check_curve(&channel->access, error))
        return false;
    lk_channel_settings calibrated = *channel;
    if (!lk_calibration_load(channel, &calibrated.params.scoring.calibration, culprit, error))
        return false;
    *culprit = "shapes";
    const bool ok = check_shapes(&calibrated, error);
    lk_calibration_drop(calibrated.params.scoring.calibration);
    return ok;
}

bool lk_check_leader(const lk_settings *settings, const lk_channel_settings *channel,
                     lk_error *error)
{
    const char *name = channel->params.follow;
    if (!name[0])
        return true;
    if (strcmp(name, channel->name) == 0)
        return lk_fail(error, "channel %s cannot follow itself", name);
    for (const lk_channel_settings *leader = settings->channels;
         leader < settings->channels + settings->channel_count; leader++)
        if (strcmp(leader->name, name) == 0)
            return !leader->params.follow[0] ||
                   lk_fail(error,
                           "channel %s cannot follow %s, which follows "
                           "%s; a leader must rank for itself",
                           channel->name, name, leader->params.follow);
    return lk_fail(error, "follow names %s, but there is no such channel", name);
}

lk_noise_params lk_check_noise_begin(lk_noise_params *noise)
{
    const lk_noise_params outer = *noise;
    noise->sigma = noise->gain = noise->bias = noise->read = NAN; /* which no setting can be */
    return outer;
}

static void inherit(double *value, double outer)
{
    *value = isnan(*value) ? outer : *value;
}

bool lk_check_noise_end(lk_noise_params *noise, lk_noise_params outer, lk_error *error)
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

bool lk_check_top(const lk_settings *settings, lk_settings_use use, const char **culprit,
                  lk_error *error)
{
    const lk_access *access = &settings->defaults.access;
    lk_path root, folders[LK_FOLDERS];
    bool is_named[LK_FOLDERS];
    *culprit = "output";
    if (settings->output.root[0] &&
        !lk_output_resolve(&settings->output, &root, folders, is_named, error))
        return false;
    if (use == LK_FOR_FILES)
        return true;
    if (!settings->output.root[0])
        return lk_fail(error, "output.root is required: output = { root = \"/var/lib/luckyd\"; };");

    *culprit = "curve";
    if (!check_curve(access, error))
        return false;
    *culprit = "publish";
    if (!check_listening(settings->publish, access, error))
        return false;
    *culprit = "control";
    if (settings->control[0] && strcmp(settings->control, settings->publish) == 0)
        return lk_fail(error, "control and publish need an endpoint each");
    if (!check_listening(settings->control, access, error))
        return false;

    *culprit = "channels";
    return settings->channel_count > 0 ||
           lk_fail(error, "channels is required: channels = ( { name = \"camera\"; "
                          "endpoint = \"tcp://127.0.0.1:5550\"; } );");
}
