#include "daemon/protocol/event.h"

#include "daemon/util/text.h"

enum { SCHEMA = 1 }; /* the version of the events' format */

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
