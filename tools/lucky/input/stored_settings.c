#include "tools/lucky/input/stored_settings.h"

#include <stdlib.h>

#include "daemon/archive/stored_calibration.h"
#include "tools/lucky/input/archive_masters.h"

/* A calibration is kept until its channel has gone this many bursts without it. */
enum { MAX_IDLE_BURSTS = 4 };

typedef struct cached_calibration {
    struct cached_calibration *next;
    char channel[LK_ID_SIZE];
    lk_path key; /* its files, the digest of its copy in the archive, or its burst and group */
    lk_calibration *maps;
    int idle_bursts;
} cached_calibration;

struct lk_stored_settings {
    const lk_args *args;
    lk_settings settings;
    lk_channel_params recorded; /* as the manifest has them */
    bool is_other_camera;
    cached_calibration *cache;
    lk_archive_masters *masters;
};

lk_stored_settings *lk_stored_settings_new(const lk_args *args)
{
    lk_stored_settings *self = calloc(1, sizeof *self);
    if (self)
        self->args = args;
    return self;
}

/* Ages the calibrations of `channel`, and drops the idle ones. With NULL it drops them all. */
static void drop_idle(lk_stored_settings *self, const char *channel)
{
    for (cached_calibration **link = &self->cache, *entry; (entry = *link);) {
        if (channel &&
            (strcmp(entry->channel, channel) != 0 || ++entry->idle_bursts <= MAX_IDLE_BURSTS)) {
            link = &entry->next;
            continue;
        }
        *link = entry->next;
        lk_calibration_unref(entry->maps);
        free(entry);
    }
}

void lk_stored_settings_free(lk_stored_settings *self)
{
    if (!self)
        return;
    drop_idle(self, NULL);
    lk_archive_masters_free(self->masters);
    free(self);
}

static void keep_sensor_settings(lk_channel_params *params, const lk_channel_params *from)
{
    memcpy(params->dark, from->dark, sizeof params->dark);
    memcpy(params->flat, from->flat, sizeof params->flat);
    memcpy(params->mask, from->mask, sizeof params->mask);
    params->scoring.region = from->scoring.region;
    params->scoring.saturation = from->scoring.saturation;
}

const lk_settings *lk_stored_settings_find(lk_stored_settings *self, const lk_manifest *manifest,
                                           bool is_other_camera, lk_error *error)
{
    lk_settings *settings = &self->settings;
    lk_channel_params *params = &settings->defaults.params;
    drop_idle(self, manifest->channel);
    if (!lk_settings_from_manifest(settings, manifest->settings, error))
        return NULL;
    self->recorded = *params;
    self->is_other_camera = is_other_camera;
    if (!lk_apply_config(settings, manifest->channel, error))
        return NULL;
    const lk_channel_params before_options = *params;
    if (!lk_args_apply_options(self->args, settings, error))
        return NULL;
    if (is_other_camera)
        keep_sensor_settings(params, &before_options);
    return settings;
}

static lk_calibration *find_cached(const lk_stored_settings *self, const char *channel,
                                   const char *key)
{
    for (cached_calibration *entry = self->cache; entry; entry = entry->next) {
        if (strcmp(entry->channel, channel) == 0 && strcmp(entry->key.text, key) == 0) {
            entry->idle_bursts = 0;
            return lk_calibration_ref(entry->maps);
        }
    }
    return NULL;
}

static void add_to_cache(lk_stored_settings *self, const char *channel, const char *key,
                         lk_calibration *maps)
{
    cached_calibration *entry = maps ? malloc(sizeof *entry) : NULL;
    if (!entry)
        return;
    *entry = (cached_calibration){
        .next = self->cache, .key = lk_path_of("%s", key), .maps = lk_calibration_ref(maps)};
    snprintf(entry->channel, sizeof entry->channel, "%s", channel);
    self->cache = entry;
}

static char *file_of(lk_channel_params *params, lk_calibration_part part)
{
    return part == LK_PART_DARK ? params->dark : part == LK_PART_FLAT ? params->flat : params->mask;
}

/*
 * Whether the user asks for another file than the burst had. A settings file that gives the same
 * name does not, since that file may by now hold another day's dark.
 */
