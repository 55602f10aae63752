#include "daemon/archive/index.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "daemon/archive/cube.h"
#include "daemon/archive/relocate.h"
#include "daemon/pipeline/running_numbers.h"
#include "daemon/protocol/event.h"
#include "daemon/util/digest.h"
#include "daemon/util/text.h"

/* The latest burst of an id is asked last, so that a whole earlier one is not taken for late. */
typedef enum key { BY_CONTENT, BY_ID, KEYS } key;

static bool entry_path(const lk_layout *layout, const json_t *event, key kind, lk_path *path,
                       lk_error *error)
{
    json_t *parts =
        json_pack("[O, O]", json_object_get(event, "run"), json_object_get(event, "burst"));
    const json_t *frames = json_object_get(event, "frames");
    for (size_t i = 0; kind == BY_CONTENT && i < json_array_size(frames); i++)
        json_array_append(parts, json_object_get(json_array_get(frames, i), "digest"));

    char *text = json_dumps(parts, JSON_COMPACT), hash[LK_DIGEST_TEXT_SIZE];
    json_decref(parts);
    if (!text)
        return lk_fail_memory(error);
    lk_digest_text(lk_digest_of(text, strlen(text)), hash);
    free(text);
    *path =
        lk_path_of("%s/ledger/%.2s/%s", lk_layout_channel(layout, LK_RECORDS).text, hash, hash + 2);
    return true;
}

bool lk_index_enter(const lk_layout *layout, const lk_burst *burst, const json_t *event,
                    const lk_address *address, lk_error *error)
{
    const char *end = lk_burst_end_time(burst);
    const lk_path text = lk_path_of("[\"%s\", \"%s\", %" PRId64 ", \"%s\"]", address->day,
                                    address->name, burst->latest_arrival_s, end ? end : "");
    for (key kind = 0; kind < KEYS; kind++) {
        lk_path path;
        if (!entry_path(layout, event, kind, &path, error) ||
            !lk_save_in(&layout->opened, path.text, text.text, LK_SAVE_REPLACE, error))
            return false;
    }
    return true;
}

static bool same_member(const json_t *a, const json_t *b, const char *name)
{
    return json_equal(json_object_get(a, name), json_object_get(b, name));
}

bool lk_index_latest(const lk_layout *layout, lk_placement *found, lk_error *error)
{
    struct stat about;
    for (found->revision = 1;; found->revision++) {
        const lk_path path = lk_layout_manifest(layout, &found->address, found->revision);
        if (lk_stat_in(&layout->opened, path.text, &about) == 0)
            continue;
        if (errno != ENOENT)
            return lk_fail_errno(error, "cannot read %s", path.text);
        if (!lk_exists_in(&layout->opened, path.text)) /* not even as a broken link */
            break;
    }
    for (int revision = found->revision - 1; revision > 0; revision--) {
        const lk_path path = lk_layout_manifest(layout, &found->address, revision);
        json_t *manifest;
        if (!lk_load_json_in(&layout->opened, path.text, &manifest, error))
            return false;
        /* A burst whose id ends in .r2 may stand among the revisions. */
        if (strcmp(lk_json_string_at(manifest, "name"), found->address.name) == 0) {
            json_decref(found->earlier);
            found->earlier = manifest;
            return lk_locate_frames(layout, manifest, error);
        }
        json_decref(manifest);
    }
    return true;
}

/* When a stored burst's last frame arrived and was taken, in seconds since 1970, or NaN. */
typedef struct burst_end {
    double arrival_s, time_s;
} burst_end;

static bool look_up(const lk_layout *layout, const json_t *event, key kind, lk_placement *found,
                    burst_end *end, lk_error *error)
{
    lk_path path;
    json_t *entry;
    const char *day, *name;
    if (!entry_path(layout, event, kind, &path, error) ||
        !lk_load_json_in(&layout->opened, path.text, &entry, error))
        return false;
    const bool known = json_unpack(entry, "[s, s]", &day, &name) == 0;
    const json_t *arrival = json_array_get(entry, 2);
    *end = (burst_end){arrival ? json_number_value(arrival) : NAN,
                       lk_time_seconds(json_string_value(json_array_get(entry, 3)))};
    if (known) {
        snprintf(found->address.day, sizeof found->address.day, "%s", day);
        snprintf(found->address.name, sizeof found->address.name, "%s", name);
    }
    json_decref(entry);
    return !known || lk_index_latest(layout, found, error);
}

static json_t *latest_of(const lk_layout *layout, const char *run, const char *id, burst_end *end)
{
    json_t *identity = json_pack("{s:s?, s:s}", "run", run, "burst", id);
    lk_placement found = {0};
    if (identity)
        look_up(layout, identity, BY_ID, &found, end, &(lk_error){""});
    json_decref(identity);
    return found.earlier;
}

