#include "daemon/formats/telescope_cards.h"

#include <fnmatch.h>
#include <stdio.h>

#include "daemon/formats/fits/cards.h"

/* Pixels whose sides differ by more than this share are not square, as after binning 2 x 1. */
static const double max_side_difference = 0.05;

typedef struct unit {
    const char *names; /* a pattern; NULL ends a list */
    double size;
} unit;

static const unit lengths_nm[] = {{"@(nm|nanomet@(er|re)?(s))", 1},
                                  {"@(A|AA|angstr?(o|oe)m?(s))", 0.1},
                                  {"@(um|micron?(s)|micromet@(er|re)?(s))", 1e3},
                                  {"m", 1e9},
                                  {0}};
static const unit angles_arcsec[] = {{"arcsec?(s|ond|onds)", 1}, {"arcmin", 60},
                                     {"deg?(ree|rees)", 3600},   {"mas", 1e-3},
                                     {"rad", 648000 / M_PI},     {0}};

/* Returns NaN for an unknown unit. */
static double size_of_unit(const unit *units, const char *name)
{
    for (; units->names; units++)
        if (fnmatch(units->names, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
            return units->size;
    return NAN;
}

static const char *comment_of(const json_t *cards, const char *name)
{
    const char *comment = json_string_value(json_array_get(json_object_get(cards, name), 1));
    return comment ? comment : "";
}

/* The FITS standard puts a card's unit in brackets at the start of its comment. */
static double unit_in_comment(const unit *units, const json_t *cards, const char *name)
{
    char text[32] = "";
    sscanf(comment_of(cards, name), " [%31[^]/]", text); /* of [arcsec/pixel] too */
    return size_of_unit(units, text);
}

/* WAVEUNIT is a power of ten of the metre in SOLARNET, and the name of a unit elsewhere. */
static double wavelength_nm(const json_t *cards)
{
    const double power = lk_cards_number(cards, "WAVEUNIT", NAN);
    const double stated = isnan(power) ? size_of_unit(lengths_nm, lk_cards_text(cards, "WAVEUNIT"))
                                       : pow(10, power + 9);
    const double commented = unit_in_comment(lengths_nm, cards, "WAVELNTH");
    if (fmax(stated, commented) > 2 * fmin(stated, commented)) /* They contradict each other. */
        return NAN;
    return lk_cards_number(cards, "WAVELNTH", NAN) * (isnan(stated) ? commented : stated);
}

static const char *axis_card(char name[LK_CARD_NAME_SIZE], const char *stem, int axis)
{
    snprintf(name, LK_CARD_NAME_SIZE, "%s%d", stem, axis);
    return name;
}

/* Without CUNITn the standard says degrees, but solar files often mean arcseconds. */
static double axis_unit_arcsec(const json_t *cards, int axis)
{
    char name[LK_CARD_NAME_SIZE];
    const char *text = lk_cards_text(cards, axis_card(name, "CUNIT", axis));
    if (*text)
        return size_of_unit(angles_arcsec, text);
    if (lk_card_matches("@(RA--|DEC-|[GE]LON|[GE]LAT)-*",
                        lk_cards_text(cards, axis_card(name, "CTYPE", axis))))
        return size_of_unit(angles_arcsec, "deg");
    return unit_in_comment(angles_arcsec, cards, axis_card(name, "CDELT", axis));
}

/* How far world axis `world` moves for one pixel along `pixel`, in its own unit. */
static double wcs_step(const json_t *cards, int world, int pixel)
{
    char name[LK_CARD_NAME_SIZE];
    const bool has_pc = json_object_get(cards, "PC1_1") || json_object_get(cards, "PC1_2");
    const bool has_cd = json_object_get(cards, "CD1_1") || json_object_get(cards, "CD1_2");
    const double scale = lk_cards_number(cards, axis_card(name, "CDELT", world), has_pc ? 1 : NAN);
    snprintf(name, sizeof name, "%s%d_%d", has_cd ? "CD" : "PC", world, pixel);
    return has_cd ? lk_cards_number(cards, name, 0)
                  : scale * lk_cards_number(cards, name, world == pixel);
}

static double wcs_side_arcsec(const json_t *cards, int pixel)
{
    return hypot(wcs_step(cards, 1, pixel) * axis_unit_arcsec(cards, 1),
                 wcs_step(cards, 2, pixel) * axis_unit_arcsec(cards, 2));
}

static double side_if_square(double width, double height)
{
    return fabs(width / height - 1) <= max_side_difference ? (width + height) / 2 : NAN;
}

/* Camera programs give the pixel in micrometres, after binning, and FOCALLEN in millimetres. */
static double camera_side_arcsec(const json_t *cards)
{
    const double width_um = lk_cards_number(cards, "XPIXSZ", NAN);
    const double side_mm =
        side_if_square(width_um, lk_cards_number(cards, "YPIXSZ", width_um)) / 1e3;
    return side_mm / lk_cards_number(cards, "FOCALLEN", NAN) * size_of_unit(angles_arcsec, "rad");
}

static double pixel_arcsec(const json_t *cards)
{
    const double width = wcs_side_arcsec(cards, 1), height = wcs_side_arcsec(cards, 2);
    if (!isnan(width + height))
        return side_if_square(width, height);
    const double scale =
        lk_cards_number(cards, "PIXSCALE", NAN) * unit_in_comment(angles_arcsec, cards, "PIXSCALE");
    return isnan(scale) ? camera_side_arcsec(cards) : scale;
}

static void fill_in(double *member, double value, double low, double high)
{
    if (*member == 0 && value >= low && value <= high)
        *member = value;
}

lk_telescope lk_telescope_of_cards(lk_telescope given, const json_t *cards)
{
    json_t *warnings = json_array(), *clean = lk_cards_clean(cards, warnings);
    lk_telescope self = given;
    fill_in(&self.wavelength_nm, wavelength_nm(clean), LK_MIN_WAVELENGTH_NM, LK_MAX_WAVELENGTH_NM);
    fill_in(&self.pixel_arcsec, pixel_arcsec(clean), LK_MIN_PIXEL_ARCSEC, LK_MAX_PIXEL_ARCSEC);
    json_decref(clean);
    json_decref(warnings);
    return lk_telescope_check(self, &(lk_error){0}) ? self : given;
}

lk_telescope lk_telescope_of_group(const lk_burst *burst, int group)
{
    const lk_slot *slot = burst->slots, *end = slot + burst->count;
    while (slot < end && !(slot->cards && (burst->group_count == 1 || slot->group == group)))
        slot++;
    json_t *cards = slot < end ? json_loads(slot->cards, 0, NULL) : NULL;
    const lk_telescope self = lk_telescope_of_cards(burst->params.telescope, cards);
    json_decref(cards);
    return self;
}

void lk_cards_add_seeing(json_t *cards, lk_seeing seeing)
{
    static const char comment[] = "[m] r0 at 500 nm, measured by luckyd";
    if (strcmp(comment_of(cards, "ATMOS_R0"), comment) == 0)
        json_object_del(cards, "ATMOS_R0");
    lk_cards_remove_matching(cards, "SEE@(R0|DR0|LR0)");
    /* `json_real` returns NULL for NaN, so an unknown value adds no card. */
    lk_cards_add_if_absent(cards, "ATMOS_R0", json_real(seeing.r0_cm / 100), comment);
    lk_cards_add(cards, "SEER0", json_real(seeing.r0_cm), "[cm] r0 at 500 nm, from the frames");
    lk_cards_add(cards, "SEEDR0", json_real(seeing.d_over_r0), "D / r0 at the observed wavelength");
    lk_cards_add(cards, "SEELR0", json_real(seeing.lambda_over_r0_px), "[pixel] lambda / r0");
}
