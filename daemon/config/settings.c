/* From a libconfig tree to checked settings. */
#include "daemon/config/settings.h"

#include <stdlib.h>

#include "daemon/config/check.h"
#include "daemon/config/syntax.h"
#include "daemon/config/table.h"

enum { MOST_FILE_BYTES = 256 * 1024 };

/* One level of the file: its top, or a channel. */
typedef struct reader {
    lk_settings *settings;
    lk_channel_settings *channel;
    int scopes;
    int *line; /* of the error */
    lk_error *error;
} reader;

static bool blame(const reader *self, const config_setting_t *value)
{
    *self->line = LK_MAX((int)config_setting_source_line(value), 1);
    return false;
}

static bool is_shared(const char *name)
{
    const lk_setting *setting = lk_setting_find(name);
    return setting && setting->scope == LK_SHARED;
}

/* For a member that the group lacks, the blame goes to the one that it inherits, or to itself. */
static bool blame_member(const reader *self, const config_setting_t *group, const char *name)
{
    const config_setting_t *member = config_setting_get_member(group, name);
    for (const config_setting_t *above = group;
         !member && is_shared(name) && (above = config_setting_parent(above));)
        member = config_setting_get_member(above, name);
    return blame(self, member ? member : group);
}

#define fail_at(self, value, ...) (lk_error_set((self)->error, __VA_ARGS__), blame(self, value))

static bool read_value(const reader *self, const char *name, const config_setting_t *value)
{
    const lk_setting *setting = lk_setting_find(name);
    const bool ok =
        setting && setting->scope & self->scopes
            ? lk_setting_store(setting, value, self->settings, self->channel, self->error)
            : lk_setting_fail_unknown(name, self->scopes, self->error);
    return ok || blame(self, value);
}

static bool read_member(const reader *self, const config_setting_t *member)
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

static bool read_level(const reader *self, const config_setting_t *group, lk_settings_use use)
{
    const config_setting_t *channels =
        self->scopes & LK_GLOBAL ? config_setting_get_member(group, "channels") : NULL;
    lk_noise_params *noise = &self->channel->post.noise;
    const lk_noise_params outer = lk_check_noise_begin(noise);
    for (int i = 0; i < config_setting_length(group); i++) {
        const config_setting_t *member = config_setting_get_elem(group, i);
        if (member != channels && !read_member(self, member))
            return false;
    }

    if (!lk_check_noise_end(noise, outer, self->error))
        return blame_member(self, group, "noise");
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

static bool read_channels(const reader *top, const config_setting_t *list, lk_settings_use use)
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
        const reader self = {settings, &settings->channels[i], LK_SHARED | LK_CHANNEL, top->line,
                             top->error};
        if (!config_setting_is_group(group))
            return fail_at(top, group, "each of channels must be a group: { name = ...; }");
        *self.channel = settings->defaults;
        if (!read_level(&self, group, use))
            return false;
        if (!config_setting_get_member(group, "bind"))
            self.channel->bind = self.channel->socket != LK_SUB;
        self.channel->params.post_stages = self.channel->post.stages;
        const char *culprit;
        if (use == LK_FOR_DAEMON && !lk_check_channel(settings, self.channel, &culprit, top->error))
            return blame_member(top, group, culprit);
    }
    settings->channel_count = count;
    for (int i = 0; i < count; i++)
        if (!lk_check_leader(settings, &settings->channels[i], top->error))
            return blame_member(top, config_setting_get_elem(list, i), "follow");
    return true;
}

static bool read_top(const reader *self, const config_setting_t *root, lk_settings_use use)
{
    const config_setting_t *channels = config_setting_get_member(root, "channels");
    const char *culprit;
    return read_level(self, root, use) && (!channels || read_channels(self, channels, use)) &&
           (lk_check_top(self->settings, use, &culprit, self->error) ||
            blame_member(self, root, culprit));
}

bool lk_settings_parse(lk_settings *self, const char *path, const char *text, size_t size,
                       lk_settings_use use, lk_error *error)
{
    lk_settings_init(self);
    int line;
    const reader top = {self, &self->defaults, LK_GLOBAL | LK_SHARED, &line, error};
    config_t config;
    config_init(&config);
    const bool ok = lk_syntax_parse(&config, text, size, &line, error) &&
                    read_top(&top, config_root_setting(&config), use);
    config_destroy(&config);
    return ok || lk_fail_prefix(error, "%s:%d", path, line);
}

bool lk_settings_load(lk_settings *self, const char *path, lk_settings_use use, lk_error *error)
{
    char *text = malloc(MOST_FILE_BYTES + 1);
    FILE *file = text ? fopen(path, "re") : NULL;
    const size_t size = file ? fread(text, 1, MOST_FILE_BYTES + 1, file) : 0;
    bool ok;
    if (!file || ferror(file))
        ok = lk_fail_errno(error, "%s: cannot read the settings", path);
    else if (size > MOST_FILE_BYTES)
        ok = lk_fail(error, "%s:1: a settings file may hold at most 256 KiB", path);
    else
        ok = lk_settings_parse(self, path, text, size, use, error);
    if (file)
        fclose(file);
    free(text);
    return ok;
}