static bool is_replaced(lk_stored_settings *self, lk_calibration_part part)
{
    const char *wanted = file_of(&self->settings.defaults.params, part);
    return strcmp(wanted, file_of(&self->recorded, part)) != 0 ||
           (!self->is_other_camera &&
            lk_args_assigned(self->args, lk_calibration_part_names[part]));
}

/*
 * Returns where a file is now. A master moves with its archive. A relative path counted from the
 * daemon's working folder, which usually holds the root too.
 */
static lk_path locate_file(const char *recorded, const lk_layout *layout)
{
    const lk_path folder = lk_path_of("/calibration/%s/", layout->channel);
    const char *below_root = strstr(recorded, folder.text);
    const lk_path in_root = lk_path_of("%s%s", layout->root.text, below_root ? below_root : ""),
                  beside_root =
                      lk_path_of("%s/%s", lk_path_parent(layout->root.text).text, recorded);
    if (below_root && lk_exists(in_root.text))
        return in_root;
    return *recorded && *recorded != '/' && !lk_exists(recorded) && lk_exists(beside_root.text)
               ? beside_root
               : lk_path_of("%s", recorded);
}

/* Reads the files that the user gave, together with the burst's own for the other parts. */
static bool read_files(lk_stored_settings *self, const lk_layout *layout,
                       const lk_calibration_record *record, lk_calibration **maps, lk_error *error)
{
    lk_channel_settings channel = self->settings.defaults;
    lk_channel_params *params = &channel.params;
    for (lk_calibration_part part = 0; part < LK_CALIBRATION_PARTS; part++) {
        char *file = file_of(params, part);
        if (is_replaced(self, part) || strcmp(file, LK_LATEST) == 0)
            continue;
        const lk_path own = locate_file(record->files[part] ? record->files[part] : file, layout);
        *file = '\0';
        lk_append(file, LK_FILE_NAME_SIZE, "%s", own.text);
    }
    const lk_path key = lk_path_of("%s\n%s\n%s", params->dark, params->flat, params->mask);
    const char *setting = "dark";
    if ((*maps = find_cached(self, layout->channel, key.text)))
        return true;
    if (!lk_settings_load_calibration(&channel, maps, &setting, error)) {
        lk_append(error->text, sizeof error->text,
                  "; give the file with --set %s=FILE, or go without with --set %s=", setting,
                  setting);
        return false;
    }
    add_to_cache(self, layout->channel, key.text, *maps);
    return true;
}

/* Replaces `maps`, which has the parts that are files, by one with the others too. */
static bool add_latest_masters(lk_stored_settings *self, const lk_stored_burst *burst,
                               const lk_manifest_frame *frame, lk_calibration **maps,
                               lk_error *error)
{
    lk_channel_settings channel = self->settings.defaults;
    if (!lk_uses_latest_masters(&channel.params))
        return true;
    channel.params.scoring.calibration = *maps;
    const lk_path key = lk_path_of("%s\n%d", burst->manifest_path, frame->group);
    if (!(*maps = find_cached(self, burst->channel, key.text))) {
        *maps = lk_archive_masters_choose(&self->masters, burst, frame->index, &channel, error);
        add_to_cache(self, burst->channel, key.text, *maps);
    }
    lk_calibration_unref(channel.params.scoring.calibration);
    return *maps != NULL;
}

bool lk_stored_settings_calibration(lk_stored_settings *self, const lk_stored_burst *burst,
                                    const lk_manifest *manifest, int index, lk_calibration **maps,
                                    lk_error *error)
{
    const lk_calibration_record *record =
        lk_manifest_calibration_of(manifest, &manifest->frames[index]);
    bool is_changed = false;
    for (lk_calibration_part part = 0; part < LK_CALIBRATION_PARTS; part++)
        is_changed |= is_replaced(self, part);
    const bool uses_copy = record->digest && !is_changed;
    if (uses_copy && (*maps = find_cached(self, burst->channel, record->digest)))
        return true;
    lk_layout layout = {0};
    lk_stored_calibration_locate(&layout, burst->manifest_path, manifest);
    if (!uses_copy)
        return read_files(self, &layout, record, maps, error) &&
               (!is_changed ||
                add_latest_masters(self, burst, &manifest->frames[index], maps, error));
    *maps = lk_stored_calibration_read(&layout, record, manifest->format.shape, error);
    add_to_cache(self, burst->channel, record->digest, *maps);
    return *maps != NULL;
}
