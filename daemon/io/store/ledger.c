#include "daemon/io/store/ledger.h"

#include <stdlib.h>
#include <time.h>

#include "daemon/io/digest.h"
#include "daemon/io/event.h"
#include "daemon/io/text.h"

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

bool lk_ledger_enter(const lk_layout *layout, const json_t *event, const lk_address *address,
                     lk_error *error)
{
    const lk_path text = lk_path_of("[\"%s\", \"%s\"]", address->day, address->name);
    for (key kind = 0; kind < KEYS; kind++) {
        lk_path path;
        if (!entry_path(layout, event, kind, &path, error) ||
            !lk_save(path.text, text.text, LK_SAVE_REPLACE, error))
            return false;
    }
    return true;
}

static bool same_member(const json_t *a, const json_t *b, const char *name)
{
    return json_equal(json_object_get(a, name), json_object_get(b, name));
}

/* Finds the highest revision at an address. A burst whose id ends in .r2 may stand among them. */
static bool load_latest(const lk_layout *layout, const json_t *event, lk_placement *found,
                        lk_error *error)
{
    for (found->revision = 1;; found->revision++) {
        const lk_path path = lk_layout_manifest(layout, &found->address, found->revision);
        json_t *manifest;
        if (!lk_load_json(path.text, &manifest, error))
            return false;
        if (!manifest && !lk_exists(path.text))
            return true;
        if (same_member(manifest, event, "run") && same_member(manifest, event, "burst")) {
            json_decref(found->earlier);
            found->earlier = json_incref(manifest);
        }
        json_decref(manifest);
    }
}

static bool look_up(const lk_layout *layout, const json_t *event, key kind, lk_placement *found,
                    lk_error *error)
{
    lk_path path;
    json_t *entry;
    const char *day, *name;
    if (!entry_path(layout, event, kind, &path, error) || !lk_load_json(path.text, &entry, error))
        return false;
    const bool known = json_unpack(entry, "[s, s]", &day, &name) == 0;
    if (known) {
        snprintf(found->address.day, sizeof found->address.day, "%s", day);
        snprintf(found->address.name, sizeof found->address.name, "%s", name);
    }
    json_decref(entry);
    return !known || load_latest(layout, event, found, error);
}

static lk_novelty compare(const json_t *earlier, const json_t *event)
{
    const json_t *held = json_object_get(earlier, "frames"),
                 *given = json_object_get(event, "frames");
    if (!same_member(earlier, event, "shape") || !same_member(earlier, event, "type") ||
        !same_member(earlier, event, "kind") || json_array_size(held) != json_array_size(given))
        return LK_NEW;

    lk_novelty novelty = LK_REPEAT;
    for (size_t i = 0; i < json_array_size(given); i++) {
        const char *ours = lk_json_string_at(json_array_get(given, i), "digest");
        const char *theirs = lk_json_string_at(json_array_get(held, i), "digest");
        if (*ours && *theirs && strcmp(ours, theirs) != 0)
            return LK_NEW;
        if (*ours && !*theirs)
            novelty = LK_LATE;
    }
    return novelty;
}

static bool is_taken(const lk_layout *layout, lk_address *address, const char *id, int generation)
{
    lk_address_set_name(address, id, generation);
    return lk_exists(lk_layout_manifest(layout, address, 1).text) ||
           lk_exists(lk_layout_burst(layout, LK_GOOD_FOLDER, address).text) ||
           lk_exists(lk_layout_burst(layout, LK_BAD_FOLDER, address).text);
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

bool lk_ledger_place(const lk_layout *layout, const lk_burst *burst, lk_placement *placement,
                     lk_error *error)
{
    json_t *event = lk_event_stored(burst, layout->channel, burst->id);
    bool ok = event || lk_fail_memory(error);
    int generations = 0;
    *placement = (lk_placement){.novelty = LK_NEW};

    for (key kind = 0; ok && kind < KEYS && placement->novelty == LK_NEW; kind++) {
        ok = look_up(layout, event, kind, placement, error);
        if (ok && placement->earlier) {
            placement->novelty = compare(placement->earlier, event);
            generations = generation_of(&placement->address);
        }
        if (placement->novelty == LK_NEW) {
            json_decref(placement->earlier);
            placement->earlier = NULL;
        }
    }
    if (ok && placement->novelty == LK_NEW) {
        placement->revision = 1;
        choose_day(burst, &placement->address);
        choose_name(layout, &placement->address, burst->id, generations);
    }
    json_decref(event);
    return ok;
}
