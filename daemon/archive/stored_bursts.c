#include "daemon/archive/stored_bursts.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/archive/relocate.h"
#include "daemon/pipeline/statistics.h"
#include "daemon/util/text.h"

enum {
    HEAD_BYTES = 4096,                 /* normally holds all of a manifest up to its `frames` */
    MAX_MANIFEST_BYTES = 64 << 20,     /* a larger file is not a manifest */
    DAY_DEPTH = LK_MANIFEST_DEPTH - 1, /* CHANNEL/DAY, below the folder of manifests */
};

/* Returns NULL for a file that was cut short or reformatted, or has a very long head. */
static json_t *read_head(int fd, off_t size)
{
    static const char mark[] = ", \"frames\": [", end[] = "}\n";
    char text[HEAD_BYTES] = "", last[sizeof end] = "";
    const bool is_whole = pread(fd, last, strlen(end), size - (off_t)strlen(end)) > 0 &&
                          strcmp(last, end) == 0 && pread(fd, text, sizeof text - 1, 0) > 0;
    char *frames = is_whole ? strstr(text, mark) : NULL;
    if (!frames)
        return NULL;
    memcpy(frames, end, sizeof end);
    json_t *head = json_loads(text, 0, NULL);
    if (json_object_get(head, "quality") && json_object_get(head, "counts"))
        return head;
    json_decref(head);
    return NULL;
}

bool lk_load_manifest_head(const char *path, json_t **head, lk_error *error)
{
    struct stat info;
    const int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    *head = NULL;
    if (fd >= 0 && (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode) ||
                    info.st_size > MAX_MANIFEST_BYTES || (*head = read_head(fd, info.st_size)))) {
        close(fd);
        return true;
    }
    const bool ok = lk_load_json_from(fd, path, head, error);
    json_object_del(*head, "frames");
    return ok;
}

bool lk_is_day(const char *text)
{
    return strlen(text) == LK_DAY_SIZE - 1 && !text[strspn(text, "0123456789")];
}

static bool is_manifest_name(const char *name)
{
    return name[0] != '.' && lk_text_equal(strrchr(name, '.'), ".json");
}

static bool is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

/* One call of `lk_stored_bursts_list`. */
typedef struct search {
    lk_stored_bursts *found; /* NULL to look only for days' folders */
    lk_burst_filter filter;
    json_t *channels, *days; /* sets of those that were met, whether or not they pass the filter */
    lk_path *day_folder;     /* gets that of any manifest that is met; or NULL */
} search;

static void add_problem(const search *self, const char *path, const char *reason)
{
    if (self->found)
        json_array_append_new(self->found->problems,
                              lk_json_text(lk_path_of("%s: %s", path, reason).text));
}

static bool passes(const search *self, const char *channel, const char *day)
{
    json_object_set_new(self->channels, channel, json_true());
    if (self->filter.channel && strcmp(self->filter.channel, channel) != 0)
        return false;
    json_object_set_new(self->days, day, json_true());
    return !self->filter.day || strcmp(self->filter.day, day) == 0;
}

/*
 * Returns the revision that a file of this name holds, or 0 if it is not named after the burst.
 * Revision 2 of burst x and revision 1 of burst x.r2 have one file name, so the contents decide.
 */
static int revision_of(const char *file, const char *name)
{
    const char *rest = lk_text_after(file, name), *digits = rest ? lk_text_after(rest, ".r") : NULL;
    if (!digits)
        return lk_text_equal(rest, ".json");
    char *end;
    const long revision = strtol(digits, &end, 10);
    return strcmp(end, ".json") == 0 && revision > 1 && revision < INT_MAX ? (int)revision : 0;
}

