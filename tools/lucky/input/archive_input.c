#include "tools/lucky/input/archive_input.h"

#include <stdlib.h>
#include <time.h>

#include "tools/lucky/input/listing.h"

/* Synchronised cameras' bursts begin at most this far apart, as in follower_selection.c. */
static const double same_time_s = 1;

static lk_burst_filter filter_of(const lk_args *args)
{
    return args ? (lk_burst_filter){lk_args_get(args, "channel"), lk_args_get(args, "day")}
                : (lk_burst_filter){0};
}

bool lk_args_check_filter(const lk_args *args)
{
    const lk_burst_filter filter = filter_of(args);
    if (filter.day && !lk_is_day(filter.day))
        return lk_fail_logged("--day must be YYYYMMDD, such as 20260314");
    if (filter.channel && !lk_is_id(filter.channel))
        return lk_fail_logged("--channel must be a channel's name: " LK_ID_RULE);
    for (int i = 0; (filter.day || filter.channel) && i < args->operand_count; i++)
        if (lk_exists(args->operands[i]) && !lk_is_archive(args->operands[i]))
            return lk_fail_logged("--channel and --day choose among an archive's bursts, and %s is "
                                  "not an archive",
                                  args->operands[i]);
    return true;
}

bool lk_is_archive_operand(const char *path, const lk_args *args)
{
    const lk_burst_filter filter = filter_of(args);
    return (filter.channel || filter.day || !lk_has_input_files(path)) && lk_is_archive(path);
}

bool lk_args_have_archive(const lk_args *args)
{
    for (int i = 0; i < args->operand_count; i++)
        if (lk_is_archive_operand(args->operands[i], args))
            return true;
    return false;
}

/* Works like `realpath` on a path whose last components need not exist yet. */
/* NOLINTNEXTLINE(misc-no-recursion): once for each of those */
static lk_path resolve(const char *path)
{
    lk_path real;
    if (realpath(path, real.text))
        return real;
    if (strcmp(lk_path_parent(path).text, path) == 0) /* The working folder has been removed. */
        return lk_path_of("%s", path);
    const lk_path parent = resolve(lk_path_parent(path).text);
    const char *name = basename(path);
    if (strcmp(name, "..") == 0)
        return lk_path_parent(parent.text);
    return !*name || strcmp(name, ".") == 0 ? parent : lk_path_of("%s/%s", parent.text, name);
}

static bool is_within(const char *real_path, const char *folder)
{
    const char *rest = lk_text_after(real_path, resolve(folder).text);
    return rest && (*rest == '/' || !*rest);
}

static bool is_part_of_archive(const char *real_path, const char *manifests)
{
    lk_output output = {0};
    lk_path root, folders[LK_FOLDERS];
    bool is_named[LK_FOLDERS];
    lk_append(output.root, sizeof output.root, "%s", lk_path_parent(manifests).text);
    const lk_path calibration = lk_path_of("%s/calibration", output.root);
    bool is_part = is_within(real_path, manifests) ||
                   (lk_exists(calibration.text) && is_within(real_path, calibration.text));
    if (lk_exists(lk_path_of("%s/" LK_RECORDS_NAME, output.root).text) ||
        strcmp(basename(manifests), "manifests") == 0)
        is_part |= strcmp(real_path, resolve(output.root).text) == 0;
    if (lk_output_resolve(&output, &root, folders, is_named, &(lk_error){0}))
        for (lk_folder folder = 0; folder < LK_FOLDERS; folder++)
            is_part |= is_within(real_path, folders[folder].text);
    return is_part;
}

bool lk_check_outside_archives(const char *path, const lk_args *args, lk_error *error)
{
    lk_path manifests, checked = {""};
    for (int i = 0; i < args->operand_count; i++) {
        const char *operand = args->operands[i];
        if (!lk_is_archive_operand(operand, args) || !lk_find_manifests(operand, &manifests) ||
            strcmp(manifests.text, checked.text) == 0)
            continue;
        if (is_part_of_archive(resolve(path).text, manifests.text))
            return lk_fail(error,
                           "%s belongs to the archive %s, which is read and never changed; write "
                           "to another folder",
                           path, operand);
        checked = manifests;
    }
    return true;
}

lk_path lk_stored_burst_label(const lk_stored_burst *burst)
{
    return lk_path_of("%s/%s/%s", burst->channel, burst->address.day, burst->address.name);
}

/* Leaders */

static const char *channel_to_follow(const lk_stored_burst *burst, const lk_settings *settings)
{
    for (int i = 0; settings && i < settings->channel_count; i++) {
        const lk_channel_settings *channel = &settings->channels[i];
        if (strcmp(channel->name, burst->channel) == 0 && channel->params.follow[0])
            return channel->params.follow;
    }
    return burst->leader[0] ? burst->leader : NULL;
}

