#include "daemon/archive/stored_masters.h"

#include <stdlib.h>

#include "daemon/archive/stored_calibration.h"
#include "daemon/archive/stored_file.h"

/* The longest pause within a series. It is enough to tune a filter or to open the dome. */
static const double max_series_pause_s = 10 * 60;

/* A morning's darks may lie in the folder before that of the latest burst. */
enum { RECENT_DAYS = 2 };

int64_t lk_master_series_add(lk_master_series *self, lk_kind kind, double time_s)
{
    if (kind == LK_DARK || kind == LK_FLAT) {
        self->number += !self->is_open || fabs(time_s - self->last_s) > max_series_pause_s;
        self->last_s = time_s;
        self->is_open = true;
    }
    self->is_open &= kind != LK_SCIENCE;
    return self->number;
}

/* Building */

typedef struct burst_source {
    const lk_master_build *build;
    const lk_manifest_frame *frames[LK_MAX_FRAMES]; /* those that have a file */
    void *pixels;
    lk_fits_reader *reader; /* It stays open for all the frames of a cube. */
    const char *reader_path;
} burst_source;

static bool read_frame(void *context, int number, lk_frame *frame, lk_error *error)
{
    burst_source *self = context;
    const lk_manifest_frame *entry = self->frames[number];
    if (self->build->stopping && *self->build->stopping)
        return lk_fail(error, "the daemon is stopping");
    if (!lk_text_equal(entry->path, self->reader_path)) {
        lk_fits_close(self->reader);
        self->reader = lk_fits_open(entry->path, error);
        self->reader_path = entry->path;
    }
    if (!self->reader)
        return lk_fail_prefix(error, "%s", entry->path);
    *frame = (lk_frame){self->build->manifest->format, lk_fits_images(self->reader)->pixel_layout,
                        .index = entry->index};
    return lk_stored_file_read(self->reader, entry, self->pixels, frame, error) ||
           lk_fail_prefix(error, "%s", entry->path);
}

/* A burst that has gained late frames gets new masters, beside the earlier ones. */
static lk_path path_of(const burst_source *self, const lk_master_result *result)
{
    const lk_master_build *build = self->build;
    lk_path path = lk_path_parent(self->frames[0]->path);
    if (!build->layout)
        return path;
    path = lk_path_of("%s/%s/%s", lk_layout_calibration(build->layout).text,
                      basename(lk_path_parent(path.text).text), build->manifest->name);
    if (result->group_count > 1)
        lk_append(path.text, sizeof path.text, LK_GROUP_MARK "%d", result->group);
    if (build->manifest->revision > 1)
        lk_append(path.text, sizeof path.text, "+r%d", build->manifest->revision);
    lk_append(path.text, sizeof path.text, ".%s.fits", lk_kind_names[result->master.kind]);
    return path;
}

/* A file that is there already is from a build of this burst which a crash cut short. */
static bool take_master(void *context, lk_master_result *result, lk_error *error)
{
    const burst_source *self = context;
    const lk_master_build *build = self->build;
    lk_master_frame *master = &result->master;
    if (!master->pixels ||
        !lk_master_set_prepare(build->set, master, build->series, &result->remark)) {
        build->report(build, result, NULL);
        return true;
    }
    const lk_path path = path_of(self, result);
    const lk_view image = lk_view_of(master->pixels, (lk_format){master->setup.shape, LK_FLOAT32});
    if (build->layout &&
        !lk_master_image_save(&build->layout->opened, path.text, image,
                              lk_master_frame_cards(master), LK_SAVE_REPLACE, error))
        return false;
    lk_error problem;
    const bool is_added = lk_master_set_add(build->set, master, path.text, build->series, &problem);
    if (!is_added)
        result->remark = problem;
    build->report(build, result, is_added ? path.text : NULL);
    return true;
}

bool lk_stored_masters_build(const lk_master_build *build, lk_error *error)
{
    const lk_manifest *manifest = build->manifest;
    burst_source self = {build,
                         .pixels = lk_alloc_zeroed(lk_format_bytes(manifest->format), error)};
    lk_master_source source = {manifest->kind, .saturation = build->saturation, .read = read_frame,
                               .take = take_master, .context = &self};
    for (int i = 0; i < LK_MIN(manifest->frame_count, LK_MAX_FRAMES); i++)
        if (manifest->frames[i].path)
            self.frames[source.count++] = &manifest->frames[i];
    const bool ok = self.pixels && lk_master_frames_combine(&source, error);
    lk_fits_close(self.reader);
    free(self.pixels);
    return ok;
}