static bool describe(const lk_manifest *head, const char *path, lk_stored_burst *burst,
                     lk_error *error)
{
    const lk_path folder = lk_path_parent(path);
    *burst = (lk_stored_burst){.revision = revision_of(basename(path), head->name),
                               .kind = head->kind,
                               .format = head->format,
                               .bayer = head->bayer,
                               .was_not_followed = head->not_followed != NULL,
                               .group_count = head->group_count,
                               .counts = head->counts,
                               .quality = head->ranking.quality,
                               .seeing = head->seeing};
    lk_append(burst->channel, sizeof burst->channel, "%s", head->channel);
    lk_append(burst->address.name, sizeof burst->address.name, "%s", head->name);
    if (head->leader && lk_is_id(head->leader))
        lk_append(burst->leader, sizeof burst->leader, "%s", head->leader);
    if (head->time)
        lk_time_parse(head->time, burst->time);
    if (lk_is_day(basename(folder.text)))
        lk_append(burst->address.day, LK_DAY_SIZE, "%s", basename(folder.text));
    else /* The manifest was copied out of its archive. */
        lk_append(burst->address.day, LK_DAY_SIZE, "%.4s%.2s%.2s", burst->time, burst->time + 5,
                  burst->time + 8);
    if (!lk_is_id(head->channel) || !lk_is_id(head->id) || head->counts.expected < 1 ||
        head->counts.expected > LK_MAX_FRAMES)
        return lk_fail(error, "its channel, id or count of frames is damaged");
    return burst->revision || lk_fail(error, "it is not named after its burst, %s", head->name);
}

/* Fills all of `burst` but its `manifest_path`. */
static bool read_summary(const char *path, lk_stored_burst *burst, lk_error *error)
{
    json_t *json;
    if (!lk_load_manifest_head(path, &json, error))
        return false;
    json_object_set_new(json, "frames", json_pack("[{}]")); /* The parser needs one. */
    lk_manifest *head = lk_manifest_parse(json, error);
    const bool ok = head && describe(head, path, burst, error);
    lk_manifest_unref(head);
    json_decref(json);
    return ok || lk_fail_prefix(error, "unreadable manifest");
}

static void append(const search *self, lk_stored_burst burst, const char *path)
{
    lk_stored_bursts *list = self->found;
    if (list->count == list->capacity) {
        const size_t capacity = 2 * list->count + 16;
        lk_stored_burst *larger = reallocarray(list->at, capacity, sizeof burst);
        if (larger) {
            list->at = larger;
            list->capacity = capacity;
        }
    }
    if (list->count < list->capacity && (burst.manifest_path = strdup(path)))
        list->at[list->count++] = burst;
    else
        add_problem(self, path, "out of memory");
}

/* Adds one revision of a manifest, and describes it in `burst`. Fails if it is damaged. */
static bool add_revision(const search *self, const char *path, lk_stored_burst *burst)
{
    lk_error error;
    if (!read_summary(path, burst, &error)) {
        add_problem(self, path, error.text);
        return false;
    }
    if (passes(self, burst->channel, burst->address.day))
        append(self, *burst, path);
    return true;
}

static void add_with_later_revisions(const search *self, const char *path)
{
    lk_stored_burst given, later;
    if (!add_revision(self, path, &given))
        return;
    for (int revision = given.revision + 1;; revision++) {
        const lk_path next =
            lk_path_of("%s/%s.r%d.json", lk_path_parent(path).text, given.address.name, revision);
        if (!lk_exists(next.text) ||
            (read_summary(next.text, &later, &(lk_error){0}) && later.revision != revision))
            return;
        add_revision(self, next.text, &later);
    }
}

/* Searches `folder` and `depth` levels below it. Returns whether it met a day with a manifest. */
/* NOLINTNEXTLINE(misc-no-recursion): two levels deep */
static bool search_folder(const search *self, const char *folder, int depth)
{
    DIR *listing = opendir(folder);
    if (!listing) {
        if (errno != ENOTDIR && errno != ENOENT)
            add_problem(self, folder, strerror(errno));
        return false;
    }
    bool met = false;
    for (const struct dirent *item; (self->found || !met) && (item = readdir(listing));) {
        const lk_path path = lk_path_of("%s/%s", folder, item->d_name);
        if (lk_is_day(basename(folder)) && is_manifest_name(item->d_name)) {
            met = true;
            if (self->day_folder)
                *self->day_folder = lk_path_of("%s", folder);
            if (!self->found ||
                !passes(self, basename(lk_path_parent(folder).text), basename(folder)))
                break;
            add_revision(self, path.text, &(lk_stored_burst){0});
        } else if (depth > 0 && item->d_name[0] != '.' && item->d_type != DT_REG) {
            met |= search_folder(self, path.text, depth - 1);
        }
    }
    closedir(listing);
    return met;
}

