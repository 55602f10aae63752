/*
 * Parses a settings file: it walks the libconfig tree, assigns each setting, and then checks the
 * rules between settings. It implements the functions of settings.h that take a file or its text.
 */
#include <stdlib.h>

#include "daemon/config/syntax.h"
#include "daemon/config/table.h"

enum { MAX_FILE_BYTES = 256 * 1024 /* far more than 32 channels need */ };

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
        if (!lk_settings_check_shape(channel, shape, error) ||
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
    return !lk_text_after(endpoint, "tcp://*") ||
           lk_fail(error, "endpoint %s names no host to connect to; give one, or set bind = true",
                   endpoint);
}

/*
 * Checks a channel by itself, against the top level and against the channels before it. On failure
 * `*failed_setting` names the setting whose line the message should show.
 */
static bool check_channel(const lk_settings *settings, const lk_channel_settings *channel,
                          const char **failed_setting, lk_error *error)
{
    *failed_setting = "name";
    if (!channel->name[0])
        return lk_fail(error, "this channel needs a name");
    for (const lk_channel_settings *other = settings->channels; other < channel; other++)
        if (strcmp(other->name, channel->name) == 0)
            return lk_fail(error, "two channels have the name %s", channel->name);

    *failed_setting = "endpoint";
    if (!channel->endpoint[0])
        return lk_fail(error, "channel %s needs an endpoint", channel->name);
    if (!check_endpoint(settings, channel, error))
        return false;

    *failed_setting = "curve";
    if (!check_curve(&channel->access, error))
        return false;
    lk_channel_settings calibrated = *channel;
    if (!lk_settings_load_calibration(channel, &calibrated.params.scoring.calibration,
                                      failed_setting, error))
        return false;
    *failed_setting = "shapes";
    const bool ok = check_shapes(&calibrated, error);
    lk_calibration_unref(calibrated.params.scoring.calibration);
    return ok;
}

/* Checks a channel's `follow`, once all the channels are read. */
static bool check_leader(lk_settings *settings, const lk_channel_settings *channel, lk_error *error)
{
    const char *name = channel->params.follow;
    if (!name[0])
        return true;
    if (strcmp(name, channel->name) == 0)
        return lk_fail(error, "channel %s cannot follow itself", name);
    const lk_channel_settings *leader = lk_settings_channel(settings, name);
    if (!leader)
        return lk_fail(error, "follow names %s, but there is no such channel", name);
    return !leader->params.follow[0] ||
           lk_fail(error,
                   "channel %s cannot follow %s, which follows %s; a leader must rank for itself",
                   channel->name, name, leader->params.follow);
}

/* On failure `*failed_setting` names the setting whose line the message should show. */
static bool check_top_level(const lk_settings *settings, lk_settings_use use,
                            const char **failed_setting, lk_error *error)
{
    const lk_access *access = &settings->defaults.access;
    lk_path root, folders[LK_FOLDERS];
    bool is_named[LK_FOLDERS];
    *failed_setting = "output";
    if (settings->output.root[0] &&
        !lk_output_resolve(&settings->output, &root, folders, is_named, error))
        return false;
    if (use == LK_FOR_FILES)
        return true;
    if (!settings->output.root[0])
        return lk_fail(error, "output.root is required: output = { root = \"/var/lib/luckyd\"; };");

    *failed_setting = "curve";
    if (!check_curve(access, error))
        return false;
    *failed_setting = "publish";
    if (!check_listening(settings->publish, access, error))
        return false;
    *failed_setting = "control";
    if (settings->control[0] && strcmp(settings->control, settings->publish) == 0)
        return lk_fail(error, "control and publish need an endpoint each");
    if (!check_listening(settings->control, access, error))
        return false;

    *failed_setting = "channels";
    return settings->channel_count > 0 ||
           lk_fail(error, "channels is required: channels = ( { name = \"camera\"; "
                          "endpoint = \"tcp://127.0.0.1:5550\"; } );");
}

