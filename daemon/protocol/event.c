#include "daemon/protocol/event.h"

#include "daemon/util/digest.h"
#include "daemon/util/files.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

enum { SCHEMA = 1 };

json_t *lk_event_new(const char *kind, const char *channel)
{
    return json_pack("{s:i, s:s, s:s*}", "schema", SCHEMA, "event", kind, "channel", channel);
}

json_t *lk_event_extend(json_t *event, json_t *members)
{
    if (json_object_update_new(event, members) == 0)
        return event;
    json_decref(event);
    return NULL;
}

/* Rounded to 1/256 pixel, which is finer than any is known and is short in decimal. */
static json_t *shift_of(const lk_slot *slot)
{
    const lk_alignment *alignment = &slot->alignment;
    return slot->rank && alignment->placed
               ? json_pack("[f, f]", round(256.0 * alignment->rows) / 256,
                           round(256.0 * alignment->cols) / 256)
               : json_null();
}

static json_t *frame_entry(const lk_burst *burst, int index, bool stored)
{
    const lk_slot *slot = &burst->slots[index];
    char digest[LK_DIGEST_TEXT_SIZE];
    json_t *entry = json_pack(
        "{s:i, s:s, s:o, s:o, s:o, s:o*}", "index", index, "verdict",
        lk_verdict_names[slot->verdict], "score", slot->rank ? json_real(slot->score) : json_null(),
        "rank", slot->rank ? json_integer(slot->rank) : json_null(), "reason",
        lk_json_text(slot->reason), "source", slot->source ? lk_json_text(slot->source) : NULL);
    if (burst->group_count > 1)
        entry = lk_event_extend(
            entry, json_pack("{s:o}", "group",
                             slot->group == LK_NO_GROUP ? json_null() : json_integer(slot->group)));
    entry = lk_event_extend(entry, json_pack("{s:o, s:o*}", "shift", shift_of(slot), "reference",
                                             slot->is_led ? json_integer(slot->reference) : NULL));
    if (!stored)
        return entry;
    return lk_event_extend(
        entry,
        json_pack("{s:n, s:s?}", "path", "digest",
                  slot->verdict == LK_MISSING ? NULL : lk_digest_text(slot->digest, digest)));
}

bool lk_event_recount(json_t *event)
{
    const json_t *frames = json_object_get(event, "frames");
    int counts[LK_VERDICTS] = {0};
    for (size_t i = 0; i < json_array_size(frames); i++) {
        const char *verdict = lk_json_string_at(json_array_get(frames, i), "verdict");
        for (int each = 0; each < LK_VERDICTS; each++)
            counts[each] += strcmp(verdict, lk_verdict_names[each]) == 0;
    }
    return json_object_set_new(event, "counts",
                               json_pack("{s:i, s:i, s:i, s:i, s:i, s:i}", "expected",
                                         (int)json_array_size(frames), "good", counts[LK_GOOD],
                                         "bad", counts[LK_BAD], "invalid", counts[LK_INVALID],
                                         "missing", counts[LK_MISSING], "unranked",
                                         counts[LK_UNRANKED])) == 0;
}

bool lk_entry_is_bad(const json_t *entry)
{
    const char *verdict = lk_json_string_at(entry, "verdict");
    return strcmp(verdict, lk_verdict_names[LK_BAD]) == 0 ||
           strcmp(verdict, lk_verdict_names[LK_INVALID]) == 0;
}

bool lk_entry_is_good(const json_t *entry)
{
    return strcmp(lk_json_string_at(entry, "verdict"), lk_verdict_names[LK_GOOD]) == 0;
}

int lk_entry_group(const json_t *entry)
{
    const json_t *group = json_object_get(entry, "group");
    return json_is_integer(group) ? (int)json_integer_value(group) : LK_NO_GROUP;
}

int64_t lk_entry_plane(const json_t *entry)
{
    const json_t *number = json_object_get(entry, "plane");
    return json_is_integer(number) ? json_integer_value(number) : -1;
}

bool lk_entry_shift(const json_t *entry, lk_shift *shift)
{
    return json_unpack(json_object_get(entry, "shift"), "[F, F!]", &shift->rows, &shift->cols) == 0;
}

bool lk_event_has_good_frames(const json_t *stored)
{
    const json_t *frames = json_object_get(stored, "frames");
    for (size_t i = 0; i < json_array_size(frames); i++)
        if (lk_entry_is_good(json_array_get(frames, i)))
            return true;
    return false;
}

int lk_event_rankings(const json_t *stored)
{
    return (int)LK_MAX(lk_json_integer_at(stored, "rankings"), 1);
}

