/* Carries a new settings file over to the settings of a running daemon. */
#include "daemon/config/table.h"
#include "daemon/util/text.h"

lk_channel_settings *lk_settings_channel(lk_settings *self, const char *name)
{
    for (int i = 0; i < self->channel_count; i++)
        if (strcmp(self->channels[i].name, name) == 0)
            return &self->channels[i];
    return NULL;
}

typedef struct list {
    char *text;
    size_t size;
} list;

static void note(list rest, const char *what, const char *joint, const char *channel)
{
    lk_append(rest.text, rest.size, "%s%s%s%s", rest.text[0] ? ", " : "", what, joint, channel);
}

/* `running` and `fresh` are both lk_settings, or both the lk_channel_settings of `channel`. */
static void adopt(void *running, const void *fresh, const char *channel, list rest)
{
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++) {
        if ((setting->scope == LK_GLOBAL) != (channel == NULL))
            continue;
        void *to = (char *)running + setting->offset;
        const void *from = (const char *)fresh + setting->offset;
        if (setting->changer != LK_BY_RESTART)
            memcpy(to, from, setting->size);
        else if (memcmp(to, from, setting->size) != 0)
            note(rest, setting->name, channel ? " of " : "", channel ? channel : "");
    }
}

static bool same_conditions(const lk_access *a, const lk_access *b)
{
    return memcmp(&a->allow, &b->allow, sizeof a->allow) == 0 &&
           memcmp(&a->clients, &b->clients, sizeof a->clients) == 0 &&
           strcmp(a->key_file, b->key_file) == 0;
}

void lk_settings_adopt(lk_settings *self, lk_settings *fresh, char *rest, size_t size)
{
    const list names = {rest, size};
    adopt(self, fresh, NULL, names);
    if (!same_conditions(&self->defaults.access, &fresh->defaults.access))
        note(names, "allow or curve", " at ", "the top");

    for (int i = 0; i < self->channel_count; i++) {
        lk_channel_settings *channel = &self->channels[i];
        lk_channel_settings *update = lk_settings_channel(fresh, channel->name);
        if (!update) {
            note(names, "removing", " channel ", channel->name);
            continue;
        }
        adopt(channel, update, channel->name, names);
        channel->params.post_stages = channel->post.stages;
        lk_calibration *old = channel->params.scoring.calibration;
        channel->params.scoring.calibration = update->params.scoring.calibration;
        update->params.scoring.calibration = old;
    }
    for (int i = 0; i < fresh->channel_count; i++)
        if (!lk_settings_channel(self, fresh->channels[i].name))
            note(names, "adding", " channel ", fresh->channels[i].name);
}
