#include "daemon/archive/frame_header.h"

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/dates.h"
#include "daemon/formats/fits/image_writer.h"
#include "daemon/formats/fits/solarnet.h"
#include "daemon/util/text.h"

static void add_selection_step(json_t *cards, const lk_burst *burst)
{
    const lk_channel_params *params = &burst->params;
    char parameters[128] = "";
    if (burst->keep_all)
        lk_append(parameters, sizeof parameters, "keep_all=true");
    else if (params->follow[0] && !burst->not_followed)
        lk_append(parameters, sizeof parameters, "follow=%s", params->follow);
    else if (params->keep_count)
        lk_append(parameters, sizeof parameters, "keep_count=%d", params->keep_count);
    else
        lk_append(parameters, sizeof parameters, "keep=%.10g", params->keep);
    lk_solarnet_add_step(cards, "FRAME-SELECTION", lk_metric_names[params->scoring.metric],
                         parameters);
}

json_t *lk_frame_header_new(const lk_burst *burst, const lk_manifest_frame *frame, bool compressed,
                            json_t *warnings)
{
    const lk_slot *slot = &burst->slots[frame->index];
    json_t *given = slot->cards ? json_loads(slot->cards, JSON_DECODE_ANY, NULL) : NULL;
    json_t *cards = lk_cards_clean(given, warnings);
    json_decref(given);
    if (slot->cards_dropped)
        lk_warn(warnings, "some frames' cards were left out: the channel held 128 MiB of them");
    if (compressed)
        lk_fits_image_remove_structural_cards(cards, warnings);

    lk_solarnet_complete(cards, slot->time);
    lk_fits_add_date_obs(cards, slot->time);
    if (frame->verdict == LK_GOOD || lk_manifest_frame_is_bad(frame))
        add_selection_step(cards, burst);
    return cards;
}

void lk_cards_add_selection(json_t *cards, const lk_manifest *manifest,
                            const lk_manifest_frame *frame)
{
    lk_cards_add(cards, "BURST", json_string(manifest->id), "");
    if (frame)
        lk_cards_add(cards, "FRAMEIDX", json_integer(frame->index), "place in the burst, from 0");
    if (frame && frame->group != LK_NO_GROUP)
        lk_cards_add(cards, "SELGROUP", json_integer(frame->group),
                     "group of like frames in the burst, from 0");
    lk_cards_add(cards, "SELMETR", json_string(manifest->metric), "sharpness metric");
    if (frame && frame->rank) {
        lk_cards_add(cards, "SELSCORE", json_real(frame->score), "higher is sharper");
        lk_cards_add(cards, "SELRANK", json_integer(frame->rank), "1 is the sharpest");
    }
    if (frame)
        lk_cards_add(cards, "SELVERD", json_string(lk_verdict_names[frame->verdict]), "verdict");
}