bool lk_event_format(const json_t *stored, lk_format *format)
{
    const int type = lk_name_find(lk_pixel_type_names, lk_json_string_at(stored, "type"));
    lk_shape *shape = &format->shape;
    format->type = type;
    return type >= 0 &&
           json_unpack(json_object_get(stored, "shape"), "[i, i!]", &shape->rows, &shape->cols) ==
               0 &&
           LK_MIN(shape->rows, shape->cols) >= 1 && LK_MAX(shape->rows, shape->cols) <= LK_MAX_SIDE;
}

static json_t *figure(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *region_of(lk_rect area)
{
    return area.rows ? json_pack("[i, i, i, i]", area.row, area.col, area.rows, area.cols)
                     : json_null();
}

static bool is_within_noise(double quality, double spread_to_noise)
{
    return spread_to_noise < LK_SPREAD_THAT_COUNTS || quality == 0;
}

static json_t *group_entries(const lk_burst *burst)
{
    json_t *entries = json_array();
    /* clang-format off */
    for (const lk_group *group = burst->groups; group < burst->groups + burst->group_count; group++)
        json_array_append_new(entries, json_pack("{s:i, s:o, s:o, s:o, s:b, s:o}",
            "expected", group->count,
            "region", region_of(group->area),
            "quality", figure(group->quality),
            "spread_to_noise", figure(group->spread_to_noise),
            "within_noise", is_within_noise(group->quality, group->spread_to_noise),
            "reason", lk_json_text(group->trouble)));
    /* clang-format on */
    return entries;
}

/* How it was scored, and how far the scores can be trusted. */
static json_t *assessment(const lk_burst *burst)
{
    const char *leader = burst->params.follow;
    /* clang-format off */
    return json_pack("{s:s, s:s, s:o, s:o, s:o, s:o, s:b, s:o, s:b, s:o}",
        "metric", lk_metric_names[burst->params.scoring.metric],
        "backend", burst->backend,
        "failover", lk_json_text(burst->failover.text[0] ? burst->failover.text : NULL),
        "region", region_of(burst->area),
        "quality", figure(burst->quality),
        "spread_to_noise", figure(burst->spread_to_noise),
        "within_noise", is_within_noise(burst->quality, burst->spread_to_noise),
        "reason", lk_json_text(burst->trouble.text[0] ? burst->trouble.text : NULL),
        "keep_all", burst->keep_all,
        "follow", leader[0] ? json_pack("{s:s, s:b, s:s?}", "leader", leader,
                                        "followed", !burst->not_followed,
                                        "reason", burst->not_followed)
                            : json_null());
    /* clang-format on */
}

static json_t *burst_event(const lk_burst *burst, const char *channel, const char *name,
                           bool stored)
{
    json_t *frames = json_array();
    for (int i = 0; i < burst->count; i++)
        json_array_append_new(frames, frame_entry(burst, i, stored));
    const bool whole = (int)json_array_size(frames) == burst->count;

    /* clang-format off */
    json_t *event = lk_event_new(stored ? "stored" : "ranked", channel);
    event = lk_event_extend(event, json_pack(
        "{s:s, s:s, s:s?, s:s, s:[i, i], s:s, s:s?}",
        "burst", burst->id,
        "name", name,
        "run", burst->run,
        "kind", lk_kind_names[burst->kind],
        "shape", burst->format.shape.rows, burst->format.shape.cols,
        "type", lk_pixel_type_names[burst->format.type],
        "time", lk_burst_time(burst)));
    /* clang-format on */
    event = lk_event_extend(event, json_pack("{s:b}", "mosaic", burst->raster.bayer));
    event = lk_event_extend(event, assessment(burst));
    if (burst->group_count > 1)
        event = lk_event_extend(event, json_pack("{s:o}", "groups", group_entries(burst)));
    event = lk_event_extend(event, json_pack("{s:n, s:o}", "counts", "frames", frames));
    if (whole && lk_event_recount(event))
        return event;
    json_decref(event);
    return NULL;
}

json_t *lk_event_ranked(const lk_burst *burst, const char *channel, const char *name)
{
    return burst_event(burst, channel, name, false);
}

json_t *lk_event_stored(const lk_burst *burst, const char *channel, const char *name)
{
    return burst_event(burst, channel, name, true);
}

json_t *lk_event_discarded(const lk_burst *burst, const char *channel)
{
    json_t *event = lk_event_stored(burst, channel, burst->id);
    for (int i = 0; i < burst->count; i++)
        if (burst->slots[i].verdict != LK_MISSING)
            json_object_set_new(json_array_get(json_object_get(event, "frames"), i), "deleted",
                                json_string("discard"));
    return lk_event_extend(event,
                           json_pack("{s:i, s:[s], s:b}", "revision", 1, "warnings",
                                     "dry_run is set: no frame was written", "dry_run", true));
}

json_t *lk_event_processed(const json_t *stored, lk_stage stage)
{
    /* clang-format off */
    json_t *event = lk_event_new("processed", lk_json_string_at(stored, "channel"));
    return lk_event_extend(event, json_pack(
        "{s:s, s:s, s:O?, s:s}",
        "burst", lk_json_string_at(stored, "burst"),
        "name", lk_json_string_at(stored, "name"),
        "run", json_object_get(stored, "run"),
        "stage", lk_stage_names[stage]));
    /* clang-format on */
}

bool lk_event_check_skipped(const json_t *processed, lk_error *error)
{
    const json_t *skipped = json_object_get(processed, "skipped");
    const char *reason = NULL;
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(skipped); i++) {
        const json_t *entry = json_array_get(skipped, i);
        if (!json_is_true(json_object_get(entry, "intact")) && count++ == 0)
            reason = lk_json_string_at(entry, "reason");
    }
    return count == 0 ||
           lk_fail(error, "%s skipped %zu frame%s of burst %s: %s",
                   lk_json_string_at(processed, "stage"), count, count == 1 ? "" : "s",
                   lk_json_string_at(processed, "name"), reason);
}