/* The list of the masters in use. Its paths start at the day, so the archive may be moved. */

static lk_path list_path(const lk_layout *layout)
{
    return lk_path_of("%s/latest.json", lk_layout_calibration(layout).text);
}

static lk_path marker_path(const lk_layout *layout, const lk_burst_address *address)
{
    return lk_path_of("%s/%s/%s", lk_layout_record(layout, "masters").text, address->day,
                      address->name);
}

bool lk_stored_masters_has_done(const lk_layout *layout, const lk_burst_address *address)
{
    return lk_exists(marker_path(layout, address).text);
}

bool lk_stored_masters_save(const lk_layout *layout, const lk_master_set *set,
                            const lk_burst_address *done, lk_error *error)
{
    json_t *list = json_pack("{s:[], s:[]}", "dark", "flat");
    bool ok = list != NULL;
    for (int i = 0; ok && i < set->list.count; i++) {
        const char *file = lk_master_set_file(set, i);
        ok = json_array_append_new(
                 json_object_get(list, lk_kind_names[set->masters[i].kind]),
                 json_string(file + strlen(lk_path_ancestor(file, 2).text) + 1)) == 0;
    }
    char *text = ok ? lk_json_dump(list) : NULL;
    ok = text ? lk_save_in(&layout->opened, list_path(layout).text, text, LK_SAVE_REPLACE, error)
              : lk_fail_memory(error);
    free(text);
    json_decref(list);
    return ok &&
           lk_save_in(&layout->opened, marker_path(layout, done).text, "", LK_SAVE_REPLACE, error);
}

/* The darks come first, since each new one has the flats made again. */
bool lk_stored_masters_load(const lk_layout *layout, lk_master_set *set, lk_error *error)
{
    json_t *list;
    bool ok = lk_load_json_in(&layout->opened, list_path(layout).text, &list, error);
    for (lk_kind kind = LK_DARK; kind <= LK_FLAT; kind++) {
        const json_t *files = json_object_get(list, lk_kind_names[kind]);
        for (size_t i = 0; i < json_array_size(files); i++) {
            const char *file = json_string_value(json_array_get(files, i));
            const lk_path path =
                lk_path_of("%s/%s", lk_layout_calibration(layout).text, file ? file : "");
            lk_master_frame master;
            ok &= lk_master_frame_load(&master, path.text, error) &&
                  lk_master_set_add(set, &master, path.text, 0, error);
        }
    }
    json_decref(list);
    return ok;
}

static int earlier_first(const void *left, const void *right)
{
    const lk_stored_burst *a = left, *b = right;
    const int by_time = strcmp(a->time, b->time);
    return by_time ? by_time : strverscmp(a->address.name, b->address.name);
}

static void order_untimed(lk_stored_bursts *bursts)
{
    for (lk_stored_burst *burst = bursts->at; burst < bursts->at + bursts->count; burst++) {
        struct stat info;
        if (!burst->time[0] && stat(burst->manifest_path, &info) == 0)
            lk_time_format(burst->time, info.st_mtim.tv_sec, info.st_mtim.tv_nsec, 9);
    }
    if (bursts->count > 0)
        qsort(bursts->at, bursts->count, sizeof *bursts->at, earlier_first);
}

static int is_day_entry(const struct dirent *entry)
{
    return lk_is_day(entry->d_name);
}

void lk_stored_masters_list_recent(const char *folder, const char *last_day,
                                   lk_stored_bursts *bursts)
{
    struct dirent **days = NULL;
    const int all = scandir(folder, &days, is_day_entry, alphasort);
    lk_path recent[RECENT_DAYS];
    char *paths[RECENT_DAYS];
    int count = 0;
    for (int i = all - 1; i >= 0; i--) {
        if (count < RECENT_DAYS && (!last_day || strcmp(days[i]->d_name, last_day) <= 0)) {
            recent[count] = lk_path_of("%s/%s", folder, days[i]->d_name);
            paths[count] = recent[count].text;
            count++;
        }
        free(days[i]);
    }
    free(days);
    *bursts = (lk_stored_bursts){0};
    if (count > 0) /* It fails if the folders are empty, and so then is the list. */
        lk_stored_bursts_list(bursts, paths, count, (lk_burst_filter){0}, &(lk_error){""});
    order_untimed(bursts);
}
