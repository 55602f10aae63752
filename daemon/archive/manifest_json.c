/* Reads and writes the JSON forms of a manifest. manifest.h declares these functions. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/archive/manifest.h"
#include "daemon/protocol/event.h"
#include "daemon/util/digest.h"
#include "daemon/util/files.h"
#include "daemon/util/text.h"

/* From JSON */

static const char *optional_string(const json_t *object, const char *key)
{
    const char *text = lk_json_string_at(object, key);
    return *text ? text : NULL;
}

static int64_t integer_or(const json_t *object, const char *key, int64_t absent)
{
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : absent;
}

static double number_or_nan(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

/* Returns LK_VERDICTS for an unknown verdict. */
static lk_verdict parse_verdict(const json_t *entry)
{
    const char *name = lk_json_string_at(entry, "verdict");
    lk_verdict verdict = 0;
    while (verdict < LK_VERDICTS && strcmp(lk_verdict_names[verdict], name) != 0)
        verdict++;
    return verdict;
}

/* Damaged text gives a digest of zeros, which matches no frame. */
static lk_digest parse_digest(const char *text)
{
    enum { DIGITS = LK_DIGEST_TEXT_SIZE - 1, HALF = DIGITS / 2 };
    char high[HALF + 1] = "";
    if (strspn(text, "0123456789abcdef") != DIGITS || text[DIGITS])
        return (lk_digest){0};
    memcpy(high, text, HALF);
    return (lk_digest){strtoull(high, NULL, 16), strtoull(text + HALF, NULL, 16)};
}

static lk_manifest_frame parse_frame(const json_t *entry, int index)
{
    const lk_verdict verdict = parse_verdict(entry);
    const char *digest = lk_json_string_at(entry, "digest");
    json_t *shift = json_object_get(entry, "shift");
    lk_manifest_frame frame = {
        .index = index,
        .verdict = verdict == LK_VERDICTS ? LK_UNRANKED : verdict,
        .score = number_or_nan(entry, "score"),
        .rank = (int)lk_json_integer_at(entry, "rank"),
        .group = (int)integer_or(entry, "group", LK_NO_GROUP),
        .reason = optional_string(entry, "reason"),
        .source = optional_string(entry, "source"),
        .registered = shift != NULL,
        .reference = (int)integer_or(entry, "reference", LK_NO_REFERENCE),
        .has_digest = *digest != '\0',
        .digest = parse_digest(digest),
        .path = optional_string(entry, "path"),
        .plane = integer_or(entry, "plane", LK_NO_PLANE),
        .deleted = optional_string(entry, "deleted"),
    };
    frame.placed = json_is_array(shift) &&
                   json_unpack(shift, "[F, F!]", &frame.shift.rows, &frame.shift.cols) == 0;
    return frame;
}

static lk_calibration_record parse_calibration(const json_t *object)
{
    const json_t *json = json_object_get(object, "calibration");
    lk_calibration_record record = {.digest = optional_string(json, "digest")};
    for (int i = 0; i < LK_CALIBRATION_PARTS; i++)
        record.files[i] = optional_string(json, lk_calibration_part_names[i]);
    return record;
}

static lk_ranking_summary parse_ranking(const json_t *object)
{
    lk_rect region;
    if (json_unpack(json_object_get(object, "region"), "[i, i, i, i!]", &region.row, &region.col,
                    &region.rows, &region.cols) != 0)
        region = (lk_rect){0};
    return (lk_ranking_summary){region,
                                number_or_nan(object, "quality"),
                                number_or_nan(object, "spread_to_noise"),
                                json_is_true(json_object_get(object, "within_noise")),
                                optional_string(object, "reason"),
                                parse_calibration(object)};
}

static lk_seeing parse_seeing(const json_t *object)
{
    const json_t *seeing = json_object_get(object, "seeing");
    return (lk_seeing){number_or_nan(seeing, "r0_cm"), number_or_nan(seeing, "d_over_r0"),
                       number_or_nan(seeing, "lambda_over_r0_px")};
}

static lk_observation parse_observation(const json_t *object)
{
    return (lk_observation){.light_level = number_or_nan(object, "light_level"),
                            .saturated_share = number_or_nan(object, "saturated_share"),
                            .image_motion_px = number_or_nan(object, "image_motion_px"),
                            .wavelnth = number_or_nan(object, "wavelnth"),
                            .wavelength_nm = number_or_nan(object, "wavelength_nm"),
                            .exposure_s = number_or_nan(object, "exposure_s")};
}

static lk_verdict_counts parse_counts(const json_t *object)
{
    lk_verdict_counts counts = {.expected = (int)lk_json_integer_at(object, "expected")};
    for (lk_verdict verdict = 0; verdict < LK_VERDICTS; verdict++)
        counts.of[verdict] = (int)lk_json_integer_at(object, lk_verdict_names[verdict]);
    return counts;
}

bool lk_format_from_json(const json_t *json, lk_format *format)
{
    const int type = lk_name_find(lk_pixel_type_names, lk_json_string_at(json, "type"));
    lk_shape *shape = &format->shape;
    format->type = type;
    return type >= 0 &&
           json_unpack(json_object_get(json, "shape"), "[i, i!]", &shape->rows, &shape->cols) ==
               0 &&
           LK_MIN(shape->rows, shape->cols) >= 1 && LK_MAX(shape->rows, shape->cols) <= LK_MAX_SIDE;
}

static void parse_burst_members(lk_manifest *self, const json_t *json)
{
    const json_t *follow = json_object_get(json, "follow");
    const int kind = lk_name_find(lk_kind_names, lk_json_string_at(json, "kind"));
    self->channel = lk_json_string_at(json, "channel");
    self->id = lk_json_string_at(json, "burst");
    self->name = lk_json_string_at(json, "name");
    self->run = json_string_value(json_object_get(json, "run"));
    self->time = optional_string(json, "time");
    self->kind = kind < 0 ? LK_KINDS : (lk_kind)kind;
    self->bayer = json_is_true(json_object_get(json, "mosaic"));
    self->keep_all = json_is_true(json_object_get(json, "keep_all"));
    self->metric = lk_json_string_at(json, "metric");
    self->backend = lk_json_string_at(json, "backend");
    self->failover = optional_string(json, "failover");
    self->leader = optional_string(follow, "leader");
    self->not_followed = optional_string(follow, "reason");
    self->ranking = parse_ranking(json);
    self->seeing = parse_seeing(json);
    self->object = optional_string(json, "object");
    self->observation = parse_observation(json);
    self->counts = parse_counts(json_object_get(json, "counts"));
    self->revision = (int)integer_or(json, "revision", 1);
    self->rankings = (int)LK_MAX(integer_or(json, "rankings", 1), 1);
    self->added = (int)lk_json_integer_at(json, "added");
    self->warnings = json_incref(json_object_get(json, "warnings"));
    self->settings = json_incref(json_object_get(json, "settings"));
    self->counts_before = parse_counts(json_object_get(json, "counts_before"));
    self->repeat = json_is_true(json_object_get(json, "repeat"));
    self->dry_run = json_is_true(json_object_get(json, "dry_run"));
}

static bool check_required(json_t *json, bool needs_revision, lk_format *format, lk_error *error)
{
    const char *members =
        needs_revision ? "{s:s, s:s, s:i, s:{}, s:[{}]}" : "{s:s, s:s, s?i, s:{}, s:[{}]}";
    json_error_t problem;
    if (!json)
        return lk_fail(error, "it is not JSON");
    if (json_unpack_ex(json, &problem, JSON_VALIDATE_ONLY, members, "channel", "name", "revision",
                       "counts", "frames") != 0)
        return lk_fail(error, "%s", problem.text);
    return lk_format_from_json(json, format) || lk_fail(error, "its shape or type is damaged");
}

static lk_manifest *parse(json_t *json, bool needs_revision, lk_error *error)
{
    lk_format format;
    if (!check_required(json, needs_revision, &format, error))
        return NULL;
    const json_t *frames = json_object_get(json, "frames"),
                 *groups = json_object_get(json, "groups");
    lk_manifest *self =
        lk_manifest_alloc((int)json_array_size(frames), (int)json_array_size(groups));
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    self->parsed = json_incref(json);
    self->format = format;
    parse_burst_members(self, json);
    for (int i = 0; i < self->group_count; i++) {
        const json_t *group = json_array_get(groups, i);
        self->groups[i] =
            (lk_manifest_group){(int)lk_json_integer_at(group, "expected"), parse_ranking(group),
                                parse_seeing(group), parse_observation(group)};
    }
    for (int i = 0; i < self->frame_count; i++)
        self->frames[i] = parse_frame(json_array_get(frames, i), i);
    return self;
}

lk_manifest *lk_manifest_parse(json_t *json, lk_error *error)
{
    return parse(json, false, error); /* A `ranked` event has no revision. */
}

lk_manifest *lk_manifest_read(const char *path, lk_error *error)
{
    json_t *json;
    lk_manifest *self = lk_load_json(path, &json, error) ? parse(json, true, error) : NULL;
    json_decref(json);
    if (!self)
        lk_error_prefix(error, "unreadable manifest");
    return self;
}

static bool validate_frame(const lk_manifest_frame *frame, const json_t *entry, lk_error *error)
{
    if (integer_or(entry, "index", -1) != frame->index)
        return lk_fail(error, "is not in its place");
    if (parse_verdict(entry) == LK_VERDICTS)
        return lk_fail(error, "has no known verdict");
    if (frame->verdict == LK_MISSING)
        return !frame->path || lk_fail(error, "is missing and yet has a path");
    if (frame->path)
        return frame->path[0] == '/' || lk_fail(error, "has a path that is not absolute");
    if (!lk_manifest_frame_is_bad(frame))
        return lk_fail(error, "is %s but has no path", lk_verdict_names[frame->verdict]);
    return frame->deleted || lk_fail(error, "has no path, and no deletion is recorded");
}

bool lk_manifest_validate(const lk_manifest *self, lk_error *error)
{
    const json_t *entries = json_object_get(self->parsed, "frames");
    for (int i = 0; i < self->frame_count; i++) {
        lk_error problem;
        if (!validate_frame(&self->frames[i], json_array_get(entries, i), &problem))
            return lk_fail(error, "frame %d %s", i, problem.text);
    }
    const lk_verdict_counts found = lk_manifest_count_verdicts(self);
    for (int i = 0; i <= LK_VERDICTS; i++) {
        const char *key = i < LK_VERDICTS ? lk_verdict_names[i] : "expected";
        const int64_t stated = lk_json_integer_at(json_object_get(self->parsed, "counts"), key);
        const int listed = i < LK_VERDICTS ? found.of[i] : found.expected;
        if (stated != listed)
            return lk_fail(error, "its counts do not add up: %s is %" PRId64 ", but it lists %d",
                           key, stated, listed);
    }
    return true;
}

/* To JSON. Each function returns NULL if out of memory, which `json_pack` passes on. */

static json_t *number_or_null(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

/* Takes `array` and `item`. Returns `array` with `item` appended, or NULL if either is NULL. */
static json_t *append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

/* Takes `object` and `value`. Returns `object` with the member set, or NULL if either is NULL. */
static json_t *set(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new_nocheck(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *frame_to_json(const lk_manifest *self, const lk_manifest_frame *frame,
                             bool is_stored)
{
    json_t *entry = set(json_object(), "index", json_integer(frame->index));
    entry = set(entry, "verdict", json_string(lk_verdict_names[frame->verdict]));
    entry = set(entry, "score", number_or_null(frame->score));
    entry = set(entry, "rank", frame->rank ? json_integer(frame->rank) : json_null());
    entry = set(entry, "reason", lk_json_text(frame->reason));
    if (frame->source)
        entry = set(entry, "source", lk_json_text(frame->source));
    if (self->group_count)
        entry = set(entry, "group",
                    frame->group == LK_NO_GROUP ? json_null() : json_integer(frame->group));
    entry = set(entry, "shift",
                frame->placed ? json_pack("[f, f]", frame->shift.rows, frame->shift.cols)
                              : json_null());
    if (frame->reference != LK_NO_REFERENCE)
        entry = set(entry, "reference", json_integer(frame->reference));
    if (!is_stored)
        return entry;

    char digest[LK_DIGEST_TEXT_SIZE];
    entry = set(entry, "path", lk_json_text(frame->path));
    entry = set(entry, "digest",
                lk_json_text(frame->has_digest ? lk_digest_text(frame->digest, digest) : NULL));
    if (frame->plane != LK_NO_PLANE)
        entry = set(entry, "plane", json_integer(frame->plane));
    return frame->deleted ? set(entry, "deleted", json_string(frame->deleted)) : entry;
}

static json_t *calibration_to_json(const lk_calibration_record *record)
{
    if (!record->digest)
        return json_null();
    json_t *json = json_object();
    for (int i = 0; i < LK_CALIBRATION_PARTS; i++)
        json = set(json, lk_calibration_part_names[i], lk_json_text(record->files[i]));
    return set(json, "digest", json_string(record->digest));
}

static json_t *add_ranking(json_t *object, const lk_ranking_summary *ranking)
{
    const lk_rect area = ranking->region;
    object = set(object, "region",
                 area.rows ? json_pack("[i, i, i, i]", area.row, area.col, area.rows, area.cols)
                           : json_null());
    object = set(object, "quality", number_or_null(ranking->quality));
    object = set(object, "spread_to_noise", number_or_null(ranking->spread_to_noise));
    object = set(object, "within_noise", json_boolean(ranking->within_noise));
    object = set(object, "reason", lk_json_text(ranking->reason));
    return set(object, "calibration", calibration_to_json(&ranking->calibration));
}

static json_t *seeing_to_json(lk_seeing seeing)
{
    return json_pack("{s:o, s:o, s:o}", "r0_cm", number_or_null(seeing.r0_cm), "d_over_r0",
                     number_or_null(seeing.d_over_r0), "lambda_over_r0_px",
                     number_or_null(seeing.lambda_over_r0_px));
}

static json_t *add_observation(json_t *object, const lk_observation *observation)
{
    object = set(object, "light_level", number_or_null(observation->light_level));
    object = set(object, "saturated_share", number_or_null(observation->saturated_share));
    object = set(object, "image_motion_px", number_or_null(observation->image_motion_px));
    object = set(object, "wavelnth", number_or_null(observation->wavelnth));
    object = set(object, "wavelength_nm", number_or_null(observation->wavelength_nm));
    return set(object, "exposure_s", number_or_null(observation->exposure_s));
}

static json_t *group_to_json(const lk_manifest_group *group, bool is_stored)
{
    json_t *json = add_ranking(json_pack("{s:i}", "expected", group->frame_count), &group->ranking);
    if (!is_stored)
        return json;
    return add_observation(set(json, "seeing", seeing_to_json(group->seeing)), &group->observation);
}

static json_t *counts_to_json(const lk_verdict_counts *counts)
{
    return json_pack("{s:i, s:i, s:i, s:i, s:i, s:i}", "expected", counts->expected, "good",
                     counts->of[LK_GOOD], "bad", counts->of[LK_BAD], "invalid",
                     counts->of[LK_INVALID], "missing", counts->of[LK_MISSING], "unranked",
                     counts->of[LK_UNRANKED]);
}

json_t *lk_manifest_begin_event(const lk_manifest *self, const char *kind)
{
    return lk_event_extend(
        lk_event_new(kind, self->channel),
        json_pack("{s:s, s:s, s:s?}", "burst", self->id, "name", self->name, "run", self->run));
}

/* Returns the members that all three forms have. */
static json_t *burst_to_json(const lk_manifest *self, bool is_stored)
{
    json_t *json = lk_manifest_begin_event(self, is_stored ? "stored" : "ranked");
    /* clang-format off */
    json = lk_event_extend(json, json_pack("{s:s?, s:[i, i], s:s, s:s?, s:b, s:s, s:s, s:o}",
        "kind", lk_kind_names[self->kind],
        "shape", self->format.shape.rows, self->format.shape.cols,
        "type", lk_pixel_type_names[self->format.type],
        "time", self->time,
        "mosaic", self->bayer,
        "metric", self->metric,
        "backend", self->backend,
        "failover", lk_json_text(self->failover)));
    /* clang-format on */
    json = add_ranking(json, &self->ranking);
    if (is_stored) {
        json = set(json, "seeing", seeing_to_json(self->seeing));
        json = add_observation(json, &self->observation);
        json = set(json, "object", lk_json_text(self->object));
    }
    json = set(json, "keep_all", json_boolean(self->keep_all));
    json = set(json, "follow",
               self->leader ? json_pack("{s:s, s:b, s:s?}", "leader", self->leader, "followed",
                                        !self->not_followed, "reason", self->not_followed)
                            : json_null());
    if (self->group_count) {
        json_t *groups = json_array();
        for (int i = 0; i < self->group_count; i++)
            groups = append(groups, group_to_json(&self->groups[i], is_stored));
        json = set(json, "groups", groups);
    }
    json = set(json, "counts", counts_to_json(&self->counts));

    json_t *frames = json_array();
    for (int i = 0; i < self->frame_count; i++)
        frames = append(frames, frame_to_json(self, &self->frames[i], is_stored));
    return set(json, "frames", frames);
}

static json_t *new_to_json(const lk_manifest *self)
{
    json_t *json = set(burst_to_json(self, true), "revision", json_integer(self->revision));
    json = set(json, "warnings", json_copy(self->warnings));
    if (self->settings)
        json = set(json, "settings", json_incref(self->settings));
    if (self->rankings > 1)
        json = lk_event_extend(json, json_pack("{s:i, s:i, s:o}", "added", self->added, "rankings",
                                               self->rankings, "counts_before",
                                               counts_to_json(&self->counts_before)));
    return self->dry_run ? set(json, "dry_run", json_true()) : json;
}

/* Takes `entry`. Returns it, or a changed copy if its member `key` is not `text`. */
static json_t *revise_string(json_t *entry, const char *key, const char *text)
{
    if (lk_text_equal(optional_string(entry, key), text))
        return entry;
    json_t *copy = json_copy(entry);
    json_decref(entry);
    return set(copy, key, lk_json_text(text));
}

/* Starts from the JSON that was parsed, so that unknown members and the order of all are kept. */
static json_t *parsed_to_json(const lk_manifest *self)
{
    const json_t *entries = json_object_get(self->parsed, "frames");
    json_t *frames = json_array();
    for (int i = 0; i < self->frame_count; i++) {
        json_t *entry = json_incref(json_array_get(entries, i));
        entry = revise_string(entry, "path", self->frames[i].path);
        frames = append(frames, revise_string(entry, "deleted", self->frames[i].deleted));
    }
    json_t *json = set(json_copy(self->parsed), "frames", frames);
    return set(json, "revision", json_integer(self->revision));
}

static json_t *file_to_json(const lk_manifest *self)
{
    json_t *json = self->parsed ? parsed_to_json(self) : new_to_json(self);
    if (self->added == 0)
        json_object_del(json, "added");
    if (self->counts_before.expected == 0)
        json_object_del(json, "counts_before");
    return json;
}

json_t *lk_manifest_ranked_event(const lk_manifest *self)
{
    return burst_to_json(self, false);
}

json_t *lk_manifest_stored_event(const lk_manifest *self)
{
    json_t *json = file_to_json(self);
    json_object_del(json, "settings");
    return self->repeat ? set(json, "repeat", json_true()) : json;
}

bool lk_manifest_save(const lk_manifest *self, const lk_open_folders *in, const char *path,
                      lk_error *error)
{
    json_t *json = file_to_json(self);
    const bool ok = json ? lk_save_json_in(in, path, json, error) : lk_fail_memory(error);
    json_decref(json);
    return ok;
}
