#include "daemon/post/product_preview.h"

/*
 * As in `preview`, that is the group whose quality the burst reports. If there is none, or if it
 * has no frames to make a product of, any will do.
 */
static bool is_shown_group(const lk_post_result *result, int group)
{
    const lk_manifest *manifest = result->manifest;
    for (int i = 0; i < result->frame_count; i++) {
        const int other = result->frames[i].entry->group;
        if (other >= 0 && other < manifest->group_count &&
            manifest->groups[other].ranking.quality == manifest->ranking.quality)
            return other == group;
    }
    return true;
}

lk_preview *lk_product_preview(const lk_stage_context *context, const float *pixels)
{
    const lk_post_frame *best = NULL;
    int used = 0;
    for (int i = 0; i < context->frame_count; i++)
        if (context->frames[i].is_used && used++ == 0)
            best = &context->frames[i];

    const lk_manifest *manifest = context->request.manifest;
    if (!best || !is_shown_group(&context->result, best->entry->group) ||
        lk_burst_load_stored(context->burst, best->entry->index, &(lk_error){0}) != LK_LOADED)
        return NULL;
    return lk_preview_new_reconstruction(&(lk_preview_source){
        .burst = context->burst,
        .name = manifest->name,
        .group = best->entry->group,
        .region = manifest->ranking.region,
        .pixels = pixels,
        .frame_count = used,
        .index = best->entry->index,
        .score = best->entry->score,
        .shift = best->is_placed ? best->shift : (lk_shift){0},
    });
}
