#include "tools/libluckyd/header.h"

#include <stdlib.h>

#include "daemon/protocol/wire.h"
#include "daemon/util/clock.h"
#include "daemon/util/text.h"

static const char header_end[] = "\"}"; /* the text after the value of `run` */

/*
 * `frame->cards` is inserted as unparsed text, so it goes first. Of two members with one name the
 * last counts, so that text cannot override the members after it.
 */
static char *format_header(const luckyd_frame *frame, lk_error *error)
{
    json_t *fields = json_pack("{s:[i, i], s:s?, s:s, s:i, s:i, s:s*, s:s*}", "shape", frame->rows,
                               frame->columns, "type", frame->type, "burst",
                               frame->burst ? frame->burst : "", "index", frame->index, "count",
                               frame->count, "time", frame->time, "kind", frame->kind);
    char *members = json_dumps(fields, JSON_COMPACT | JSON_EMBED), *header = NULL;
    if (!members ||
        asprintf(&header, "{\"cards\":%s,%s,\"run\":\"%*s%s", frame->cards ? frame->cards : "null",
                 members, LK_RUN_SIZE - 1, "", header_end) < 0) {
        lk_error_set(error, fields ? "out of memory" : "a frame's text must be UTF-8");
        header = NULL;
    }
    free(members);
    json_decref(fields);
    return header;
}

/*
 * Checks what the daemon's parser lets pass. A `time` or `kind` is absent from `header` if Jansson
 * dropped it for not being UTF-8.
 */
static bool check_frame(const luckyd_frame *frame, const json_t *header, lk_error *error)
{
    if ((frame->time && !json_object_get(header, "time")) ||
        (frame->kind && !json_object_get(header, "kind")))
        return lk_fail(error, "a frame's text must be UTF-8");
    if (frame->time && !lk_time_parse(frame->time, (char[LK_TIME_SIZE]){0}))
        return lk_fail(error, "time must be ISO 8601, such as 2026-03-14T02:15:00.012");
    if (frame->cards && !json_is_object(json_object_get(header, "cards")))
        return lk_fail(error, "cards must be a JSON object");
    if (frame->index >= frame->count)
        return lk_fail(error, "index %d is outside a burst of %d frames", frame->index,
                       frame->count);
    return frame->pixels || lk_fail(error, "the frame has no pixels");
}

char *lk_header_make(const luckyd_frame *frame, lk_frame *checked, lk_error *error)
{
    const int type = lk_name_find(lk_pixel_type_names, frame->type);
    if (type < 0) { /* This includes int8, which the daemon widens, so its digests would differ. */
        lk_error_set(error, "type must be ");
        lk_append_names(error->text, sizeof error->text, lk_pixel_type_names);
        return NULL;
    }
    const size_t bytes = lk_format_bytes((lk_format){{frame->rows, frame->columns}, type});
    char *header = format_header(frame, error);
    if (!header)
        return NULL;

    lk_wire_header parsed;
    const bool ok = lk_wire_header_parse(&parsed, header, strlen(header), bytes, error) &&
                    check_frame(frame, parsed.json, error);
    if (!parsed.json) /* Only `cards` can make the header too long, or invalid JSON. */
        lk_error_prefix(error, "cards");
    *checked = parsed.frame;
    checked->run = checked->cards = NULL;
    lk_wire_header_clear(&parsed);
    if (ok)
        return header;
    free(header);
    return NULL;
}

void lk_header_set_run(char *header, const char run[LK_RUN_SIZE])
{
    char *end = header + strlen(header) - strlen(header_end);
    memcpy(end - (LK_RUN_SIZE - 1), run, LK_RUN_SIZE - 1);
}