/* The state for reading one level of the file, which is its top or a channel. */
typedef struct parser {
    lk_settings *settings;
    lk_channel_settings *channel;
    int scopes; /* the `lk_scope` bits of the settings that this level may have */
    int *line;  /* receives the line of an error */
    lk_error *error;
} parser;

/* Sets the line of the error to that of `value`, and returns false. */
static bool set_error_line(const parser *self, const config_setting_t *value)
{
    *self->line = LK_MAX((int)config_setting_source_line(value), 1);
    return false;
}

/*
 * Sets the line of the error to that of the member `name`. If `group` lacks it, the line is that of
 * the member which it inherits, or else the group's own.
 */
static bool set_error_line_of_member(const parser *self, const config_setting_t *group,
                                     const char *name)
{
    const config_setting_t *member = config_setting_get_member(group, name);
    const lk_setting *setting = lk_setting_find(name);
    if (!member && setting && setting->scope == LK_SHARED)
        member = config_setting_get_member(config_root_setting(group->config), name);
    return set_error_line(self, member ? member : group);
}

#define fail_at(self, value, ...) \
    (lk_error_set((self)->error, __VA_ARGS__), set_error_line(self, value))

static bool read_value(const parser *self, const char *name, const config_setting_t *value)
{
    const lk_setting *setting = lk_setting_find(name);
    const bool ok =
        setting && setting->scope & self->scopes
            ? lk_setting_store(setting, value, self->settings, self->channel, self->error)
            : lk_setting_fail_unknown(name, self->scopes, self->error);
    return ok || set_error_line(self, value);
}

static bool read_member(const parser *self, const config_setting_t *member)
{
    const char *name = config_setting_name(member);
    const lk_setting *first = lk_setting_find_group(name);
    if (!first || !(first->scope & self->scopes))
        return read_value(self, name, member);
    if (!config_setting_is_group(member))
        return fail_at(self, member, "%s must be a group: %s = { %s = ...; };", name, name,
                       strchr(first->name, '.') + 1);

    for (int i = 0; i < config_setting_length(member); i++) {
        const config_setting_t *value = config_setting_get_elem(member, i);
        char dotted[LK_SETTING_NAME_SIZE];
        snprintf(dotted, sizeof dotted, "%s.%s", name, config_setting_name(value));
        if (!read_value(self, dotted, value))
            return false;
    }
    return true;
}

static bool read_level(const parser *self, const config_setting_t *group, lk_settings_use use)
{
    const config_setting_t *channels =
        self->scopes & LK_GLOBAL ? config_setting_get_member(group, "channels") : NULL;
    lk_noise_params *noise = &self->channel->post.noise;
    const lk_noise_params outer = lk_noise_settings_begin(noise);
    for (int i = 0; i < config_setting_length(group); i++) {
        const config_setting_t *member = config_setting_get_elem(group, i);
        if (member != channels && !read_member(self, member))
            return false;
    }

    if (!lk_noise_settings_end(noise, outer, self->error))
        return set_error_line_of_member(self, group, "noise");
    if (!lk_telescope_check(self->channel->params.telescope, self->error))
        return set_error_line_of_member(self, group, "telescope");
    const config_setting_t *count = config_setting_get_member(group, "keep_count");
    if (count && config_setting_get_member(group, "keep"))
        return fail_at(self, count, "set keep or keep_count, not both");
    const config_setting_t *curve = config_setting_get_member(group, "curve");
    if (curve && !config_setting_get_member(curve, "clients") &&
        !self->channel->access.clients.count)
        return fail_at(self, curve, "curve needs clients, the public keys that may connect");
    const config_setting_t *frames = config_setting_get_member(group, "frames");
    if (frames && use == LK_FOR_DAEMON && self->channel->params.frames == 0)
        return fail_at(self, frames, "frames must be from 1 to %d; 0 is for files only",
                       LK_MAX_FRAMES);
    return true;
}