bool lk_find_in_root(lk_path *folder)
{
    static const char *const names[] = {"manifests", "good",          "bad", "denoised",
                                        "stacked",   "reconstructed", NULL};
    lk_path manifests = lk_path_of("%s/manifests", folder->text);
    for (int steps = 0; steps <= DAY_DEPTH && !is_folder(manifests.text); steps++) {
        const lk_path above = lk_path_ancestor(folder->text, steps);
        if (lk_name_find(names, basename(above.text)) >= 0)
            manifests = lk_path_of("%s/manifests%s", lk_path_ancestor(above.text, 1).text,
                                   folder->text + strlen(above.text));
    }
    if (!is_folder(manifests.text))
        return false;
    *folder = manifests;
    return true;
}

static bool search_path(const search *self, const char *given, lk_error *error)
{
    lk_path path;
    if (!realpath(given, path.text))
        return lk_fail_errno(error, "cannot read %s", given);
    if (!is_folder(path.text)) {
        if (!is_manifest_name(basename(path.text)))
            return lk_fail(error, "%s is not a folder or a manifest", given);
        if (self->found)
            add_with_later_revisions(self, path.text);
        if (self->day_folder)
            *self->day_folder = lk_path_parent(path.text);
        return true;
    }
    const bool is_in_root = lk_find_in_root(&path);
    if (access(path.text, R_OK | X_OK) != 0)
        return lk_fail_errno(error, "cannot read %s", path.text);
    return search_folder(self, path.text, DAY_DEPTH) || is_in_root ||
           lk_fail(error, "%s holds no manifests", given);
}

bool lk_is_archive(const char *path)
{
    return search_path(&(search){0}, path, &(lk_error){0});
}

bool lk_find_manifests(const char *path, lk_path *manifests)
{
    lk_path day = {""};
    search_path(&(search){.day_folder = &day}, path, &(lk_error){0});
    *manifests = lk_path_ancestor(day.text, DAY_DEPTH);
    return lk_is_day(basename(day.text));
}

static int compare_folders(const lk_stored_burst *a, const lk_stored_burst *b)
{
    const size_t length = basename(a->manifest_path) - a->manifest_path,
                 other = basename(b->manifest_path) - b->manifest_path;
    return length == other ? strncmp(a->manifest_path, b->manifest_path, length)
                           : (int)length - (int)other;
}

/* Returns 0 for revisions of one burst. */
static int compare_identities(const lk_stored_burst *a, const lk_stored_burst *b)
{
    int order = strverscmp(a->address.name, b->address.name);
    order = order ? order : strcmp(a->channel, b->channel);
    return order ? order : compare_folders(a, b);
}

static int latest_revision_first(const void *left, const void *right)
{
    const lk_stored_burst *a = left, *b = right;
    const int order = compare_identities(a, b);
    return order ? order : b->revision - a->revision;
}

static const char *time_or_date(const lk_stored_burst *burst, char date[LK_TIME_SIZE])
{
    const char *day = burst->address.day;
    if (burst->time[0])
        return burst->time;
    snprintf(date, LK_TIME_SIZE, "%.4s-%.2s-%.2s", day, day + 4, day + 6);
    return date;
}

static int earliest_first(const void *a, const void *b)
{
    char dates[2][LK_TIME_SIZE];
    const int order = strcmp(time_or_date(a, dates[0]), time_or_date(b, dates[1]));
    return order ? order : compare_identities(a, b);
}

int lk_stored_bursts_best_first(const void *left, const void *right)
{
    const lk_stored_burst *a = left, *b = right;
    int order = lk_compare_numbers(-a->seeing.r0_cm, -b->seeing.r0_cm);
    order = order ? order
                  : lk_compare_numbers(a->seeing.lambda_over_r0_px, b->seeing.lambda_over_r0_px);
    return order ? order : lk_compare_numbers(-a->quality, -b->quality);
}

static void keep_latest_revisions(lk_stored_bursts *self)
{
    size_t kept = 1;
    qsort(self->at, self->count, sizeof *self->at, latest_revision_first);
    for (size_t i = 1; i < self->count; i++) {
        if (compare_identities(&self->at[i], &self->at[kept - 1]) == 0)
            free(self->at[i].manifest_path);
        else
            self->at[kept++] = self->at[i];
    }
    self->count = kept;
}

