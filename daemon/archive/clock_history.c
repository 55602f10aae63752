#include "daemon/archive/clock_history.h"

#include <stdlib.h>

#include "daemon/util/clock.h"
#include "daemon/util/text.h"

static const struct {
    /* A smaller change of the offset may be only the delay between reading the two clocks. */
    int64_t min_step_ns;
} tuning = {.min_step_ns = LK_NS_PER_S / 2};

/* The name starts with a dot, so that it cannot be a channel's. */
static lk_path file_path(const lk_store *store)
{
    return lk_path_of("%s/.clock", store->layout.folders[LK_RECORDS].text);
}

static int64_t modified_ns(const struct stat *info)
{
    return info->st_mtim.tv_sec * LK_NS_PER_S + info->st_mtim.tv_nsec;
}

/* If the kernel gives no boot id, `id` stays empty and every start counts as a reboot. */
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
    return llabs(self->periods[index + 1].offset_ns - self->periods[index].offset_ns);
}

/* Merges the two periods that differ least. It keeps the smaller offset, which deletes less. */
static void merge_smallest_step(lk_clock_history *self)
{
    int smallest = 0;
    for (int i = 1; i + 1 < self->count; i++)
        smallest = step_after(self, i) < step_after(self, smallest) ? i : smallest;
    lk_clock_period *pair = &self->periods[smallest];
    pair[0].offset_ns = LK_MIN(pair[0].offset_ns, pair[1].offset_ns);
    memmove(pair + 1, pair + 2, (--self->count - smallest - 1) * sizeof *pair);
}

static void append(lk_clock_history *self, int64_t since_ns, int64_t offset_ns)
{
    if (self->count == LK_MAX_CLOCK_PERIODS)
        merge_smallest_step(self);
    self->periods[self->count++] = (lk_clock_period){since_ns, offset_ns};
}

int64_t lk_clock_history_update(lk_clock_history *self)
{
    const int64_t now_ns = lk_clock_history_running_ns(self);
    const int64_t offset_ns = lk_clock_epoch_ns() - now_ns;
    const int64_t step_ns = self->count ? offset_ns - self->periods[self->count - 1].offset_ns : 0;
    if (self->count > 0 && llabs(step_ns) < tuning.min_step_ns)
        return 0;
    append(self, now_ns, offset_ns);
    return step_ns;
}

static void parse_file(lk_clock_history *self, const json_t *json)
{
    const int64_t uptime_ns = lk_clock_read_ns(CLOCK_BOOTTIME);
    const int64_t boot_ns = lk_json_integer_at(json, "boot_ns"),
                  saved_ns = lk_json_integer_at(json, "running_ns");
    const bool is_same_boot = self->boot_id[0] && boot_ns + uptime_ns >= saved_ns &&
                              strcmp(self->boot_id, lk_json_string_at(json, "boot_id")) == 0;
    self->boot_ns = is_same_boot ? boot_ns : saved_ns - uptime_ns;
    const json_t *periods = json_object_get(json, "settings");
    for (size_t i = 0; i < json_array_size(periods); i++) {
        json_int_t since_ns, offset_ns;
        if (json_unpack(json_array_get(periods, i), "[I, I!]", &since_ns, &offset_ns) == 0)
            append(self, since_ns, offset_ns);
    }
}

/* Storing a burst modifies the journal's folder, so that folder's time dates the last burst. */
static void start_at_last_burst(lk_clock_history *self, const lk_store *stores, int count)
{
    int64_t last_ns = INT64_MIN;
    for (const lk_store *store = stores; store < stores + count; store++) {
        struct stat info;
        if (stat(lk_layout_record(&store->layout, LK_JOURNAL_NAME).text, &info) == 0)
            last_ns = LK_MAX(last_ns, modified_ns(&info));
    }
    const int64_t now_ns = lk_clock_history_running_ns(self);
    if (last_ns != INT64_MIN)
        append(self, now_ns, last_ns - now_ns);
}

void lk_clock_history_load(lk_clock_history *self, const lk_store *stores, int count)
{
    *self = (lk_clock_history){0};
    read_boot_id(self->boot_id);
    json_t *json;
    lk_load_json(file_path(stores).text, &json, &(lk_error){""});
    if (json)
        parse_file(self, json);
    json_decref(json);
    if (self->count == 0)
        start_at_last_burst(self, stores, count);
    lk_clock_history_update(self);
}

/* The caller frees the result, which is NULL if out of memory. */
static char *to_text(const lk_clock_history *self)
{
    json_t *periods = json_array();
    for (const lk_clock_period *at = self->periods; at < self->periods + self->count; at++)
        json_array_append_new(
            periods, json_pack("[I, I]", (json_int_t)at->since_ns, (json_int_t)at->offset_ns));
    json_t *json = json_pack("{s:s, s:I, s:I, s:o}", "boot_id", self->boot_id, "boot_ns",
                             (json_int_t)self->boot_ns, "running_ns",
                             (json_int_t)lk_clock_history_running_ns(self), "settings", periods);
    char *text = lk_json_dump(json);
    json_decref(json);
    return text;
}

void lk_clock_history_save(lk_clock_history *self, const lk_store *store)
{
    const lk_path path = file_path(store);
    const int64_t before_ns = lk_clock_epoch_ns();
    lk_open_folders root = {0};
    lk_error ignored;
    struct stat info;
    char *text = to_text(self);
    /* A file server dates files by its own clock, so the new file's time shows that clock's lag. */
    if (text && lk_volume_open(&store->volumes.storage[0], &root, &ignored) &&
        lk_save_in(&root, path.text, text, LK_SAVE_REPLACE, &ignored) &&
        lk_stat_in(&root, path.text, &info) == 0)
        self->file_lag_ns = LK_MAX(before_ns - modified_ns(&info), 0);
    lk_open_folders_close(&root);
    free(text);
}

int64_t lk_clock_history_earliest_ns(const lk_clock_history *self, int64_t age_ns)
{
    const int64_t start_ns = lk_clock_history_running_ns(self) - age_ns;
    int64_t earliest_ns = INT64_MAX;
    for (int i = self->count - 1; i >= 0; i--) {
        const lk_clock_period period = self->periods[i];
        /* The oldest period is assumed to reach back for ever. */
        const bool holds_start = i == 0 || period.since_ns <= start_ns;
        const int64_t first_ns = (holds_start ? start_ns : period.since_ns) + period.offset_ns;
        earliest_ns = LK_MIN(earliest_ns, first_ns);
        if (holds_start)
            break;
    }
    return earliest_ns - self->file_lag_ns;
}
