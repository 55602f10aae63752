#include "tools/python/library/archive.h"

#include <stdlib.h>

#include "daemon/archive/stored_bursts.h"
#include "daemon/archive/stored_file.h"
#include "daemon/post/products.h"
#include "daemon/util/log.h"

static json_t *burst_to_json(const lk_stored_burst *burst)
{
    /* clang-format off */
    return json_pack("{s:o, s:s, s:s, s:s, s:s?, s:s?, s:[i, i], s:s, s:i}",
        "path", lk_json_text(burst->manifest_path),
        "channel", burst->channel,
        "day", burst->address.day,
        "name", burst->address.name,
        "time", burst->time[0] ? burst->time : NULL,
        "kind", lk_kind_names[burst->kind],
        "shape", burst->format.shape.rows, burst->format.shape.cols,
        "type", lk_pixel_type_names[burst->format.type],
        "expected", burst->counts.expected);
    /* clang-format on */
}

/* Restores what reading the burst needs. It borrows the path from `json`. */
static lk_stored_burst burst_from_json(const json_t *json)
{
    lk_stored_burst burst = {.manifest_path = (char *)lk_json_string_at(json, "path"),
                             .counts.expected = (int)lk_json_integer_at(json, "expected")};
    lk_append(burst.channel, sizeof burst.channel, "%s", lk_json_string_at(json, "channel"));
    lk_append(burst.address.day, LK_DAY_SIZE, "%s", lk_json_string_at(json, "day"));
    lk_append(burst.address.name, LK_NAME_SIZE, "%s", lk_json_string_at(json, "name"));
    lk_format_from_json(json, &burst.format);
    return burst;
}

/* Takes `item` over. Returns `list`, or frees it and returns NULL if out of memory. */
static json_t *append(json_t *list, json_t *item, lk_error *error)
{
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return lk_call_result(NULL, error);
}

json_t *lk_call_list_bursts(lk_call *call, const json_t *arguments, lk_error *error)
{
    const lk_burst_filter filter = {json_string_value(json_object_get(arguments, "channel")),
                                    json_string_value(json_object_get(arguments, "day"))};
    lk_stored_bursts bursts = {0};
    const bool ok = lk_stored_bursts_list(&bursts, (char *const *)&call->path, 1, filter, error);
    if (bursts.is_empty) /* The message names the channels or days that are there. */
        lk_log(LK_WARNING, "%s", error->text);
    json_t *list = ok || bursts.is_empty ? lk_call_result(json_array(), error) : NULL;
    for (size_t i = 0; list && i < bursts.count; i++)
        list = append(list, burst_to_json(&bursts.at[i]), error);
    for (size_t i = 0; i < json_array_size(bursts.problems); i++)
        lk_log(LK_WARNING, "%s", json_string_value(json_array_get(bursts.problems, i)));
    lk_stored_bursts_free(&bursts);
    return list;
}

json_t *lk_call_read_manifest(lk_call *call, const json_t *arguments, lk_error *error)
{
    call->exception = LK_OS_ERROR;
    const lk_stored_burst burst = burst_from_json(arguments);
    lk_manifest *manifest = lk_stored_burst_read(&burst, error);
    json_t *json = manifest ? lk_call_result(lk_manifest_stored_event(manifest), error) : NULL;
    if (json && manifest->settings)
        json_object_set(json, "settings", manifest->settings);
    lk_manifest_unref(manifest);
    return json;
}

static bool find_layout(const lk_call *call, const lk_stored_burst *burst, lk_layout *layout,
                        lk_error *error)
{
    if (!call->config)
        return lk_stored_burst_layout(burst, layout, error);
    lk_settings *settings = lk_call_settings(call, error);
    const bool ok = settings && lk_layout_init(layout, &settings->output, burst->channel, error);
    free(settings);
    return ok;
}

static json_t *append_products(json_t *list, const lk_layout *layout, const lk_stored_burst *burst,
                               const lk_manifest *manifest, lk_stage stage, lk_error *error)
{
    const bool combines = lk_stage_combines_frames(stage);
    const int first = combines && manifest->group_count == 0 ? LK_NO_GROUP : 0;
    const int end = combines ? manifest->group_count : manifest->frame_count;
    for (int number = first; list && number < end; number++) {
        const lk_path path = lk_layout_product(layout, stage, &burst->address, number);
        lk_error reason;
        if (!lk_exists(path.text))
            continue;
        if (lk_product_belongs(path.text, manifest, combines, number, &reason))
            list = append(
                list,
                json_pack("[s, i, o]", lk_stage_names[stage], number, lk_json_text(path.text)),
                error);
        else
            lk_log(LK_WARNING, "%s is left out: %s", path.text, reason.text);
    }
    return list;
}

json_t *lk_call_find_products(lk_call *call, const json_t *arguments, lk_error *error)
{
    const lk_stored_burst burst = burst_from_json(arguments);
    lk_layout layout;
    if (!find_layout(call, &burst, &layout, error))
        return NULL;
    call->exception = LK_OS_ERROR;
    lk_manifest *manifest = lk_stored_burst_read(&burst, error);
    json_t *list = manifest ? lk_call_result(json_array(), error) : NULL;
    for (lk_stage stage = 0; list && stage < LK_STAGES; stage++)
        list = append_products(list, &layout, &burst, manifest, stage, error);
    lk_manifest_unref(manifest);
    return list;
}

/* Keeps a cube open from one of its planes to the next. */
typedef struct open_file {
    const char *path;
    lk_fits_reader *reader;
} open_file;

/* A product has no digest. */
static bool read_frame(open_file *file, const json_t *json, void *pixels, lk_frame *frame,
                       lk_error *error)
{
    const char *path = lk_json_string_at(json, "path");
    if (!lk_text_equal(path, file->path)) {
        lk_fits_close(file->reader);
        *file = (open_file){path, lk_fits_open(path, error)};
    }
    const int64_t plane =
        json_object_get(json, "plane") ? lk_json_integer_at(json, "plane") : LK_NO_PLANE;
    if (!file->reader || !lk_stored_file_check(file->reader, frame->format, plane, error) ||
        !lk_fits_read(file->reader, LK_MAX(plane, 0), pixels, frame, error))
        return lk_fail_prefix(error, "%s", path);
    const char *listed = json_string_value(json_object_get(json, "digest"));
    char digest[LK_DIGEST_TEXT_SIZE];
    return !listed || strcmp(listed, lk_digest_text(frame->digest, digest)) == 0 ||
           lk_fail(error, "%s: its pixels do not give the manifest's digest", path);
}

json_t *lk_call_read_frames(lk_call *call, const json_t *arguments, lk_error *error)
{
    const json_t *entries = json_object_get(arguments, "frames");
    const bool with_cards = json_is_true(json_object_get(arguments, "with_cards"));
    lk_frame frame = {0};
    lk_format_from_json(arguments, &frame.format);
    call->exception = LK_OS_ERROR;
    if (!lk_call_allocate(call, frame.format, (int)json_array_size(entries), error))
        return NULL;
    open_file file = {0};
    json_t *cards = lk_call_result(json_array(), error);
    for (int i = 0; cards && i < call->count; i++) {
        if (!lk_call_may_go_on(call, error) ||
            !read_frame(&file, json_array_get(entries, i), lk_call_frame(call, i), &frame, error)) {
            json_decref(cards);
            cards = NULL;
        } else if (with_cards) {
            cards = append(cards, json_loads(frame.cards, 0, NULL), error);
        }
    }
    lk_fits_close(file.reader);
    return cards;
}
