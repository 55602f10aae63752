#include "daemon/post/product_header.h"

#include "daemon/archive/frame_header.h"
#include "daemon/formats/fits/cards.h"
#include "daemon/post/product_cards.h"
#include "daemon/post/products.h"
#include "daemon/protocol/event.h"
#include "daemon/util/text.h"

static json_t *begin(const lk_product_header *self, lk_stage stage, const lk_noise *noise,
                     const json_t *entry)
{
    json_t *cards = lk_product_cards(self->cards, stage, self->post_params, noise, self->warnings);
    const lk_manifest burst = {.id = lk_json_string_at(self->manifest, "burst"),
                               .metric = lk_json_string_at(self->manifest, "metric")};
    const lk_manifest_frame frame = {.index = (int)lk_json_integer_at(entry, "index"),
                                     .verdict = LK_GOOD,
                                     .score = json_number_value(json_object_get(entry, "score")),
                                     .rank = (int)lk_json_integer_at(entry, "rank"),
                                     .group = lk_entry_group(entry)};
    lk_cards_add_selection(cards, &burst, entry ? &frame : NULL);
    lk_cards_add(cards, LK_RAW_DIGEST, json_incref(json_object_get(self->entry, "digest")),
                 "XXH3-128 of the raw pixels");
    return cards;
}

json_t *lk_product_header_denoised(const lk_product_header *self, lk_stage stage,
                                   const lk_noise *noise)
{
    return begin(self, stage, noise, self->entry);
}

static void add_calibration(json_t *cards, const lk_channel_params *params, json_t *warnings)
{
    const struct {
        const char *name, *path;
    } files[] = {{"STKDARK", params->dark}, {"STKFLAT", params->flat}, {"STKMASK", params->mask}};
    const bool applied = params->scoring.calibration != NULL;
    lk_cards_add(cards, "STKCALIB", json_boolean(applied), "whether frames were calibrated first");

    json_t *named = json_object();
    for (int i = 0; i < LK_LENGTH(files); i++) {
        json_object_del(cards, files[i].name);
        if (applied && files[i].path[0])
            json_object_set_new(named, files[i].name, lk_json_text(files[i].path));
    }
    json_object_update_new(cards, lk_cards_clean(named, warnings));
    json_decref(named);
}

/* The source's cards, with the steps that come before the stack's own. */
static json_t *calibrated(const json_t *source, const lk_channel_params *params)
{
    json_t *cards = json_copy((json_t *)source);
    if (params->scoring.calibration && params->dark[0])
        lk_solarnet_add_step(cards, "DARK-SUBTRACTION", NULL, NULL);
    if (params->scoring.calibration && params->flat[0])
        lk_solarnet_add_step(cards, "FLATFIELDING", NULL, NULL);
    return cards;
}

json_t *lk_product_header_stack(const lk_product_header *self, const lk_exposures *exposures,
                                const lk_channel_params *params)
{
    json_t *source = calibrated(self->cards, params);
    lk_product_header labels = *self;
    labels.cards = source;
    json_t *cards = source ? begin(&labels, LK_STACK, NULL, NULL) : NULL;
    json_decref(source);
    lk_exposures_describe(exposures, cards);
    lk_cards_add(cards, "NCOMBINE", json_integer(exposures->frames), "frames in this mean");
    lk_cards_add(cards, LK_STACK_REFERENCE, json_incref(json_object_get(self->entry, "index")),
                 "the frame that the others were moved to");
    lk_cards_add(cards, "SELGROUP", json_incref(json_object_get(self->entry, "group")),
                 "group of like frames in the burst, from 0");
    add_calibration(cards, params, self->warnings);
    return cards;
}
