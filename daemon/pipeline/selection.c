#include "daemon/pipeline/selection.h"

#include <stdlib.h>

int lk_keep_count(const lk_channel_params *params, int expected)
{
    /* The nudge is for halves that binary cannot hold: 0.35 x 90 comes out below 31.5. */
    const int share = (int)floor(params->keep * expected + 0.5 + 1e-9);
    return params->keep_count ? params->keep_count : LK_MAX(share, 1);
}

static int best_first(const void *a, const void *b, void *scores)
{
    const int i = *(const int *)a, j = *(const int *)b;
    const double *score = scores;
    if (score[i] != score[j])
        return score[i] > score[j] ? -1 : 1;
    return i - j;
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
    qsort_r(order, valid, sizeof order[0], best_first, (void *)scores->of);

    burst->quality = scores->quality;
    burst->spread_to_noise = scores->spread_to_noise;
    const bool hopeless = scores->quality < burst->params.min_quality;
    const int keep = hopeless ? 0 : lk_keep_count(&burst->params, burst->count);
    for (int place = 0; place < valid; place++) {
        lk_slot *slot = &burst->slots[order[place]];
        slot->verdict = place < keep ? LK_GOOD : LK_BAD;
        slot->score = scores->of[order[place]];
        slot->rank = place + 1;
        slot->alignment = scores->alignments[order[place]];
        if (burst->raster.bayer) { /* its cells were registered */
            slot->alignment.rows *= 2;
            slot->alignment.cols *= 2;
        }
        slot->reason = hopeless ? "low quality" : NULL;
    }
}

void lk_select_none(lk_burst *burst, const char *reason)
{
    for (int i = 0; i < burst->count; i++) {
        lk_slot *slot = &burst->slots[i];
        if (slot->verdict != LK_MISSING) {
            slot->verdict = LK_UNRANKED;
            slot->reason = reason;
        }
    }
}