/* Returns the folder of the leading channel's manifests, beside that of the burst's own. */
static lk_path leader_folder(const lk_archive_burst *burst)
{
    return lk_path_of("%s/%s",
                      lk_path_ancestor(burst->stored->manifest_path, LK_MANIFEST_DEPTH).text,
                      burst->follows);
}

/* The leader's burst may have begun just across the start of a day, so those days count too. */
static void add_leader_days(json_t *folders, const lk_archive_burst *burst)
{
    for (int step = -1; step <= 1; step++) {
        struct tm date = {0};
        char day[LK_DAY_SIZE] = "";
        strptime(burst->stored->address.day, "%Y%m%d", &date);
        date.tm_mday += step;
        timegm(&date);
        strftime(day, sizeof day, "%Y%m%d", &date);
        json_object_set_new_nocheck(
            folders, lk_path_of("%s/%s", leader_folder(burst).text, day).text, json_true());
    }
}

/* A manifest that cannot be read is not reported, since its follower says that it has no leader. */
static void list_leaders(lk_archive_input *self)
{
    json_t *folders = json_object(), *value;
    for (size_t i = 0; i < self->count; i++)
        if (self->at[i].follows)
            add_leader_days(folders, &self->at[i]);
    char **paths = calloc(json_object_size(folders) + 1, sizeof *paths);
    int count = 0;
    const char *folder;
    json_object_foreach (folders, folder, value)
        if (paths && lk_is_archive(folder))
            paths[count++] = (char *)folder;
    lk_stored_bursts_list(&self->leaders, paths, count, (lk_burst_filter){0}, &(lk_error){0});
    free(paths);
    json_decref(folders);
}

static bool have_same_id(const lk_stored_burst *a, const lk_stored_burst *b)
{
    const size_t length = strcspn(a->address.name, "~");
    return length == strcspn(b->address.name, "~") &&
           strncmp(a->address.name, b->address.name, length) == 0;
}

/* The bursts that may lead, indexed for the search. */
typedef struct leader_index {
    const lk_stored_bursts *bursts;
    struct timed_leader {
        double time_s;
        const lk_stored_burst *burst;
    } * timed; /* those that have a time of day, in order */
    size_t timed_count;
    json_t *by_stem; /* maps the path of a burst's manifests, without extension, to its number */
} leader_index;

static lk_path stem_of(const lk_stored_burst *burst)
{
    return lk_path_of("%s/%s", lk_path_parent(burst->manifest_path).text, burst->address.name);
}

static json_t *index_by_stem(const lk_stored_bursts *bursts)
{
    json_t *index = json_object();
    for (size_t i = 0; i < bursts->count; i++)
        json_object_set_new_nocheck(index, stem_of(&bursts->at[i]).text,
                                    json_integer((json_int_t)i));
    return index;
}

static const lk_stored_burst *find_by_stem(const lk_stored_bursts *bursts, const json_t *index,
                                           const char *stem)
{
    const json_t *number = json_object_get(index, stem);
    return number ? &bursts->at[json_integer_value(number)] : NULL;
}

