#include "daemon/formats/fits/roles.h"

#include <ctype.h>
#include <string.h>

#include "daemon/formats/fits/cards.h"

/* An image of 3 x W x H has its colours interleaved, unless it is as small as this. */
enum { LEAST_INTERLEAVED_SIDE = 16 };

/* A pattern for text that has one of these words, in any company but that of letters. */
#define WITH_WORD(words) "?(*[!A-Z])@(" words ")?(S)?([!A-Z]*)"

/* The first that matches counts, so DARK_ERR is no dark. */
static const struct {
    const char *pattern;
    lk_image_role role;
} named_roles[] = {
    {WITH_WORD("UNCERT*|ERR|ERROR|SIG|SIGMA|STD|STDDEV|STDEV|RMS|NOISE|SNR|?(I|INV)VAR|VARIANCE|"
               "STAT|WEIGHT|WHT|WGT|CTX|CON|CONTEXT|CONF|COVERAGE|EXPMAP|FOOTPRINT|NUM|COUNTMAP|"
               "PSF|BKG|BACKGROUND|REJECTION|THUMBNAIL|PREVIEW|BIAS|@(ERR|VAR|RMS|WEIGHT)MAP"),
     LK_ROLE_AUXILIARY},
    {WITH_WORD("*MASK|MSK|BPM|BADPIX*|?(PIXEL|GROUP)DQ|QUAL|QUALITY|FLAG"), LK_ROLE_MASK},
    {WITH_WORD("DARK"), LK_ROLE_DARK},
    {WITH_WORD("FLAT"), LK_ROLE_FLAT},
};

/* In upper case, and empty if there is no such card. */
static void read_text(fitsfile *file, const char *name, char text[FLEN_VALUE])
{
    if (fits_read_key_str(file, name, text, NULL, &(int){0}) != 0)
        text[0] = '\0';
    for (char *at = text; *at; at++)
        *at = (char)toupper((unsigned char)*at);
}

static bool card_matches(fitsfile *file, const char *name, const char *pattern)
{
    char text[FLEN_VALUE];
    read_text(file, name, text);
    return lk_card_matches(pattern, text);
}

static lk_image_role role_named(const char *name)
{
    for (int i = 0; name[0] && i < LK_LENGTH(named_roles); i++)
        if (lk_card_matches(named_roles[i].pattern, name))
            return named_roles[i].role;
    return LK_ROLE_FRAMES;
}

lk_image_label lk_image_label_read(fitsfile *file)
{
    char name[FLEN_VALUE], class[FLEN_VALUE];
    read_text(file, "EXTNAME", name);
    if (!name[0])
        return (lk_image_label){.role = LK_ROLE_FRAMES};
    read_text(file, "HDUCLAS2", class); /* ESO's: DATA, ERROR or QUALITY */
    const lk_image_role role = role_named(name);
    return (lk_image_label){
        .role = role != LK_ROLE_FRAMES ? role : role_named(class),
        .is_named = true,
        .is_science = lk_card_matches(WITH_WORD("SCI|SCIENCE"), name),
        .colour = (char)(lk_card_matches("@(R?(ED)|G?(REEN)|B?(LUE))", name) ? name[0] : 0),
    };
}

/* The card which says that three planes are colours, or NULL. */
static const char *colour_card(fitsfile *file)
{
    static const char *const spaces[] = {"CSPACE", "COLORSPC", "COLORTYP"};
    static const char *const writers[] = {"PROGRAM", "CREATOR", "SWCREATE", "SWMODIFY", "SOFTWARE"};
    /* These write a third axis for colours alone, and most do not label it. */
    static const char programs[] = "*@(SIRIL|PIXINSIGHT|MAXIM|DEEPSKYSTACKER|ASTAP|"
                                   "ASTRO?( )PIXEL?( )PROCESSOR|GRAXPERT|NEBULOSITY)*";
    for (int i = 0; i < LK_LENGTH(spaces); i++)
        if (card_matches(file, spaces[i], "*@(RGB|BGR|XYZ)*"))
            return spaces[i];
    for (int i = 0; i < LK_LENGTH(writers); i++)
        if (card_matches(file, writers[i], programs))
            return writers[i];
    return NULL;
}

lk_plane_meaning lk_plane_meaning_read(fitsfile *file, const char **evidence)
{
    int axes = 0;
    LONGLONG lengths[3] = {0};
    fits_get_img_paramll(file, LK_LENGTH(lengths), NULL, &axes, lengths, &(int){0});
    if (axes == 3 && lengths[0] == 3 && LK_MIN(lengths[1], lengths[2]) > LEAST_INTERLEAVED_SIDE) {
        *evidence = "NAXIS1 of 3";
        return LK_PLANES_ARE_COLOURS;
    }
    if (lengths[2] != 3 && lengths[2] != 4) /* a fourth is for opacity */
        return LK_PLANES_ARE_FRAMES;

    char axis[FLEN_VALUE];
    read_text(file, "CTYPE3", axis);
    *evidence = "CTYPE3";
    if (lk_card_matches("@(RGB|BGR|COLOR|COLOUR)*", axis))
        return LK_PLANES_ARE_COLOURS;
    if (lengths[2] != 3 || !lk_card_matches("?(LINEAR|PIXEL)", axis))
        return LK_PLANES_ARE_FRAMES;
    *evidence = colour_card(file);
    return *evidence ? LK_PLANES_ARE_COLOURS : LK_PLANES_UNSTATED;
}