static bool read_channels(const parser *top, const config_setting_t *list, lk_settings_use use)
{
    lk_settings *settings = top->settings;
    const int count = config_setting_is_list(list) ? config_setting_length(list) : 0;
    if (count < 1 || count > LK_MAX_CHANNELS)
        return fail_at(top, list,
                       "channels must be a list of 1 to %d groups: "
                       "( { name = ...; endpoint = ...; } )",
                       LK_MAX_CHANNELS);

    for (int i = 0; i < count; i++) {
        const config_setting_t *group = config_setting_get_elem(list, i);
        const parser self = {settings, &settings->channels[i], LK_SHARED | LK_CHANNEL, top->line,
                             top->error};
        if (!config_setting_is_group(group))
            return fail_at(top, group, "each of channels must be a group: { name = ...; }");
        *self.channel = settings->defaults;
        if (!read_level(&self, group, use))
            return false;
        if (!config_setting_get_member(group, "bind"))
            self.channel->bind = self.channel->socket != LK_SUB;
        self.channel->params.post_stages = self.channel->post.stages;
        const char *failed_setting;
        if (use == LK_FOR_DAEMON &&
            !check_channel(settings, self.channel, &failed_setting, top->error))
            return set_error_line_of_member(top, group, failed_setting);
    }
    settings->channel_count = count;
    for (int i = 0; i < count; i++)
        if (!check_leader(settings, &settings->channels[i], top->error))
            return set_error_line_of_member(top, config_setting_get_elem(list, i), "follow");
    return true;
}

static bool read_top(const parser *self, const config_setting_t *root, lk_settings_use use)
{
    const config_setting_t *channels = config_setting_get_member(root, "channels");
    const char *failed_setting;
    return read_level(self, root, use) && (!channels || read_channels(self, channels, use)) &&
           (check_top_level(self->settings, use, &failed_setting, self->error) ||
            set_error_line_of_member(self, root, failed_setting));
}

static bool read_text(lk_settings *self, const char *text, size_t size, lk_settings_use use,
                      int *line, lk_error *error)
{
    const parser top = {self, &self->defaults, LK_GLOBAL | LK_SHARED, line, error};
    config_t config;
    config_init(&config);
    const bool ok = lk_syntax_parse(&config, text, size, line, error) &&
                    read_top(&top, config_root_setting(&config), use);
    config_destroy(&config);
    return ok;
}

bool lk_settings_parse(lk_settings *self, const char *path, const char *text, size_t size,
                       lk_settings_use use, lk_error *error)
{
    lk_settings_init(self);
    int line;
    return read_text(self, text, size, use, &line, error) ||
           lk_fail_prefix(error, "%s:%d", path, line);
}

bool lk_settings_override(lk_settings *self, const char *text, lk_error *error)
{
    return read_text(self, text, strlen(text), LK_FOR_FILES, &(int){0}, error);
}

char *lk_settings_read_file(const char *path, size_t *size, lk_error *error)
{
    char *text = calloc(1, MAX_FILE_BYTES + 1);
    FILE *file = text ? fopen(path, "re") : NULL;
    *size = file ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
    const bool ok =
        (file && !ferror(file)) || lk_fail_errno(error, "%s: cannot read the settings", path);
    if (file)
        fclose(file);
    if (ok && (*size <= MAX_FILE_BYTES ||
               lk_fail(error, "%s:1: a settings file may hold at most 256 KiB", path)))
        return text;
    free(text);
    return NULL;
}

bool lk_settings_load(lk_settings *self, const char *path, lk_settings_use use, lk_error *error)
{
    size_t size;
    char *text = lk_settings_read_file(path, &size, error);
    const bool ok = text && lk_settings_parse(self, path, text, size, use, error);
    free(text);
    return ok;
}
