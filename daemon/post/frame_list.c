#include "daemon/post/frame_list.h"

#include <stdlib.h>

#include "daemon/protocol/event.h"
#include "daemon/util/text.h"

static int by_index(const void *left, const void *right)
{
    return ((const lk_frame_list_item *)left)->index - ((const lk_frame_list_item *)right)->index;
}

static int best_first(const void *left, const void *right)
{
    const lk_frame_list_item *a = left, *b = right;
    if (a->group != b->group)
        return a->group - b->group;
    return a->rank != b->rank ? (a->rank > b->rank) - (a->rank < b->rank) : by_index(a, b);
}

lk_frame_list *lk_frame_list_new(const json_t *manifest)
{
    const json_t *frames = json_object_get(manifest, "frames");
    lk_frame_list *self = calloc(1, sizeof *self + json_array_size(frames) * sizeof *self->items);
    if (!self)
        return NULL;
    for (int i = 0; i < (int)json_array_size(frames); i++) {
        const json_t *entry = json_array_get(frames, i);
        const int rank = (int)lk_json_integer_at(entry, "rank");
        if (lk_entry_is_good(entry))
            self->items[self->count++] = (lk_frame_list_item){
                .index = i, .rank = rank ? rank : INT_MAX, .group = lk_entry_group(entry)};
    }
    qsort(self->items, self->count, sizeof *self->items, best_first);
    return self;
}

void lk_frame_list_free(lk_frame_list *self)
{
    if (self)
        lk_frame_list_clear(self, 0);
    free(self);
}

int lk_frame_list_group_end(const lk_frame_list *self, int first)
{
    int end = first;
    while (end < self->count && self->items[end].group == self->items[first].group)
        end++;
    return end;
}

void lk_frame_list_clear(lk_frame_list *self, int first)
{
    for (lk_frame_list_item *frame = self->items + first; frame < self->items + self->count;
         frame++) {
        json_decref(frame->skipped);
        *frame =
            (lk_frame_list_item){.index = frame->index, .rank = frame->rank, .group = frame->group};
    }
}

/* Takes the shifts over. */
static json_t *describe_stacks(const lk_frame_list *self, json_t *shifts)
{
    json_t *references = json_array();
    for (const lk_frame_list_item *frame = self->items; frame < self->items + self->count; frame++)
        if (frame->is_reference)
            json_array_append_new(
                references, json_pack("{s:i, s:i}", "group", frame->group, "index", frame->index));
    json_t *first = json_object_get(json_array_get(references, 0), "index");
    const bool has_groups = self->count > 0 && self->items->group != LK_NO_GROUP;
    json_t *members =
        json_pack("{s:O?, s:O?, s:O*}", "reference", first, "shifts", first ? shifts : NULL,
                  "references", has_groups ? references : NULL);
    json_decref(references);
    json_decref(shifts);
    return members;
}

json_t *lk_frame_list_describe(const lk_frame_list *self, const lk_layout *layout, lk_stage stage,
                               const lk_address *address)
{
    lk_frame_list_item *frames = calloc(self->count + 1, sizeof *frames);
    if (!frames)
        return NULL;
    memcpy(frames, self->items, self->count * sizeof *frames);
    qsort(frames, self->count, sizeof *frames, by_index);

    json_t *paths = json_array(), *shifts = json_array(), *skipped = json_array();
    for (const lk_frame_list_item *frame = self->items; frame < self->items + self->count; frame++)
        if (frame->has_stack)
            json_array_append_new(
                paths, json_string(lk_layout_product(layout, stage, address, frame->group).text));
    for (const lk_frame_list_item *frame = frames; frame < frames + self->count; frame++) {
        if (stage != LK_STACK && frame->used)
            json_array_append_new(
                paths, json_string(lk_layout_product(layout, stage, address, frame->index).text));
        if (frame->used)
            json_array_append_new(shifts,
                                  json_pack("{s:i, s:f, s:f}", "index", frame->index, "rows",
                                            frame->shift.rows, "cols", frame->shift.cols));
        else if (frame->skipped)
            json_array_append_new(skipped, json_pack("{s:i, s:O, s:o*}", "index", frame->index,
                                                     "reason", frame->skipped, "intact",
                                                     frame->is_intact ? json_true() : NULL));
    }
    free(frames);

    json_t *members = json_pack("{s:o, s:o}", "paths", paths, "skipped", skipped);
    if (stage == LK_STACK)
        return lk_event_extend(members, describe_stacks(self, shifts));
    json_decref(shifts);
    return members;
}