json_t *lk_event_spooled(const char *channel, const lk_frame *frames, int count, int missing)
{
    json_t *indices = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(indices, json_integer(frames[i].index));
    return lk_event_extend(lk_event_new("spooled", channel),
                           json_pack("{s:s, s:s?, s:o, s:{s:i, s:i}}", "burst", frames->burst,
                                     "run", frames->run, "indices", indices, "counts", "expected",
                                     frames->count, "missing", missing));
}

json_t *lk_event_refused(const char *channel, const lk_frame *frame, const char *reason, bool retry)
{
    json_t *event =
        lk_event_extend(lk_event_new("refused", channel),
                        json_pack("{s:o, s:b}", "reason", lk_json_text(reason), "retry", retry));
    if (!frame)
        return event;
    /* clang-format off */
    return lk_event_extend(event, json_pack("{s:s*, s:o*, s:o*, s:s*}",
        "burst", frame->burst[0] ? frame->burst : NULL,
        "index", frame->index >= 0 ? json_integer(frame->index) : NULL,
        "frame", !frame->burst[0] && frame->number >= 0 ? json_integer(frame->number) : NULL,
        "run", frame->run));
    /* clang-format on */
}

void lk_event_log_processed(const json_t *processed)
{
    const json_t *paths = json_object_get(processed, "paths");
    const size_t count = json_array_size(paths);
    lk_log(LK_INFO, "%s: processed burst %s: %s, %zu file%s in %s",
           lk_json_string_at(processed, "channel"), lk_json_string_at(processed, "name"),
           lk_json_string_at(processed, "stage"), count, count == 1 ? "" : "s",
           lk_path_parent(json_string_value(json_array_get(paths, 0))).text);
}

void lk_event_log_warnings(const json_t *stored)
{
    const json_t *warnings = json_object_get(stored, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        lk_log(LK_WARNING, "%s: burst %s: %s", lk_json_string_at(stored, "channel"),
               lk_json_string_at(stored, "name"), json_string_value(json_array_get(warnings, i)));
}

void lk_event_append_counts(const json_t *event, char *text, size_t size)
{
    static const lk_verdict order[] = {LK_GOOD, LK_BAD, LK_INVALID, LK_UNRANKED, LK_MISSING};
    const char *separator = "";
    for (int i = 0; i < LK_LENGTH(order); i++) {
        const char *verdict = lk_verdict_names[order[i]];
        const int count = (int)lk_json_integer_at(json_object_get(event, "counts"), verdict);
        if (count > 0) {
            lk_append(text, size, "%s%d %s", separator, count, verdict);
            separator = ", ";
        }
    }
    const size_t groups = json_array_size(json_object_get(event, "groups"));
    if (groups > 0)
        lk_append(text, size, " in %zu groups", groups);
    if (*lk_json_string_at(event, "reason"))
        lk_append(text, size, " (%s)", lk_json_string_at(event, "reason"));

    const json_t *quality = json_object_get(event, "quality");
    const char *not_followed = lk_json_string_at(json_object_get(event, "follow"), "reason");
    if (json_is_number(quality))
        lk_append(text, size, "; quality %.2f", json_number_value(quality));
    if (json_is_true(json_object_get(event, "within_noise")))
        lk_append(text, size, "; the scores differ by no more than noise");
    if (*not_followed)
        lk_append(text, size, "; ranked for itself, as %s", not_followed);
    if (json_is_true(json_object_get(event, "dry_run")))
        lk_append(text, size, "; a dry run, so NOTHING WAS WRITTEN");
}
