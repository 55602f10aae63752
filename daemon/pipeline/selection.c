#include "daemon/pipeline/selection.h"

#include "daemon/pipeline/statistics.h"

int lk_keep_count(const lk_channel_params *params, int expected)
{
    /* The 1e-9 is for halves that binary cannot represent: 0.35 x 90 comes out below 31.5. */
    const int share = (int)floor(params->keep * expected + 0.5 + 1e-9);
    return params->keep_count ? params->keep_count : LK_MAX(share, 1);
}

void lk_select(lk_burst *burst, const lk_scores *scores)
{
    int order[LK_MAX_FRAMES], valid = 0;
    for (int i = 0; i < burst->count; i++) {
        lk_slot *slot = &burst->slots[i];
        if (slot->verdict != LK_UNRANKED)
            continue;
        if (isfinite(scores->of[i])) {
            order[valid++] = i;
        } else {
            slot->verdict = LK_INVALID;
            slot->reason = "no finite score";
        }
    }
    lk_sort_highest_first(order, valid, scores->of);

    burst->quality = scores->quality;
    burst->spread_to_noise = scores->spread_to_noise;
    const bool low_quality = scores->quality < burst->params.min_quality;
    const int keep = low_quality ? 0 : lk_keep_count(&burst->params, burst->count);
    for (int position = 0; position < valid; position++) {
        lk_slot *slot = &burst->slots[order[position]];
        slot->verdict = position < keep ? LK_GOOD : LK_BAD;
        slot->score = scores->of[order[position]];
        slot->rank = position + 1;
        slot->alignment = scores->alignments[order[position]];
        if (burst->pixel_layout.bayer) { /* The shifts were measured in 2 x 2 cells. */
            slot->alignment.rows *= 2;
            slot->alignment.cols *= 2;
        }
        slot->reason = low_quality ? "low quality" : NULL;
    }
}

void lk_leave_unranked(lk_burst *burst, const char *reason)
{
    for (int i = 0; i < burst->count; i++) {
        lk_slot *slot = &burst->slots[i];
        if (slot->verdict != LK_MISSING) {
            slot->verdict = LK_UNRANKED;
            slot->reason = reason;
        }
    }
}
