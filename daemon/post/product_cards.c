#include "daemon/post/product_cards.h"

#include "daemon/archive/frame_header.h"
#include "daemon/config/table.h"
#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/solarnet.h"
#include "daemon/formats/telescope_cards.h"
#include "daemon/util/digest.h"
#include "daemon/util/files.h"
#include "daemon/util/text.h"

enum { LIST_SIZE = 512 }; /* holds the longest group of settings as text */

/* These cards describe the source's pixels, so they would be false of the product. */
static const char *const pixel_statistics[] = {"DATAMIN",  "DATAMAX",  "DATARMS",
                                               "NOISESIG", "NOISESLP", "NOISEBAS"};

/* Appends NAME=VALUE for each setting of a group, as --set would take them. */
static void list_group(const char *group, const lk_post_params *params, char *text, size_t size)
{
    const size_t length = strlen(group);
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++) {
        if (strncmp(setting->name, group, length) != 0 || setting->name[length] != '.')
            continue;
        const size_t offset = setting->offset - offsetof(lk_channel_settings, post);
        json_t *value = lk_setting_to_json(setting, (const char *)params + offset);
        lk_append(text, size, "%s%s=", text[0] ? ", " : "", setting->name + length + 1);
        if (json_is_number(value))
            lk_append(text, size, "%.10g", json_number_value(value));
        else
            lk_append(text, size, "%s",
                      json_is_string(value) ? json_string_value(value)
                      : json_is_true(value) ? "true"
                                            : "false");
        json_decref(value);
    }
}

static void add_group(json_t *cards, const char *name, const char *group,
                      const lk_post_params *params)
{
    char text[LIST_SIZE] = "";
    list_group(group, params, text, sizeof text);
    lk_cards_add(cards, name, json_string(text), "");
}

/* Checks only the settings that the card lists. Any other is newer than the product. */
static bool check_group(const json_t *cards, const char *name, const char *group,
                        const lk_post_params *params, lk_error *error)
{
    char made[LIST_SIZE], wanted[LIST_SIZE] = "", *rest;
    snprintf(made, sizeof made, "%s", lk_cards_text(cards, name));
    list_group(group, params, wanted, sizeof wanted);
    const lk_path padded = lk_path_of(" %s,", wanted);
    for (const char *item = strtok_r(made, ", ", &rest); item; item = strtok_r(NULL, ", ", &rest))
        if (!strstr(padded.text, lk_path_of(" %s,", item).text))
            return lk_fail(error, "it was made with %s.%s", group, item);
    return true;
}

bool lk_product_check_settings(const json_t *cards, lk_stage stage, const lk_post_params *params,
                               lk_error *error)
{
    return check_group(cards, "POSTPARS", lk_stage_names[stage], params, error) &&
           (lk_stage_combines_frames(stage) ||
            check_group(cards, "NOISEPAR", "noise", params, error));
}

json_t *lk_product_cards(const json_t *source, lk_stage stage, const char *step,
                         const lk_post_params *params, json_t *warnings)
{
    json_t *cards = lk_cards_clean(source, warnings);
    for (int i = 0; i < LK_LENGTH(pixel_statistics); i++)
        json_object_del(cards, pixel_statistics[i]);
    lk_cards_add(cards, "POSTMETH", json_string(lk_stage_names[stage]),
                 "post-stage of luckyd " LK_VERSION);
    add_group(cards, "POSTPARS", lk_stage_names[stage], params);
    lk_solarnet_complete(cards, "");
    lk_solarnet_add_step(cards, step, lk_stage_names[stage], lk_cards_text(cards, "POSTPARS"));
    return cards;
}

json_t *lk_denoised_cards(const json_t *source, lk_stage stage, const lk_post_params *params,
                          const lk_noise *noise, json_t *warnings)
{
    json_t *cards = lk_product_cards(source, stage, "FILTERING", params, warnings);
    add_group(cards, "NOISEPAR", "noise", params);
    if (noise)
        lk_cards_add(cards, "NOISESIG", json_real(noise->sigma), "deviation of the source's noise");
    if (noise && noise->sigma > 0 && noise->slope > 0) {
        lk_cards_add(cards, "NOISESLP", json_real(noise->slope),
                     "its variance rises by this much a count");
        lk_cards_add(cards, "NOISEBAS", json_real(noise->base), "from this level on");
    }
    return cards;
}

void lk_product_cards_add_source(json_t *cards, const lk_manifest *manifest,
                                 const lk_manifest_frame *frame, bool combines_frames)
{
    char digest[LK_DIGEST_TEXT_SIZE];
    lk_cards_add_selection(cards, manifest, combines_frames ? NULL : frame);
    lk_cards_add_seeing(cards, lk_manifest_seeing_of(manifest, frame));
    lk_cards_add(cards, LK_RAW_DIGEST, json_string(lk_digest_text(frame->digest, digest)),
                 "XXH3-128 of the raw pixels");
}

static const struct {
    const char *card, *comment, *setting;
    size_t offset;
    bool may_come_from_cards; /* of the frames, if the setting is 0 */
} telescope_members[] = {
    {"RECAPERT", "[m] the telescope's aperture", "aperture_m", offsetof(lk_telescope, aperture_m),
     false},
    {"RECOBSTR", "its central obstruction, in apertures", "obstruction",
     offsetof(lk_telescope, obstruction), false},
    {"RECWAVE", "[nm] wavelength", "wavelength_nm", offsetof(lk_telescope, wavelength_nm), true},
    {"RECPIXEL", "[arcsec] side of a pixel", "pixel_arcsec", offsetof(lk_telescope, pixel_arcsec),
     true},
};

static double telescope_member(const lk_telescope *telescope, int number)
{
    return *(const double *)((const char *)telescope + telescope_members[number].offset);
}

void lk_product_cards_add_telescope(json_t *cards, lk_telescope telescope)
{
    for (int i = 0; i < LK_LENGTH(telescope_members); i++) {
        const double value = telescope_member(&telescope, i);
        json_object_del(cards, telescope_members[i].card);
        if (value > 0)
            lk_cards_add(cards, telescope_members[i].card, json_real(value),
                         telescope_members[i].comment);
    }
}

bool lk_product_check_telescope(const json_t *cards, lk_telescope given, lk_error *error)
{
    for (int i = 0; i < LK_LENGTH(telescope_members); i++) {
        const double wanted = telescope_member(&given, i),
                     made = lk_cards_number(cards, telescope_members[i].card, 0);
        if (made != wanted && (wanted > 0 || !telescope_members[i].may_come_from_cards))
            return lk_fail(error, "it was made with another telescope.%s",
                           telescope_members[i].setting);
    }
    return true;
}
