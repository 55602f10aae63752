/* Applies a reloaded settings file to a running daemon. settings.h declares the function. */
#include "daemon/config/table.h"
#include "daemon/util/text.h"

typedef struct name_list {
    char *text;
    size_t size;
} name_list;

static void append_name(name_list needs_restart, const char *what, const char *preposition,
                        const char *channel)
{
    lk_append(needs_restart.text, needs_restart.size, "%s%s%s%s", needs_restart.text[0] ? ", " : "",
              what, preposition, channel);
}

/*
 * Copies the settings that a reload can change, and lists the others that differ. With a NULL
 * `channel`, `running` and `reloaded` are `lk_settings`, and otherwise `lk_channel_settings`.
 */
static void copy_reloadable(void *running, const void *reloaded, const char *channel,
                            name_list needs_restart)
{
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++) {
        if ((setting->scope == LK_GLOBAL) != (channel == NULL))
            continue;
        void *to = (char *)running + setting->offset;
        const void *from = (const char *)reloaded + setting->offset;
        if (setting->changed_by != LK_BY_RESTART)
            memcpy(to, from, setting->size);
        else if (memcmp(to, from, setting->size) != 0)
            append_name(needs_restart, setting->name, channel ? " of " : "",
                        channel ? channel : "");
    }
}

static bool same_access(const lk_access *a, const lk_access *b)
{
    return memcmp(&a->allow, &b->allow, sizeof a->allow) == 0 &&
           memcmp(&a->clients, &b->clients, sizeof a->clients) == 0 &&
           strcmp(a->key_file, b->key_file) == 0;
}

void lk_settings_apply_reload(lk_settings *self, lk_settings *reloaded, char *needs_restart,
                              size_t size)
{
    const name_list names = {needs_restart, size};
    copy_reloadable(self, reloaded, NULL, names);
    if (!same_access(&self->defaults.access, &reloaded->defaults.access))
        append_name(names, "allow or curve", " at ", "the top");

    for (int i = 0; i < self->channel_count; i++) {
        lk_channel_settings *channel = &self->channels[i];
        lk_channel_settings *update = lk_settings_channel(reloaded, channel->name);
        if (!update) {
            append_name(names, "removing", " channel ", channel->name);
            continue;
        }
        copy_reloadable(channel, update, channel->name, names);
        channel->params.post_stages = channel->post.stages;
        lk_calibration *old = channel->params.scoring.calibration;
        channel->params.scoring.calibration = update->params.scoring.calibration;
        update->params.scoring.calibration = old;
    }
    for (int i = 0; i < reloaded->channel_count; i++)
        if (!lk_settings_channel(self, reloaded->channels[i].name))
            append_name(names, "adding", " channel ", reloaded->channels[i].name);
}
