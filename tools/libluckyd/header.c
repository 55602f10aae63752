#include "tools/libluckyd/header.h"

#include <stdlib.h>

#include "daemon/protocol/wire.h"
#include "daemon/util/clock.h"
#include "daemon/util/text.h"

static const char header_end[] = "\"}"; /* what follows the run */

/* The cards go first: of two members with one name the last counts, so ours cannot be forged. */
static char *compose(const luckyd_frame *frame, lk_error *error)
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

/* Jansson leaves out an optional member that it cannot hold. */
static bool is_whole(const luckyd_frame *frame, const json_t *header, lk_error *error)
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

char *lk_header_make(const luckyd_frame *frame, lk_frame *read, lk_error *error)
{
    const int type = lk_name_find(lk_pixel_type_names, frame->type);
    if (type < 0) { /* int8 too: the daemon widens it, so its digests would not be ours */
        lk_error_set(error, "type must be ");
        lk_append_names(error->text, sizeof error->text, lk_pixel_type_names);
        return NULL;
    }
    const size_t bytes = lk_format_bytes((lk_format){{frame->rows, frame->columns}, type});
    char *header = compose(frame, error);
    if (!header)
        return NULL;

    lk_header parsed;
    const bool ok = lk_header_parse(&parsed, header, strlen(header), bytes, error) &&
                    is_whole(frame, parsed.json, error);
    if (!parsed.json) /* all else in it is short and sound */
        lk_error_prefix(error, "cards");
    *read = parsed.frame;
    read->run = read->cards = NULL;
    lk_header_clear(&parsed);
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