static size_t first_not_before(const leader_index *self, double time_s)
{
    size_t low = 0, high = self->timed_count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (self->timed[middle].time_s < time_s)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/*
 * The same id counts first, and then the nearest time. If the burst found no leader when it was
 * stored, one with another id is that of a neighbouring burst.
 */
static const lk_stored_burst *find_by_time(const leader_index *self, const lk_archive_burst *burst,
                                           double time_s)
{
    const lk_path folder = lk_path_of("%s/", leader_folder(burst).text);
    const lk_stored_burst *best = NULL;
    double least_cost = INFINITY;
    for (size_t i = first_not_before(self, time_s - same_time_s);
         i < self->timed_count && self->timed[i].time_s <= time_s + same_time_s; i++) {
        const lk_stored_burst *each = self->timed[i].burst;
        const bool same_id = have_same_id(each, burst->stored);
        const double cost = fabs(self->timed[i].time_s - time_s) + (same_id ? 0 : same_time_s);
        if (lk_text_after(each->manifest_path, folder.text) && cost < least_cost &&
            (same_id || !burst->stored->was_not_followed)) {
            best = each;
            least_cost = cost;
        }
    }
    return best;
}

static const lk_stored_burst *find_leader(const leader_index *self, const lk_archive_burst *burst)
{
    const lk_burst_address *own = &burst->stored->address;
    const double time_s = lk_time_seconds(burst->stored->time);
    const lk_stored_burst *namesake =
        find_by_stem(self->bursts, self->by_stem,
                     lk_path_of("%s/%s/%s", leader_folder(burst).text, own->day, own->name).text);
    if (isnan(time_s) || (namesake && isnan(lk_time_seconds(namesake->time))))
        return namesake;
    return find_by_time(self, burst, time_s);
}

static bool pair_with_leaders(lk_archive_input *self)
{
    list_leaders(self);
    if (self->leaders.count == 0)
        return true;
    leader_index index = {&self->leaders, calloc(self->leaders.count, sizeof *index.timed),
                          .by_stem = index_by_stem(&self->leaders)};
    json_t *inputs = index_by_stem(&self->listed);
    const bool ok = index.timed && index.by_stem && inputs;
    for (size_t i = 0; ok && i < self->leaders.count; i++) {
        const lk_stored_burst *each = &self->leaders.at[i];
        if (!isnan(lk_time_seconds(each->time)))
            index.timed[index.timed_count++] =
                (struct timed_leader){lk_time_seconds(each->time), each};
    }
    for (lk_archive_burst *burst = self->at; ok && burst < self->at + self->count; burst++) {
        if (!burst->follows || !(burst->leader = find_leader(&index, burst)))
            continue;
        const lk_stored_burst *input =
            find_by_stem(&self->listed, inputs, stem_of(burst->leader).text);
        burst->leader_is_input = input != NULL;
        burst->leader = input ? input : burst->leader;
    }
    json_decref(inputs);
    json_decref(index.by_stem);
    free(index.timed);
    return ok;
}

/* The pointers are all into `listed`, which is in time order. */
static int leader_first(const void *left, const void *right)
{
    const lk_archive_burst *a = left, *b = right;
    const lk_stored_burst *place = a->leader_is_input ? a->leader : a->stored,
                          *other = b->leader_is_input ? b->leader : b->stored;
    if (place != other)
        return place < other ? -1 : 1;
    if (a->leader_is_input != b->leader_is_input)
        return a->leader_is_input ? 1 : -1;
    return a->stored < b->stored ? -1 : a->stored > b->stored;
}

static bool arrange(lk_archive_input *self, const lk_args *args, const lk_settings *settings)
{
    if (!(self->at = calloc(self->listed.count + 1, sizeof *self->at)))
        return false;
    const bool may_follow = !args || !lk_args_get(args, "no-follow");
    for (; self->count < self->listed.count; self->count++) {
        const lk_stored_burst *stored = &self->listed.at[self->count];
        self->at[self->count] = (lk_archive_burst){
            stored, .follows = may_follow ? channel_to_follow(stored, settings) : NULL};
    }
    if (!pair_with_leaders(self))
        return false;
    qsort(self->at, self->count, sizeof *self->at, leader_first);
    return true;
}

/* A dark, flat or mask file is one camera's, and would silently spoil another's frames. */
static bool check_calibration_files(const lk_stored_bursts *bursts, const lk_args *args,
                                    lk_error *error)
{
    size_t other = 0;
    while (other < bursts->count && strcmp(bursts->at[other].channel, bursts->at[0].channel) == 0)
        other++;
    for (lk_calibration_part part = 0; other < bursts->count && part < LK_CALIBRATION_PARTS;
         part++) {
        const char *setting = lk_calibration_part_names[part];
        const char *file = lk_args_assigned(args, setting);
        if (file && *file && strcmp(file, LK_LATEST) != 0)
            return lk_fail(error,
                           "--set %s=%s is for one camera, and the archive has channels %s and %s; "
                           "choose one with --channel, or give each its own file by --config",
                           setting, file, bursts->at[0].channel, bursts->at[other].channel);
    }
    return true;
}

void lk_archive_input_open(lk_archive_input *self, char *const *paths, int count,
                           const lk_args *args, const lk_settings *settings)
{
    lk_error error;
    *self = (lk_archive_input){0};
    const bool ok = lk_stored_bursts_list(&self->listed, paths, count, filter_of(args), &error) &&
                    (!args || check_calibration_files(&self->listed, args, &error)) &&
                    (arrange(self, args, settings) || lk_fail_memory(&error));
    const size_t problems = json_array_size(self->listed.problems);
    for (size_t i = 0; i < problems; i++)
        lk_log(LK_ERROR, "%s", json_string_value(json_array_get(self->listed.problems, i)));
    if (!ok) {
        lk_log(LK_ERROR, "%s", error.text);
        self->count = 0;
    }
    self->failed = !ok || problems > 0;
}

void lk_archive_input_close(lk_archive_input *self)
{
    lk_stored_bursts_free(&self->listed);
    lk_stored_bursts_free(&self->leaders);
    free(self->at);
    *self = (lk_archive_input){0};
}
