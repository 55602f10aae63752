#include "daemon/archive/index.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/archive/relocate.h"
#include "daemon/archive/stored_file.h"
#include "daemon/pipeline/frame_counter.h"
#include "daemon/util/digest.h"
#include "daemon/util/text.h"

/*
 * The keys, in the order in which they are looked up. BY_ID comes last, so that a complete earlier
 * burst which is sent again is not taken for late frames of the latest burst with that id.
 */
typedef enum key_kind { BY_CONTENT, BY_ID, KEY_KINDS } key_kind;

/* A key is the JSON array [run, id], to which BY_CONTENT adds each frame's digest or null. */
static json_t *new_key(const char *run, const char *id)
{
    return json_pack("[s?, s]", run, id);
}

static void append_digest(json_t *key, bool has_digest, lk_digest digest)
{
    char text[LK_DIGEST_TEXT_SIZE];
    json_array_append_new(key,
                          has_digest ? json_string(lk_digest_text(digest, text)) : json_null());
}

static json_t *key_of_burst(const lk_burst *burst, key_kind kind)
{
    json_t *key = new_key(burst->run, burst->id);
    for (int i = 0; kind == BY_CONTENT && i < burst->count; i++)
        append_digest(key, burst->slots[i].verdict != LK_MISSING, burst->slots[i].digest);
    return key;
}

/* This may differ from the burst's key: a manifest keeps the digests of deleted frames. */
static json_t *key_of_manifest(const lk_manifest *manifest, key_kind kind)
{
    json_t *key = new_key(manifest->run, manifest->id);
    for (int i = 0; kind == BY_CONTENT && i < manifest->frame_count; i++)
        append_digest(key, manifest->frames[i].has_digest, manifest->frames[i].digest);
    return key;
}

/* Takes ownership of `key`. */
static bool entry_path(const lk_layout *layout, json_t *key, lk_path *path, lk_error *error)
{
    char *text = json_dumps(key, JSON_COMPACT), hash[LK_DIGEST_TEXT_SIZE];
    json_decref(key);
    if (!text)
        return lk_fail_memory(error);
    lk_digest_text(lk_digest_of(text, strlen(text)), hash);
    free(text);
    *path = lk_path_of("%s/%.2s/%s", lk_layout_record(layout, "ledger").text, hash, hash + 2);
    return true;
}

bool lk_index_add(const lk_layout *layout, const lk_burst *burst, const lk_manifest *manifest,
                  const lk_burst_address *address, lk_error *error)
{
    const char *end = lk_burst_end_time(burst);
    const lk_path text = lk_path_of("[\"%s\", \"%s\", %" PRId64 ", \"%s\"]", address->day,
                                    address->name, burst->latest_arrival_s, end ? end : "");
    for (key_kind kind = 0; kind < KEY_KINDS; kind++) {
        lk_path path;
        if (!entry_path(layout, key_of_manifest(manifest, kind), &path, error) ||
            !lk_save_in(&layout->opened, path.text, text.text, LK_SAVE_REPLACE, error))
            return false;
    }
    return true;
}

bool lk_index_latest(const lk_layout *layout, lk_placement *found, lk_error *error)
{
    struct stat info;
    for (found->revision = 1;; found->revision++) {
        const lk_path path = lk_layout_manifest(layout, &found->address, found->revision);
        if (lk_stat_in(&layout->opened, path.text, &info) == 0)
            continue;
        if (errno != ENOENT)
            return lk_fail_errno(error, "cannot read %s", path.text);
        if (!lk_exists_in(&layout->opened, path.text)) /* It is not a broken link either. */
            break;
    }
    for (int revision = found->revision - 1; revision > 0; revision--) {
        const lk_path path = lk_layout_manifest(layout, &found->address, revision);
        json_t *json;
        if (!lk_load_json_in(&layout->opened, path.text, &json, error))
            return false;
        lk_manifest *manifest = lk_manifest_parse(json, &(lk_error){0});
        json_decref(json);
        /* The manifest of a burst whose id ends in .r2 has the file name of a revision. */
        if (manifest && strcmp(manifest->name, found->address.name) == 0) {
            lk_manifest_unref(found->earlier);
            found->earlier = manifest;
            return lk_locate_frames(layout, manifest, error);
        }
        lk_manifest_unref(manifest);
    }
    return true;
}

/* When a stored burst's last frame arrived and was exposed, in seconds since 1970, or NaN. */
typedef struct burst_end {
    double arrival_s, time_s;
} burst_end;

