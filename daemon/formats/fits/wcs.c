#include "daemon/formats/fits/wcs.h"

#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/util/text.h"

enum { MOST_AXES = 9, IMAGE_AXES = 2 };

static bool has(json_t *cards, const char *pattern)
{
    const char *name;
    json_t *card;
    json_object_foreach (cards, name, card)
        if (lk_card_matches(pattern, name))
            return true;
    return false;
}

int lk_wcs_axis_of(const char *name)
{
    const bool matrix = lk_card_matches("@(PC|CD)+([0-9])_+([0-9])?([A-Z])", name);
    if (strlen(name) > 8 ||
        (!matrix &&
         !lk_card_matches("@(CRPIX|CRVAL|CDELT|CROTA|CRDER|CSYER|CTYPE|CUNIT|CNAME|PV|PS)[0-9]*",
                          name)))
        return 0;
    char *end;
    const long first = strtol(name + strcspn(name, "0123456789"), &end, 10);
    const long second = matrix ? strtol(end + 1, NULL, 10) : first;
    return LK_MIN(first, second) < 1 || LK_MAX(first, second) > MOST_AXES
               ? -1
               : (int)LK_MAX(first, second);
}

static const char *fault_of(const char *name, const json_t *card, bool has_pc)
{
    const double value = json_number_value(json_array_get(card, 0));
    if (lk_wcs_axis_of(name) < 0)
        return "its axis must be from 1 to 9";
    if (lk_card_matches("CDELT[0-9]*", name) && value == 0)
        return "a step cannot be zero";
    if (lk_card_matches("@(CRDER|CSYER)[0-9]*", name) && value < 0)
        return "an error cannot be negative";
    if (has_pc && lk_card_matches("@(CD+([0-9])_+([0-9])|CROTA2)", name))
        return "the PC matrix replaces it";
    return NULL;
}

static void add_default(json_t *cards, const char *root, int axis, json_t *value)
{
    char name[16];
    snprintf(name, sizeof name, "%s%d", root, axis);
    lk_cards_offer(cards, name, value, "the standard's default");
}

json_t *lk_wcs_complete(json_t *cards, json_t *warnings)
{
    const bool has_pc = has(cards, "PC+([0-9])_+([0-9])");
    json_t *ordered = json_object(), *card;
    const char *name;
    void *next;
    int axes = 0;

    json_object_foreach_safe (cards, next, name, card) {
        const char *fault = fault_of(name, card, has_pc);
        if (fault) {
            lk_warn(warnings, "card %s was left out: %s", name, fault);
            json_object_del(cards, name);
        } else if (lk_card_matches("WCSAXES?([A-Z])", name)) {
            json_object_set(ordered, name, card);
        } else {
            axes = LK_MAX(axes, lk_wcs_axis_of(name));
        }
    }

    /* A plane of a cube keeps the cube's axes, which then outnumber the image's. */
    const int64_t declared = json_integer_value(lk_cards_value(cards, "WCSAXES"));
    axes = LK_MAX(axes, (int)LK_MIN(LK_MAX(declared, 0), MOST_AXES));
    if (axes > IMAGE_AXES || json_object_size(ordered) > 0) {
        axes = axes ? axes : IMAGE_AXES;
        lk_cards_add(ordered, "WCSAXES", json_integer(axes), "world coordinate axes");
    }
    for (int axis = 1; axis <= axes; axis++) {
        add_default(cards, "CTYPE", axis, json_string(""));
        add_default(cards, "CRPIX", axis, json_real(0));
        add_default(cards, "CRVAL", axis, json_real(0));
    }

    /* EPOCH is the deprecated name of EQUINOX, which wins where both are given. */
    if (!json_object_get(cards, "EQUINOX") && json_object_get(cards, "EPOCH"))
        json_object_set(cards, "EQUINOX", json_object_get(cards, "EPOCH"));
    json_object_del(cards, "EPOCH");

    json_object_update_missing(ordered, cards);
    json_decref(cards);
    return ordered;
}

void lk_wcs_remove_extra_axes(json_t *cards)
{
    const char *name;
    json_t *card;
    void *next;
    json_object_foreach_safe (cards, next, name, card)
        if (lk_wcs_axis_of(name) > IMAGE_AXES || lk_card_matches("WCSAXES?([A-Z])", name))
            json_object_del(cards, name);
}
