#include "daemon/formats/fits/wcs.h"

#include <math.h>
#include <stdio.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/dates.h"

enum { NAME_SIZE = 32 };

/* Returns a card such as CDELT3. A `stem` of two letters gives a diagonal element, as PC3_3. */
static double axis_number(const json_t *cards, const char *stem, int axis, double if_absent)
{
    char name[NAME_SIZE];
    if (strlen(stem) == 2)
        snprintf(name, sizeof name, "%s%d_%d", stem, axis, axis);
    else
        snprintf(name, sizeof name, "%s%d", stem, axis);
    return lk_cards_number(cards, name, if_absent);
}

static const char *axis_text(const json_t *cards, const char *stem, int axis)
{
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s%d", stem, axis);
    return lk_cards_text(cards, name);
}

/*
 * Returns a bit for each WCS description that has `axis` or a later one. Bit 0 is the primary
 * description, and bits 1 to 26 are the alternates A to Z.
 */
static uint32_t descriptions_of(json_t *cards, int axis)
{
    uint32_t found = 0;
    const char *name;
    json_t *card;
    json_object_foreach (cards, name, card) {
        if (lk_card_wcs_axis(name) < axis)
            continue;
        const char last = name[strlen(name) - 1];
        found |= 1U << (last >= 'A' && last <= 'Z' ? last - 'A' + 1 : 0);
    }
    return found;
}

/* Returns the seconds in one unit of `axis`, or 0 unless it is a linear time axis. */
static double axis_unit_s(const json_t *cards, int axis)
{
    static const struct {
        const char *names;
        double seconds;
    } units[] = {{"?(s|sec|second?(s))", 1}, {"ms", 1e-3}, {"min", 60}, {"h", 3600}, {"d", 86400}};
    if (!lk_card_matches("@(T@(IME|ime)|time|UTC|UT1|TAI|TT|TDB|TCG|TCB|GPS)",
                         axis_text(cards, "CTYPE", axis)))
        return 0;
    const char *unit = axis_text(cards, "CUNIT", axis);
    for (int i = 0; i < LK_LENGTH(units); i++)
        if (lk_card_matches(units[i].names, *unit ? unit : lk_cards_text(cards, "TIMEUNIT")))
            return units[i].seconds;
    return 0;
}

/* Returns the seconds between planes along `axis`, or 0 if it is no time axis or has no step. */
static double plane_step_s(const json_t *cards, int axis)
{
    const double diagonal = axis_number(cards, "PC", axis, NAN);
    const double step = isnan(diagonal)
                            ? axis_number(cards, "CD", axis, axis_number(cards, "CDELT", axis, 0))
                            : diagonal * axis_number(cards, "CDELT", axis, 1);
    return step * axis_unit_s(cards, axis);
}

/*
 * The cube's start time is that of its first plane. If the cube has none, the plane's time comes
 * from the reference time and its coordinate on `axis`.
 */
static void set_plane_time(json_t *cards, int axis, int64_t index)
{
    const double step = plane_step_s(cards, axis);
    if (step == 0)
        return;
    char time[LK_TIME_SIZE];
    double offset_s = (double)index * step;
    lk_fits_start_time(cards, time);
    if (!strchr(time, 'T')) {
        lk_fits_reference_time(cards, time);
        offset_s += axis_unit_s(cards, axis) * axis_number(cards, "CRVAL", axis, 0) +
                    step * (1 - axis_number(cards, "CRPIX", axis, 0));
    }
    if (!time[0])
        return;
    lk_time_add(time, offset_s);
    lk_cards_remove_matching(cards, "@(DATE|TIME|MJD)[-_]@(OBS|BEG|AVG|END)");
    lk_cards_add(cards, "DATE-OBS", json_string(time), "of this plane of the source");
}

/* Moving CRPIX keeps the coordinates right whether they come from CDELT, PC, CD or a table. */
static void move_reference_pixel(json_t *cards, int axis, int64_t index)
{
    const uint32_t descriptions = descriptions_of(cards, axis);
    for (int i = 0; i <= 'Z' - 'A' + 1; i++) {
        if (!(descriptions & 1U << i))
            continue;
        char name[NAME_SIZE];
        snprintf(name, sizeof name, "CRPIX%d%c", axis, i ? 'A' + i - 1 : '\0');
        const double pixel = lk_cards_number(cards, name, 0);
        lk_cards_add(cards, name, json_real(pixel - (double)index), "counted from this plane");
    }
}

bool lk_wcs_describes_planes(const lk_plane_axes *axes, json_t *cards)
{
    return axes->count > 0 && descriptions_of(cards, axes->at[0].number);
}

void lk_wcs_select_plane(const lk_plane_axes *axes, int64_t plane, json_t *cards)
{
    for (int i = 0; i < axes->count; i++) {
        const lk_fits_axis axis = axes->at[i];
        set_plane_time(cards, axis.number, plane % axis.length);
        move_reference_pixel(cards, axis.number, plane % axis.length);
        plane /= axis.length;
    }
}

void lk_wcs_remove_extra_axes(json_t *cards)
{
    const char *name;
    json_t *card;
    void *next;
    json_object_foreach_safe (cards, next, name, card)
        if (lk_card_wcs_axis(name) > LK_FITS_IMAGE_AXES || lk_card_matches("WCSAXES?([A-Z])", name))
            json_object_del(cards, name);
}