json_t *lk_index_latest_of_id(const lk_layout *layout, const char *id)
{
    return latest_of(layout, NULL, id, &(burst_end){0});
}

/* Whether a manifest is of `count` frames like this one, and has none from `index` on. */
static bool stops_before(const json_t *manifest, const lk_frame *frame, int index, int count)
{
    const json_t *frames = json_object_get(manifest, "frames");
    lk_format format;
    bool stops = (int)json_array_size(frames) == count && lk_event_format(manifest, &format) &&
                 lk_format_equal(format, frame->format) &&
                 strcmp(lk_json_string_at(manifest, "kind"), lk_kind_names[frame->kind]) == 0;
    for (int i = index; stops && i < count; i++)
        stops = !*lk_json_string_at(json_array_get(frames, i), "digest");
    return stops;
}

int lk_index_find_paused(const lk_layout *layout, const lk_frame *frame, int count, int timeout_ms)
{
    for (int index = 1; index < count && index <= frame->number; index++) {
        char id[LK_ID_SIZE];
        burst_end end = {NAN, NAN};
        lk_name_by_number(id, frame->number - index);
        json_t *manifest = latest_of(layout, frame->run, id, &end);
        const bool found =
            stops_before(manifest, frame, index, count) &&
            lk_pause_is_bridged(lk_time_seconds(frame->time) - end.time_s,
                                (double)frame->arrival_s - end.arrival_s, timeout_ms);
        json_decref(manifest);
        if (found)
            return index;
    }
    return 0;
}

/* Whether no more than a pause lies between the stored frames and these. */
static bool is_near(const json_t *earlier, burst_end end, const lk_burst *burst)
{
    const double stored_start_s = lk_time_seconds(lk_json_string_at(earlier, "time"));
    const double after_s = lk_time_seconds(lk_burst_time(burst)) - fmax(end.time_s, stored_start_s),
                 before_s = stored_start_s - lk_time_seconds(lk_burst_end_time(burst));
    return lk_pause_is_bridged(isnan(after_s) ? NAN : fmax(fmax(after_s, before_s), 0),
                               (double)burst->arrival_s - end.arrival_s, burst->params.timeout_ms);
}

static lk_novelty compare(const json_t *earlier, burst_end end, const lk_burst *burst,
                          const json_t *event)
{
    static const char *const marks[] = {"run", "burst", "shape", "type", "kind"};
    const json_t *held = json_object_get(earlier, "frames"),
                 *given = json_object_get(event, "frames");
    for (int i = 0; i < LK_LENGTH(marks); i++)
        if (!same_member(earlier, event, marks[i]))
            return LK_NEW;
    if (burst->count_given && json_array_size(held) != json_array_size(given))
        return LK_NEW;

    bool adds = false, shares = false, lacks = false;
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *entry = json_array_get(held, i);
        const char *ours = lk_json_string_at(json_array_get(given, i), "digest");
        const char *theirs = lk_json_string_at(entry, "digest");
        if (*ours && (!entry || (*theirs && strcmp(ours, theirs) != 0)))
            return LK_NEW;
        adds |= *ours && !*theirs;
        shares |= *ours && *theirs;
        lacks |= !*ours && *lk_json_string_at(entry, "path");
    }
    if (!adds)
        return LK_REPEAT;
    /* A frame in common proves that it was sent again, however much later. */
    if (json_array_size(given) < json_array_size(held) || !(shares || is_near(earlier, end, burst)))
        return LK_NEW;
    return lacks || json_array_size(given) > json_array_size(held) ? LK_REST : LK_FULLER;
}

static bool is_being_deleted(const lk_layout *layout, const lk_address *address)
{
    for (lk_cause cause = 0; cause < LK_CAUSES; cause++)
        if (lk_exists_in(&layout->opened, lk_layout_doomed(layout, address, cause).text))
            return true;
    return false;
}

/* Somebody may have taken the earlier burst's files away, or copied them in part. */
static bool is_intact(const lk_layout *layout, const lk_placement *found, const lk_burst *burst)
{
    const json_t *held = json_object_get(found->earlier, "frames");
    const char *cube = NULL; /* which is looked at only for the first of its frames */
    for (int i = 0; i < (int)json_array_size(held); i++) {
        const json_t *entry = json_array_get(held, i);
        const char *path = lk_json_string_at(entry, "path");
        if (*path && !lk_text_equal(path, cube) &&
            !lk_stored_file_is_whole(&layout->opened, entry, burst->format) &&
            !(lk_entry_is_bad(entry) && is_being_deleted(layout, &found->address)))
            return false;
        if (lk_entry_plane(entry) != LK_NO_PLANE)
            cube = path;
    }
    return true;
}

