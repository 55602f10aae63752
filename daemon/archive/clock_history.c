#include "daemon/archive/clock_history.h"

#include <stdlib.h>

#include "daemon/util/clock.h"
#include "daemon/util/text.h"

/* A smaller change may be only a delay between reading the two clocks. */
static const int64_t least_step_ns = LK_NS_PER_S / 2;

/* With a dot, which no channel's name starts with. */
static lk_path note_path(const lk_store *store)
{
    return lk_path_of("%s/.clock", store->layout.folders[LK_RECORDS].text);
}

static int64_t modified_ns(const struct stat *about)
{
    return about->st_mtim.tv_sec * LK_NS_PER_S + about->st_mtim.tv_nsec;
}

/* Leaves it empty if the kernel does not say, and then every start is taken for a reboot. */
static void read_boot_id(char id[LK_BOOT_ID_SIZE])
{
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file && fscanf(file, "%39s", id) != 1)
        id[0] = '\0';
    if (file)
        fclose(file);
}

int64_t lk_clock_history_running_ns(const lk_clock_history *self)
{
    return self->boot_ns + lk_clock_read_ns(CLOCK_BOOTTIME);
}

static int64_t step_after(const lk_clock_history *self, int index)
{
    return llabs(self->settings[index + 1].offset_ns - self->settings[index].offset_ns);
}

/* Joins the two settings that differ least. The earlier time of day stands, which deletes less. */
static void forget_smallest_step(lk_clock_history *self)
{
    int least = 0;
    for (int i = 1; i + 1 < self->count; i++)
        least = step_after(self, i) < step_after(self, least) ? i : least;
    lk_clock_setting *pair = &self->settings[least];
    pair[0].offset_ns = LK_MIN(pair[0].offset_ns, pair[1].offset_ns);
    memmove(pair + 1, pair + 2, (--self->count - least - 1) * sizeof *pair);
}

static void append(lk_clock_history *self, int64_t since_ns, int64_t offset_ns)
{
    if (self->count == LK_MOST_CLOCK_SETTINGS)
        forget_smallest_step(self);
    self->settings[self->count++] = (lk_clock_setting){since_ns, offset_ns};
}

int64_t lk_clock_history_update(lk_clock_history *self)
{
    const int64_t now_ns = lk_clock_history_running_ns(self);
    const int64_t offset_ns = lk_clock_epoch_ns() - now_ns;
    const int64_t step_ns = self->count ? offset_ns - self->settings[self->count - 1].offset_ns : 0;
    if (self->count > 0 && llabs(step_ns) < least_step_ns)
        return 0;
    append(self, now_ns, offset_ns);
    return step_ns;
}

static void read_note(lk_clock_history *self, const json_t *note)
{
    const int64_t uptime_ns = lk_clock_read_ns(CLOCK_BOOTTIME);
    const int64_t boot_ns = lk_json_integer_at(note, "boot_ns"),
                  noted_ns = lk_json_integer_at(note, "running_ns");
    const bool is_same_boot = self->boot_id[0] && boot_ns + uptime_ns >= noted_ns &&
                              strcmp(self->boot_id, lk_json_string_at(note, "boot_id")) == 0;
    self->boot_ns = is_same_boot ? boot_ns : noted_ns - uptime_ns;
    const json_t *settings = json_object_get(note, "settings");
    for (size_t i = 0; i < json_array_size(settings); i++) {
        json_int_t since_ns, offset_ns;
        if (json_unpack(json_array_get(settings, i), "[I, I!]", &since_ns, &offset_ns) == 0)
            append(self, since_ns, offset_ns);
    }
}

/* Every burst that is stored passes through its channel's journal. */
static void start_at_last_burst(lk_clock_history *self, const lk_store *stores, int count)
{
    int64_t last_ns = INT64_MIN;
    for (const lk_store *store = stores; store < stores + count; store++) {
        struct stat about;
        const lk_path records = lk_layout_channel(&store->layout, LK_RECORDS);
        if (stat(lk_path_of("%s/journal", records.text).text, &about) == 0)
            last_ns = LK_MAX(last_ns, modified_ns(&about));
    }
    const int64_t now_ns = lk_clock_history_running_ns(self);
    if (last_ns != INT64_MIN)
        append(self, now_ns, last_ns - now_ns);
}

void lk_clock_history_load(lk_clock_history *self, const lk_store *stores, int count)
{
    *self = (lk_clock_history){0};
    read_boot_id(self->boot_id);
    json_t *note;
    lk_load_json(note_path(stores).text, &note, &(lk_error){""});
    if (note)
        read_note(self, note);
    json_decref(note);
    if (self->count == 0)
        start_at_last_burst(self, stores, count);
    lk_clock_history_update(self);
}

/* To be freed. NULL if out of memory. */
static char *note_text(const lk_clock_history *self)
{
    json_t *settings = json_array();
    for (const lk_clock_setting *at = self->settings; at < self->settings + self->count; at++)
        json_array_append_new(
            settings, json_pack("[I, I]", (json_int_t)at->since_ns, (json_int_t)at->offset_ns));
    json_t *note = json_pack("{s:s, s:I, s:I, s:o}", "boot_id", self->boot_id, "boot_ns",
                             (json_int_t)self->boot_ns, "running_ns",
                             (json_int_t)lk_clock_history_running_ns(self), "settings", settings);
    char *text = note ? lk_json_dump(note) : NULL;
    json_decref(note);
    return text;
}

void lk_clock_history_save(lk_clock_history *self, const lk_store *store)
{
    const lk_path path = note_path(store);
    const int64_t before_ns = lk_clock_epoch_ns();
    lk_open_folders root = {0};
    lk_error ignored;
    struct stat about;
    char *text = note_text(self);
    /* A file server dates files by its own clock. */
    if (text && lk_volume_open(&store->site.places[0], &root, &ignored) &&
        lk_save_in(&root, path.text, text, LK_SAVE_REPLACE, &ignored) &&
        lk_stat_in(&root, path.text, &about) == 0)
        self->file_lag_ns = LK_MAX(before_ns - modified_ns(&about), 0);
    lk_open_folders_close(&root);
    free(text);
}

int64_t lk_clock_history_earliest_ns(const lk_clock_history *self, int64_t age_ns)
{
    const int64_t start_ns = lk_clock_history_running_ns(self) - age_ns;
    int64_t earliest_ns = INT64_MAX;
    for (int i = self->count - 1; i >= 0; i--) {
        const lk_clock_setting setting = self->settings[i];
        /* The oldest setting is taken to have held before it, too. */
        const bool holds_start = i == 0 || setting.since_ns <= start_ns;
        const int64_t first_ns = (holds_start ? start_ns : setting.since_ns) + setting.offset_ns;
        earliest_ns = LK_MIN(earliest_ns, first_ns);
        if (holds_start)
            break;
    }
    return earliest_ns - self->file_lag_ns;
}
