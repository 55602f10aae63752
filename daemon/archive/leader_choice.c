#include "daemon/archive/leader_choice.h"

#include <stdio.h>

void lk_leader_choice_of(const lk_manifest *manifest, lk_leader_choice *choice)
{
    snprintf(choice->id, sizeof choice->id, "%s", manifest->id);
    snprintf(choice->name, sizeof choice->name, "%s", manifest->name);
    snprintf(choice->time, sizeof choice->time, "%s", manifest->time ? manifest->time : "");
    choice->shape = manifest->format.shape;
    choice->count = LK_MIN(manifest->frame_count, LK_MAX_FRAMES);
    choice->ranked = false;
    for (int i = 0; i < choice->count; i++) {
        const lk_manifest_frame *frame = &manifest->frames[i];
        choice->frames[i] = (lk_leader_choice_frame){
            .good = frame->verdict == LK_GOOD,
            .missing = frame->verdict == LK_MISSING,
            .rank = frame->rank,
            .group = frame->group > 0 && frame->group < choice->count ? frame->group : 0,
            .alignment = {.placed = frame->placed,
                          .rows = (float)frame->shift.rows,
                          .cols = (float)frame->shift.cols},
        };
        choice->ranked |= frame->rank > 0;
    }
}