static bool is_in_the_way(const lk_layout *layout, lk_path path, const char *own)
{
    return lk_exists_in(&layout->opened, lk_path_of("%s" LK_PART, path.text).text) ||
           (!lk_text_equal(path.text, own) && lk_exists_in(&layout->opened, path.text));
}

/* Whether the burst can be written anew, whatever its verdicts, over no files but its own. */
static bool is_replaceable(const lk_layout *layout, const lk_placement *found)
{
    const json_t *held = json_object_get(found->earlier, "frames");
    const char *cube = NULL;
    for (int i = 0; i < (int)json_array_size(held); i++) {
        const json_t *entry = json_array_get(held, i);
        const char *own = lk_json_string_at(entry, "path");
        cube = lk_entry_plane(entry) == LK_NO_PLANE ? cube : own;
        for (lk_folder folder = LK_GOOD_FOLDER; folder <= LK_BAD_FOLDER; folder++)
            if (is_in_the_way(layout, lk_layout_frame(layout, folder, &found->address, i), own))
                return false;
    }
    return !is_in_the_way(layout, lk_layout_cube(layout, &found->address), cube) &&
           !is_being_deleted(layout, &found->address);
}

static bool is_taken(const lk_layout *layout, lk_address *address, const char *id, int generation)
{
    lk_address_set_name(address, id, generation);
    return lk_exists_in(&layout->opened, lk_layout_manifest(layout, address, 1).text) ||
           lk_exists_in(&layout->opened, lk_layout_burst(layout, LK_GOOD_FOLDER, address).text) ||
           lk_exists_in(&layout->opened, lk_layout_burst(layout, LK_BAD_FOLDER, address).text);
}

/* Doubles and then halves its steps, since a camera may use one id for every burst of a day. */
static void choose_name(const lk_layout *layout, lk_address *address, const char *id, int taken)
{
    int step = 1;
    while (is_taken(layout, address, id, taken + step)) {
        taken += step;
        step *= 2;
    }
    int vacant = taken + step;
    while (vacant - taken > 1) {
        const int middle = taken + (vacant - taken) / 2;
        *(is_taken(layout, address, id, middle) ? &taken : &vacant) = middle;
    }
    lk_address_set_name(address, id, vacant);
}

static void choose_day(const lk_burst *burst, lk_address *address)
{
    const char *time = lk_burst_time(burst);
    const time_t arrival = burst->arrival_s;
    struct tm parts;
    if (time)
        snprintf(address->day, sizeof address->day, "%.4s%.2s%.2s", time, time + 5, time + 8);
    else
        strftime(address->day, sizeof address->day, "%Y%m%d", gmtime_r(&arrival, &parts));
}

static int generation_of(const lk_address *address)
{
    const char *tilde = strchr(address->name, '~');
    return tilde ? (int)strtol(tilde + 1, NULL, 10) : 1;
}

static void place_new(const lk_layout *layout, const lk_burst *burst, int generations,
                      lk_placement *placement)
{
    json_decref(placement->earlier);
    *placement = (lk_placement){.novelty = LK_NEW, .revision = 1};
    choose_day(burst, &placement->address);
    choose_name(layout, &placement->address, burst->id, generations);
}

void lk_index_place_apart(const lk_layout *layout, const lk_burst *burst, lk_placement *placement)
{
    place_new(layout, burst, generation_of(&placement->address), placement);
}

bool lk_index_place(const lk_layout *layout, const lk_burst *burst, lk_placement *placement,
                    lk_error *error)
{
    json_t *event = lk_event_stored(burst, layout->channel, burst->id);
    bool ok = event || lk_fail_memory(error);
    int generations = 0;
    *placement = (lk_placement){.novelty = LK_NEW};

    for (key kind = 0; ok && kind < KEYS && placement->novelty == LK_NEW; kind++) {
        burst_end end;
        ok = look_up(layout, event, kind, placement, &end, error);
        if (ok && placement->earlier) {
            const lk_novelty novelty = compare(placement->earlier, end, burst, event);
            if (novelty != LK_NEW && is_intact(layout, placement, burst) &&
                (novelty == LK_REPEAT || is_replaceable(layout, placement)))
                placement->novelty = novelty;
            generations = generation_of(&placement->address);
        }
        if (placement->novelty == LK_NEW) {
            json_decref(placement->earlier);
            placement->earlier = NULL;
        }
    }
    if (ok && placement->novelty == LK_NEW)
        place_new(layout, burst, generations, placement);
    json_decref(event);
    return ok;
}