static bool fail_for_no_bursts(const search *self, const char *path, lk_error *error)
{
    const lk_burst_filter filter = self->filter;
    const char *name, *first = NULL, *last = NULL;
    json_t *value;
    json_object_foreach (self->days, name, value) {
        first = !first || strcmp(name, first) < 0 ? name : first;
        last = !last || strcmp(name, last) > 0 ? name : last;
    }
    if (first && filter.day)
        return lk_fail(error, "%s has no burst of day %s%s%s; its days go from %s to %s", path,
                       filter.day, filter.channel ? " in channel " : "",
                       filter.channel ? filter.channel : "", first, last);
    if (!filter.channel || json_object_size(self->channels) == 0)
        return lk_fail(error, "%s holds no bursts", path);
    lk_error_set(error, "%s has no burst of channel %s; its channels are:", path, filter.channel);
    json_object_foreach (self->channels, name, value)
        lk_append(error->text, sizeof error->text, " %s", name);
    return false;
}

bool lk_stored_bursts_list(lk_stored_bursts *self, char *const *paths, int count,
                           lk_burst_filter filter, lk_error *error)
{
    *self = (lk_stored_bursts){.problems = json_array()};
    const search all = {self, filter, .channels = json_object(), .days = json_object()};
    bool ok = (self->problems && all.channels && all.days) || lk_fail_memory(error);
    if (filter.day && !lk_is_day(filter.day))
        ok = lk_fail(error, "a day is written YYYYMMDD, not %s", filter.day);
    for (int i = 0; ok && i < count; i++)
        ok = search_path(&all, paths[i], error);
    if (ok && self->count > 0) {
        keep_latest_revisions(self);
        qsort(self->at, self->count, sizeof *self->at, earliest_first);
    } else if (ok && json_array_size(self->problems) == 0) {
        self->is_empty = true;
        ok = fail_for_no_bursts(&all, count == 1 ? paths[0] : "the input", error);
    }
    json_decref(all.channels);
    json_decref(all.days);
    return ok;
}

void lk_stored_bursts_free(lk_stored_bursts *self)
{
    for (size_t i = 0; i < self->count; i++)
        free(self->at[i].manifest_path);
    free(self->at);
    json_decref(self->problems);
    *self = (lk_stored_bursts){0};
}

/* Locating a file takes several system calls, so it is done once for good/ and once for bad/. */
static bool locate_frames(lk_manifest *manifest, const char *manifest_path, lk_error *error)
{
    struct {
        lk_path listed, found;
    } folders[2] = {0};
    for (int i = 0; i < manifest->frame_count; i++) {
        lk_manifest_frame *frame = &manifest->frames[i];
        if (!frame->path)
            continue;
        const int side = lk_manifest_frame_is_bad(frame);
        const lk_path listed = lk_path_parent(frame->path);
        if (strcmp(listed.text, folders[side].listed.text) != 0) {
            folders[side].listed = listed;
            folders[side].found = lk_path_parent(lk_locate_frame(manifest_path, frame->path).text);
        }
        const lk_path path = lk_path_of("%s/%s", folders[side].found.text, basename(frame->path));
        if (strcmp(path.text, frame->path) != 0 &&
            !lk_manifest_set_string(manifest, &frame->path, path.text))
            return lk_fail_memory(error);
    }
    return true;
}

lk_manifest *lk_stored_burst_read(const lk_stored_burst *self, lk_error *error)
{
    lk_manifest *manifest = lk_manifest_read(self->manifest_path, error);
    if (manifest && lk_manifest_validate(manifest, error) &&
        ((lk_format_equal(manifest->format, self->format) &&
          manifest->frame_count == self->counts.expected) ||
         lk_fail(error, "it changed while it was being read")) &&
        locate_frames(manifest, self->manifest_path, error))
        return manifest;
    lk_manifest_unref(manifest);
    lk_error_prefix(error, "%s", self->manifest_path);
    return NULL;
}

bool lk_stored_burst_layout(const lk_stored_burst *self, lk_layout *layout, lk_error *error)
{
    lk_output output = {0};
    lk_append(output.root, sizeof output.root, "%s/", lk_locate_root(self->manifest_path).text);
    return lk_layout_init(layout, &output, self->channel, error);
}
