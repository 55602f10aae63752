#include "tools/lucky/input/archive_masters.h"

#include <stdlib.h>

#include "daemon/archive/stored_frames.h"
#include "daemon/archive/stored_masters.h"
#include "daemon/util/log.h"
#include "tools/lucky/display.h"

/* The masters of the first `done` bursts of a listing. */
typedef struct replay {
    lk_master_set set;
    lk_master_series series;
    size_t done;
    size_t built_until; /* just after the last of them that was a dark or a flat */
    lk_master_choice choice;
} replay;

struct lk_archive_masters {
    lk_archive_masters *next;
    lk_path folder; /* of the channel's manifests */
    char day[LK_DAY_SIZE];
    lk_stored_bursts bursts;
    replay so_far, whole_day;
};

static void reset(replay *self)
{
    lk_master_set_clear(&self->set);
    lk_calibration_unref(self->choice.previous);
    *self = (replay){0};
}

static void forget_day(lk_archive_masters *self)
{
    reset(&self->so_far);
    reset(&self->whole_day);
    lk_stored_bursts_free(&self->bursts);
}

void lk_archive_masters_free(lk_archive_masters *self)
{
    for (lk_archive_masters *next; self; self = next) {
        next = self->next;
        forget_day(self);
        free(self);
    }
}

static lk_archive_masters *find_channel(lk_archive_masters **list, const lk_stored_burst *burst,
                                        lk_error *error)
{
    const lk_path folder = lk_path_ancestor(burst->manifest_path, LK_MANIFEST_DEPTH - 1);
    while (*list && strcmp((*list)->folder.text, folder.text) != 0)
        list = &(*list)->next;
    if (!*list && !(*list = lk_alloc_zeroed(sizeof **list, error)))
        return NULL;
    lk_archive_masters *self = *list;
    if (!self->folder.text[0] || strcmp(self->day, burst->address.day) != 0) {
        forget_day(self);
        self->folder = folder;
        memcpy(self->day, burst->address.day, sizeof self->day);
        lk_stored_masters_list_recent(folder.text, self->day, &self->bursts);
    }
    return self;
}

static void report(const lk_master_build *build, const lk_master_result *result, const char *path)
{
    if (result->remark.text[0])
        lk_log(LK_WARNING, "the %s of burst %s%s: %s", lk_kind_names[result->master.kind],
               build->manifest->name, path ? "" : " is not used", result->remark.text);
}

/* Takes in the bursts before `end`. Going back past a dark or a flat means starting again. */
static bool advance(replay *self, const lk_stored_bursts *bursts, size_t end,
                    const lk_channel_settings *settings, lk_error *error)
{
    const lk_channel_params *params = &settings->params;
    if (end < self->built_until)
        reset(self);
    self->set.max_extra_bytes = lk_memory_master_bytes(lk_settings_memory(settings, false));
    if (!lk_master_set_use_files(&self->set, params->scoring.calibration, error))
        return false;
    for (; self->done < end; self->done++) {
        const lk_stored_burst *burst = &bursts->at[self->done];
        const int64_t series =
            lk_master_series_add(&self->series, burst->kind, lk_time_seconds(burst->time));
        if (burst->kind != LK_DARK && burst->kind != LK_FLAT)
            continue;
        lk_show_progress("bursts searched for darks and flats", (int64_t)self->done, (int64_t)end);
        lk_manifest *manifest = lk_stored_burst_read(burst, error);
        const lk_master_build build = {&self->set, .manifest = manifest, .series = series,
                                       .saturation = params->scoring.saturation, .report = report};
        const bool ok = manifest && lk_stored_masters_build(&build, error);
        lk_manifest_unref(manifest);
        if (!ok)
            return false;
        self->built_until = self->done + 1;
    }
    return true;
}

/* The burst's first frame has the cards that the sender did not repeat. */
static bool read_setup(const lk_stored_burst *burst, int index, lk_master_setup *setup,
                       lk_error *error)
{
    lk_stored_frames frames = {0};
    bool ok = lk_stored_frames_open(&frames, burst, error), has_first = false, has_own = false;
    for (int i = 0; ok && !has_own && i < frames.manifest->frame_count; i++) {
        const lk_manifest_frame *entry = &frames.manifest->frames[i];
        lk_frame frame;
        has_own = entry->path && entry->group == frames.manifest->frames[index].group;
        if (!entry->path || (has_first && !has_own) ||
            !(ok = lk_stored_frames_read(&frames, i, NULL, &frame, error)))
            continue;
        if (!has_first)
            *setup = lk_master_setup_unstated(&frame);
        lk_master_setup_update(setup, frame.cards);
        has_first = true;
    }
    lk_stored_frames_close(&frames);
    return ok && (has_first || lk_fail(error, "it has no frames left"));
}

lk_calibration *lk_archive_masters_choose(lk_archive_masters **list, const lk_stored_burst *burst,
                                          int index, const lk_channel_settings *settings,
                                          lk_error *error)
{
    lk_master_setup setup;
    lk_archive_masters *self = find_channel(list, burst, error);
    if (!self || !read_setup(burst, index, &setup, error))
        return NULL;
    size_t place = 0;
    while (place < self->bursts.count &&
           !lk_burst_address_equal(&self->bursts.at[place].address, &burst->address))
        place++;
    replay *const replays[] = {&self->so_far, &self->whole_day};
    for (int i = 0; i < LK_LENGTH(replays); i++) {
        replay *each = replays[i];
        if (!advance(each, &self->bursts, i == 0 ? place : self->bursts.count, settings, error))
            return NULL;
        lk_calibration *maps =
            lk_master_list_choose(&each->set.list, &settings->params, &setup, &each->choice);
        if (!each->choice.missing.text[0] && (maps || lk_fail_memory(error)))
            return maps;
        lk_calibration_unref(maps);
    }
    lk_error_set(error,
                 "its day and the one before have %s; give a file with --set dark=FILE or "
                 "flat=FILE, or none with dark= or flat=",
                 self->whole_day.choice.missing.text);
    if (self->whole_day.set.dropped > 0)
        lk_append(error->text, sizeof error->text, "; or raise memory_mib, to hold more masters");
    return NULL;
}
