#include "daemon/formats/fits/slice.h"

#include <stdio.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/dates.h"
#include "daemon/formats/fits/wcs.h"
#include "daemon/util/clock.h"

enum { NAME_SIZE = 32 };

/* The value of CDELT3, say. For a root of two letters, that on the diagonal: PC3_3. */
static double number_or(const json_t *cards, const char *root, int axis, double fallback)
{
    char name[NAME_SIZE];
    if (strlen(root) == 2)
        snprintf(name, sizeof name, "%s%d_%d", root, axis, axis);
    else
        snprintf(name, sizeof name, "%s%d", root, axis);
    const json_t *value = lk_cards_value(cards, name);
    return json_is_number(value) ? json_number_value(value) : fallback;
}

static const char *text_of(const json_t *cards, const char *root, int axis)
{
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s%d", root, axis);
    return lk_cards_text(cards, name);
}

/* A bit for each description that has this axis or a later one: 0 for the primary, then A to Z. */
static uint32_t descriptions_of(json_t *cards, int axis)
{
    uint32_t found = 0;
    const char *name;
    json_t *card;
    json_object_foreach (cards, name, card) {
        if (lk_wcs_axis_of(name) < axis)
            continue;
        const char last = name[strlen(name) - 1];
        found |= 1U << (last >= 'A' && last <= 'Z' ? last - 'A' + 1 : 0);
    }
    return found;
}

/* The seconds in a unit of that axis, or 0 unless it is a linear one of time. */
static double unit_s(const json_t *cards, int axis)
{
    static const struct {
        const char *names;
        double seconds;
    } units[] = {{"?(s|sec|second?(s))", 1}, {"ms", 1e-3}, {"min", 60}, {"h", 3600}, {"d", 86400}};
    if (!lk_card_matches("@(T@(IME|ime)|time|UTC|UT1|TAI|TT|TDB|TCG|TCB|GPS)",
                         text_of(cards, "CTYPE", axis)))
        return 0;
    const char *own = text_of(cards, "CUNIT", axis);
    for (int i = 0; i < LK_LENGTH(units); i++)
        if (lk_card_matches(units[i].names, *own ? own : lk_cards_text(cards, "TIMEUNIT")))
            return units[i].seconds;
    return 0;
}

/* From one plane to the next along that axis; 0 if it is not of time, or gives no step. */
static double step_s(const json_t *cards, int axis)
{
    const double diagonal = number_or(cards, "PC", axis, NAN);
    const double step = isnan(diagonal)
                            ? number_or(cards, "CD", axis, number_or(cards, "CDELT", axis, 0))
                            : diagonal * number_or(cards, "CDELT", axis, 1);
    return step * unit_s(cards, axis);
}

/* The cube's own start is that of its first plane. Without one the coordinate has to tell. */
static void date_plane(json_t *cards, int axis, int64_t index)
{
    const double step = step_s(cards, axis);
    if (step == 0)
        return;
    char time[LK_TIME_SIZE];
    double later_s = (double)index * step;
    lk_fits_start_time(cards, time);
    if (!strchr(time, 'T')) {
        lk_fits_reference_time(cards, time);
        later_s += unit_s(cards, axis) * number_or(cards, "CRVAL", axis, 0) +
                   step * (1 - number_or(cards, "CRPIX", axis, 0));
    }
    if (!time[0])
        return;
    lk_time_add(time, later_s);

    const char *name;
    json_t *card;
    void *next;
    json_object_foreach_safe (cards, next, name, card)
        if (lk_card_matches("@(DATE|TIME|MJD)[-_]@(OBS|BEG|AVG|END)", name))
            json_object_del(cards, name);
    lk_cards_add(cards, "DATE-OBS", json_string(time), "of this plane of the source");
}

/* This holds whatever follows from the pixel coordinates: CDELT, PC, CD or a table. */
static void move_reference(json_t *cards, int axis, int64_t index)
{
    const uint32_t descriptions = descriptions_of(cards, axis);
    for (int i = 0; i <= 'Z' - 'A' + 1; i++) {
        if (!(descriptions & 1U << i))
            continue;
        char name[NAME_SIZE];
        snprintf(name, sizeof name, "CRPIX%d%c", axis, i ? 'A' + i - 1 : '\0');
        const double pixel = json_number_value(lk_cards_value(cards, name));
        lk_cards_add(cards, name, json_real(pixel - (double)index), "counted from this plane");
    }
}

bool lk_slice_has_coordinates(const lk_fits_hdu *image, json_t *cards)
{
    return image->plane_axis_count > 0 && descriptions_of(cards, image->plane_axes[0].number);
}

void lk_slice_cards(const lk_fits_hdu *image, int64_t plane, json_t *cards)
{
    for (int i = 0; i < image->plane_axis_count; i++) {
        const lk_fits_axis axis = image->plane_axes[i];
        date_plane(cards, axis.number, plane % axis.length);
        move_reference(cards, axis.number, plane % axis.length);
        plane /= axis.length;
    }
}
