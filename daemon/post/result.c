#include "daemon/post/result.h"

#include <stdlib.h>

#include "daemon/protocol/event.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

bool lk_post_frame_skip(lk_post_frame *frame, const char *reason, lk_error *error)
{
    free(frame->skip_reason);
    frame->skip_reason = strdup(reason);
    return frame->skip_reason || lk_fail_memory(error);
}

int lk_post_result_product_number(const lk_post_result *self, const lk_post_frame *frame)
{
    return self->combines_frames ? frame->entry->group : frame->entry->index;
}

lk_path lk_post_result_product_path(const lk_post_result *self, const lk_post_frame *frame)
{
    return lk_layout_product(self->layout, self->stage, &self->address,
                             lk_post_result_product_number(self, frame));
}

int lk_post_result_product_count(const lk_post_result *self)
{
    int count = 0;
    for (int i = 0; i < self->frame_count; i++)
        count += self->frames[i].has_product;
    return count;
}

static bool is_skipped(const lk_post_frame *frame)
{
    return frame->skip_reason && !frame->is_used;
}

bool lk_post_result_check_skipped(const lk_post_result *self, lk_error *error)
{
    const lk_post_frame *first = NULL;
    int count = 0;
    for (const lk_post_frame *frame = self->frames; frame < self->frames + self->frame_count;
         frame++) {
        if (!is_skipped(frame) || frame->is_intact)
            continue;
        count++;
        if (!first || frame->entry->index < first->entry->index)
            first = frame;
    }
    return !first ||
           lk_fail(error, "%s skipped %d frame%s of burst %s: %s", lk_stage_names[self->stage],
                   count, count == 1 ? "" : "s", self->manifest->name, first->skip_reason);
}

static int compare_indices(const void *left, const void *right)
{
    const lk_post_frame *a = left, *b = right;
    return a->entry->index - b->entry->index;
}

/* Returns the members that only a stage which combines frames has. */
static json_t *alignment_members(const lk_post_result *self, const lk_post_frame *by_index)
{
    const lk_manifest_frame *first = NULL; /* the reference of the first group that has one */
    json_t *references = json_array(), *shifts = json_array();
    for (int i = 0; i < self->frame_count; i++) {
        const lk_manifest_frame *entry = self->frames[i].entry;
        if (self->frames[i].is_reference) {
            first = first ? first : entry;
            json_array_append_new(
                references, json_pack("{s:i, s:i}", "group", entry->group, "index", entry->index));
        }
        const lk_post_frame *frame = &by_index[i];
        if (frame->is_used)
            json_array_append_new(shifts,
                                  json_pack("{s:i, s:f, s:f}", "index", frame->entry->index, "rows",
                                            frame->shift.rows, "cols", frame->shift.cols));
    }
    const bool has_groups = self->frame_count > 0 && self->frames->entry->group != LK_NO_GROUP;
    json_t *members =
        json_pack("{s:o?, s:O?, s:O*}", "reference", first ? json_integer(first->index) : NULL,
                  "shifts", first ? shifts : NULL, "references", has_groups ? references : NULL);
    json_decref(shifts);
    json_decref(references);
    return members;
}

json_t *lk_post_result_event(const lk_post_result *self)
{
    lk_post_frame *by_index = calloc(self->frame_count + 1, sizeof *by_index);
    if (!by_index)
        return NULL;
    memcpy(by_index, self->frames, self->frame_count * sizeof *by_index);
    qsort(by_index, self->frame_count, sizeof *by_index, compare_indices);

    json_t *paths = json_array(), *skipped = json_array();
    for (int i = 0; i < self->frame_count; i++) {
        /* The products of groups are listed in the groups' order. */
        const lk_post_frame *frame = &by_index[i],
                            *source = self->combines_frames ? &self->frames[i] : frame;
        if (source->has_product)
            json_array_append_new(paths,
                                  json_string(lk_post_result_product_path(self, source).text));
        if (is_skipped(frame))
            json_array_append_new(skipped,
                                  json_pack("{s:i, s:o, s:o*}", "index", frame->entry->index,
                                            "reason", lk_json_text(frame->skip_reason), "intact",
                                            frame->is_intact ? json_true() : NULL));
    }
    const char *failover = self->device.reason.text;
    json_t *event = lk_manifest_begin_event(self->manifest, "processed");
    event =
        lk_event_extend(event, json_pack("{s:s, s:o, s:o}", "stage", lk_stage_names[self->stage],
                                         "paths", paths, "skipped", skipped));
    if (self->combines_frames)
        event = lk_event_extend(event, alignment_members(self, by_index));
    /* clang-format off */
    event = lk_event_extend(event, json_pack("{s:s, s:o, s:O}",
        "backend", lk_backend_names[self->device.on_gpu ? LK_CUDA : LK_CPU],
        "failover", lk_json_text(*failover ? failover : NULL),
        "warnings", self->warnings));
    /* clang-format on */
    free(by_index);
    return event;
}

void lk_post_result_log(const lk_post_result *self)
{
    const int count = lk_post_result_product_count(self);
    lk_log(LK_INFO, "%s: processed burst %s: %s, %d file%s in %s", self->manifest->channel,
           self->manifest->name, lk_stage_names[self->stage], count, count == 1 ? "" : "s",
           lk_path_parent(lk_post_result_product_path(self, self->frames).text).text);
}

void lk_post_result_log_warnings(const lk_post_result *self)
{
    for (size_t i = 0; i < json_array_size(self->warnings); i++)
        lk_log(LK_WARNING, "%s: burst %s: %s", self->manifest->channel, self->manifest->name,
               json_string_value(json_array_get(self->warnings, i)));
}