/* Takes ownership of `key`. If the index has that key, this fills `found` and `end`. */
static bool look_up(const lk_layout *layout, json_t *key, lk_placement *found, burst_end *end,
                    lk_error *error)
{
    lk_path path;
    json_t *entry;
    const char *day, *name;
    if (!entry_path(layout, key, &path, error) ||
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

static lk_manifest *latest_of(const lk_layout *layout, const char *run, const char *id,
                              burst_end *end)
{
    lk_placement found = {0};
    look_up(layout, new_key(run, id), &found, end, &(lk_error){0});
    return found.earlier;
}

lk_manifest *lk_index_latest_of_id(const lk_layout *layout, const char *id)
{
    return latest_of(layout, NULL, id, &(burst_end){0});
}

/* Whether `manifest` is of `count` frames like `frame`, and has none from `index` on. */
static bool stops_before(const lk_manifest *manifest, const lk_frame *frame, int index, int count)
{
    bool stops = manifest && manifest->frame_count == count &&
                 lk_format_equal(manifest->format, frame->format) && manifest->kind == frame->kind;
    for (int i = index; stops && i < count; i++)
        stops = !manifest->frames[i].has_digest;
    return stops;
}

int lk_index_find_paused(const lk_layout *layout, const lk_frame *frame, int count, int timeout_ms)
{
    for (int index = 1; index < count && index <= frame->number; index++) {
        char id[LK_ID_SIZE];
        burst_end end = {NAN, NAN};
        lk_burst_id_from_number(id, frame->number - index);
        lk_manifest *manifest = latest_of(layout, frame->run, id, &end);
        const bool found =
            stops_before(manifest, frame, index, count) &&
            lk_pause_is_within_burst(lk_time_seconds(frame->time) - end.time_s,
                                     (double)frame->arrival_s - end.arrival_s, timeout_ms);
        lk_manifest_unref(manifest);
        if (found)
            return index;
    }
    return 0;
}

/* Whether no more than a pause lies between the stored frames and those of `burst`. */
static bool is_within_pause(const lk_manifest *earlier, burst_end end, const lk_burst *burst)
{
    const double stored_start_s = lk_time_seconds(earlier->time);
    const double after_s = lk_time_seconds(lk_burst_time(burst)) - fmax(end.time_s, stored_start_s),
                 before_s = stored_start_s - lk_time_seconds(lk_burst_end_time(burst));
    return lk_pause_is_within_burst(isnan(after_s) ? NAN : fmax(fmax(after_s, before_s), 0),
                                    (double)burst->arrival_s - end.arrival_s,
                                    burst->params.timeout_ms);
}

static lk_burst_match compare(const lk_manifest *earlier, burst_end end, const lk_burst *burst)
{
    if (!lk_text_equal(earlier->run, burst->run) || strcmp(earlier->id, burst->id) != 0 ||
        !lk_format_equal(earlier->format, burst->format) || earlier->kind != burst->kind ||
        (burst->count_given && earlier->frame_count != burst->count))
        return LK_MATCH_NONE;

    bool adds = false, shares = false, lacks = false;
    for (int i = 0; i < burst->count; i++) {
        const lk_manifest_frame *stored = i < earlier->frame_count ? &earlier->frames[i] : NULL;
        if (burst->slots[i].verdict == LK_MISSING)
            lacks |= stored && stored->path;
        else if (stored && !stored->has_digest)
            adds = true;
        else if (stored && lk_digest_equal(burst->slots[i].digest, stored->digest))
            shares = true;
        else
            return LK_MATCH_NONE;
    }
    if (!adds)
        return LK_MATCH_REPEAT;
    /* A frame in common proves that the burst was sent again, however much later. */
    if (burst->count < earlier->frame_count || !(shares || is_within_pause(earlier, end, burst)))
        return LK_MATCH_NONE;
    return lacks || burst->count > earlier->frame_count ? LK_MATCH_CONTINUATION : LK_MATCH_SUPERSET;
}

static bool is_being_deleted(const lk_layout *layout, const lk_burst_address *address)
{
    for (lk_deletion_cause cause = 0; cause < LK_DELETION_CAUSES; cause++)
        if (lk_exists_in(&layout->opened, lk_layout_deleting(layout, address, cause).text))
            return true;
    return false;
}

/* Somebody may have removed files of the stored burst, or copied only a part of them. */
static bool is_intact(const lk_layout *layout, const lk_placement *found)
{
    const lk_manifest *earlier = found->earlier;
    const char *checked_cube = NULL;
    for (int i = 0; i < earlier->frame_count; i++) {
        const lk_manifest_frame *frame = &earlier->frames[i];
        if (frame->path && !lk_text_equal(frame->path, checked_cube) &&
            !lk_stored_file_is_complete(&layout->opened, frame, earlier->format) &&
            !(lk_manifest_frame_is_bad(frame) && is_being_deleted(layout, &found->address)))
            return false;
        if (frame->plane != LK_NO_PLANE)
            checked_cube = frame->path;
    }
    return true;
}

/* Whether a write to `path` would meet a part file, or any file other than `own_path`. */
static bool is_occupied(const lk_layout *layout, lk_path path, const char *own_path)
{
    return lk_exists_in(&layout->opened, lk_path_of("%s" LK_PART, path.text).text) ||
           (!lk_text_equal(path.text, own_path) && lk_exists_in(&layout->opened, path.text));
}

/* Whether the burst can be written again, with any verdicts, over no files but its own. */
static bool is_replaceable(const lk_layout *layout, const lk_placement *found)
{
    const char *cube = NULL;
    for (int i = 0; i < found->earlier->frame_count; i++) {
        const lk_manifest_frame *frame = &found->earlier->frames[i];
        if (frame->plane != LK_NO_PLANE)
            cube = frame->path;
        for (lk_folder folder = LK_GOOD_FOLDER; folder <= LK_BAD_FOLDER; folder++)
            if (is_occupied(layout, lk_layout_frame(layout, folder, &found->address, i),
                            frame->path))
                return false;
    }
    return !is_occupied(layout, lk_layout_cube(layout, &found->address), cube) &&
           !is_being_deleted(layout, &found->address);
}

static bool is_taken(const lk_layout *layout, lk_burst_address *address, const char *id,
                     int generation)
{
    lk_burst_address_set_name(address, id, generation);
    return lk_exists_in(&layout->opened, lk_layout_manifest(layout, address, 1).text) ||
           lk_exists_in(&layout->opened, lk_layout_burst(layout, LK_GOOD_FOLDER, address).text) ||
           lk_exists_in(&layout->opened, lk_layout_burst(layout, LK_BAD_FOLDER, address).text);
}

/*
 * Names `address` after the first free generation of `id` above `taken`. The search is exponential
 * and then binary, since a camera may use one id for every burst of a day.
 */
static void choose_name(const lk_layout *layout, lk_burst_address *address, const char *id,
                        int taken)
{
    int step = 1;
    while (is_taken(layout, address, id, taken + step)) {
        taken += step;
        step *= 2;
    }
    int unused = taken + step;
    while (unused - taken > 1) {
        const int middle = taken + (unused - taken) / 2;
        *(is_taken(layout, address, id, middle) ? &taken : &unused) = middle;
    }
    lk_burst_address_set_name(address, id, unused);
}

static int generation_of(const lk_burst_address *address)
{
    const char *tilde = strchr(address->name, '~');
    return tilde ? (int)strtol(tilde + 1, NULL, 10) : 1;
}

static void place_new(const lk_layout *layout, const lk_burst *burst, int last_generation,
                      lk_placement *placement)
{
    lk_manifest_unref(placement->earlier);
    *placement = (lk_placement){.match = LK_MATCH_NONE, .revision = 1};
    lk_layout_choose_day(layout, lk_burst_time(burst), burst->arrival_s, &placement->address);
    choose_name(layout, &placement->address, burst->id, last_generation);
}

void lk_index_place_as_new(const lk_layout *layout, const lk_burst *burst, lk_placement *placement)
{
    place_new(layout, burst, generation_of(&placement->address), placement);
}

void lk_index_place_at(const lk_layout *layout, const lk_burst *burst,
                       const lk_burst_address *wanted, lk_placement *placement)
{
    lk_manifest_unref(placement->earlier);
    *placement = (lk_placement){.match = LK_MATCH_NONE, .address = *wanted, .revision = 1};
    choose_name(layout, &placement->address, burst->id, LK_MAX(generation_of(wanted), 1) - 1);
}

bool lk_index_place(const lk_layout *layout, const lk_burst *burst, lk_placement *placement,
                    lk_error *error)
{
    bool ok = true;
    int last_generation = 0;
    *placement = (lk_placement){.match = LK_MATCH_NONE};

    for (key_kind kind = 0; ok && kind < KEY_KINDS && placement->match == LK_MATCH_NONE; kind++) {
        burst_end end;
        ok = look_up(layout, key_of_burst(burst, kind), placement, &end, error);
        if (ok && placement->earlier) {
            const lk_burst_match match = compare(placement->earlier, end, burst);
            if (match != LK_MATCH_NONE && is_intact(layout, placement) &&
                (match == LK_MATCH_REPEAT || is_replaceable(layout, placement)))
                placement->match = match;
            last_generation = generation_of(&placement->address);
        }
        if (placement->match == LK_MATCH_NONE) {
            lk_manifest_unref(placement->earlier);
            placement->earlier = NULL;
        }
    }
    if (ok && placement->match == LK_MATCH_NONE)
        place_new(layout, burst, last_generation, placement);
    return ok;
}
