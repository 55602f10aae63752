#include "daemon/formats/fits/cards.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "daemon/util/text.h"
#include "daemon/util/timestamp.h"

enum {
    MAX_WARNINGS = 32,  /* keeps a burst's event small, however many bad cards it has */
    KEYWORD_LENGTH = 8, /* the standard's own keywords are never longer */
};

/* The standard fixes the type of some values, and lists the values of a few. */
typedef enum keyword_class {
    RESERVED,
    HOLDS_STRING,
    HOLDS_NUMBER,
    HOLDS_INTEGER,
    CELESTIAL_FRAME,
    SPECTRAL_FRAME,
    WCS_MATRIX, /* numbers two axes */
    WCS_AXIS,
    KEYWORD_CLASSES
} keyword_class;

/* These are patterns for `lk_card_matches`. */
static const char *const class_patterns[KEYWORD_CLASSES] = {
    [RESERVED] =
        "@(SIMPLE|XTENSION|BITPIX|NAXIS*|EXTEND|BLOCKED|GROUPS|[PG]COUNT|BZERO|BSCALE|BLANK|END|"
        "CONTINUE|HIERARCH|LONGSTRN|INHERIT|CHECKSUM|DATASUM|P@(TYPE|SCAL|ZERO)[0-9]*|TFIELDS|"
        "THEAP|"
        "T@(TYPE|FORM|BCOL|UNIT|SCAL|ZERO|NULL|DISP|DIM|CTYP|CUNI|CRVL|CDLT|CRPX|CROT)[0-9]*|"
        "Z@(IMAGE|CMPTYPE|BITPIX|NAXIS*|TILE[0-9]*|NAME[0-9]*|VAL[0-9]*|SIMPLE|TENSION|EXTEND|"
        "BLOCKED|[PG]COUNT|HECKSUM|DATASUM|QUANTIZ|DITHER0|BLANK|MASKCMP)|"
        "BURST|FRAMEIDX|SEL@(GROUP|METR|SCORE|RANK|VERD))",
    [HOLDS_STRING] =
        "@(EXTNAME|ORIGIN|AUTHOR|CREATOR|REFERENC|TELESCOP|INSTRUME|OBSERVER|OBJECT|BUNIT|"
        "@(CTYPE|CUNIT|CNAME|PS)[0-9]*|@(RADESYS|RADECSYS|SPECSYS|SSYSOBS|SSYSSRC)?([A-Z]))",
    [HOLDS_NUMBER] = "@(DATAMIN|DATAMAX|EPOCH|MJD-OBS|MJD-AVG|OBSGEO-[XYZ]|RESTFREQ|"
                     "@(CRPIX|CRVAL|CDELT|CROTA|CRDER|CSYER|PV)[0-9]*|@(PC|CD)+([0-9])_*|"
                     "@(EQUINOX|RESTFRQ|RESTWAV|VELOSYS|ZSOURCE|VELANGL|LONPOLE|LATPOLE)?([A-Z]))",
    [HOLDS_INTEGER] = "@(EXTVER|EXTLEVEL|WCSAXES?([A-Z]))",
    [CELESTIAL_FRAME] = "@(RADESYS|RADECSYS)?([A-Z])",
    [SPECTRAL_FRAME] = "@(SPECSYS|SSYSOBS|SSYSSRC)?([A-Z])",
    [WCS_MATRIX] = "@(PC|CD)+([0-9])_+([0-9])?([A-Z])",
    [WCS_AXIS] = "@(CRPIX|CRVAL|CDELT|CROTA|CRDER|CSYER|CTYPE|CUNIT|CNAME|PV|PS)[0-9]*",
};
static const struct {
    keyword_class names;
    const char *values;
} enumerated_keywords[] = {
    {CELESTIAL_FRAME, "@(ICRS|FK5|FK4|FK4-NO-E|GAPPT)"},
    {SPECTRAL_FRAME,
     "@(TOPOCENT|GEOCENTR|BARYCENT|HELIOCEN|LSRK|LSRD|GALACTOC|LOCALGRP|CMBDIPOL|SOURCE)"},
};

bool lk_card_matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

static bool keyword_matches(const char *pattern, const char *name)
{
    return strlen(name) <= KEYWORD_LENGTH && lk_card_matches(pattern, name);
}

/*
 * These patterns take microseconds to match, and every frame of a burst has the same keywords. So
 * each thread remembers the classes of the keywords that it has seen, in a hash table.
 */
static bool keyword_is(keyword_class wanted, const char *name)
{
    enum { CACHE_BITS = 10 };
    static _Thread_local struct cached_keyword {
        uint64_t name;
        unsigned classes;
    } cache[1 << CACHE_BITS];

    const size_t length = strlen(name);
    if (length > KEYWORD_LENGTH)
        return false;
    uint64_t key = 0;
    memcpy(&key, name, length);
    struct cached_keyword *entry = &cache[key * 0x9e3779b97f4a7c15U >> (64 - CACHE_BITS)];
    if (entry->name != key) {
        *entry = (struct cached_keyword){.name = key};
        for (keyword_class each = 0; each < KEYWORD_CLASSES; each++)
            entry->classes |= (unsigned)lk_card_matches(class_patterns[each], name) << each;
    }
    return entry->classes >> wanted & 1;
}

bool lk_card_is_reserved(const char *name)
{
    return keyword_is(RESERVED, name);
}

bool lk_card_is_commentary(const char *name)
{
    return strcmp(name, "COMMENT") == 0 || strcmp(name, "HISTORY") == 0;
}

void lk_cards_add(json_t *cards, const char *name, json_t *value, const char *comment)
{
    if (value && !json_is_null(value))
        json_object_set_new(cards, name, json_pack("[O, s]", value, comment));
    json_decref(value);
}

void lk_cards_add_if_absent(json_t *cards, const char *name, json_t *value, const char *comment)
{
    if (json_object_get(cards, name))
        json_decref(value);
    else
        lk_cards_add(cards, name, value, comment);
}

void lk_cards_add_line(json_t *cards, const char *name, json_t *line)
{
    if (!json_object_get(cards, name))
        json_object_set_new(cards, name, json_array());
    json_array_append_new(json_object_get(cards, name), line);
}

const json_t *lk_cards_value(const json_t *cards, const char *name)
{
    return json_array_get(json_object_get(cards, name), 0);
}

const char *lk_cards_text(const json_t *cards, const char *name)
{
    const char *text = json_string_value(lk_cards_value(cards, name));
    return text ? text + strspn(text, " ") : "";
}

double lk_cards_number(const json_t *cards, const char *name, double if_absent)
{
    const json_t *value = lk_cards_value(cards, name);
    return json_is_number(value) ? json_number_value(value) : if_absent;
}

void lk_cards_remove_matching(json_t *cards, const char *pattern)
{
    const char *name;
    json_t *card;
    void *next;
    json_object_foreach_safe (cards, next, name, card)
        if (lk_card_matches(pattern, name))
            json_object_del(cards, name);
}

void lk_warn(json_t *warnings, const char *format, ...)
{
    if (json_array_size(warnings) >= MAX_WARNINGS)
        return;
    char text[256];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    json_t *warning = lk_json_text(text);
    bool is_new = true;
    for (size_t i = 0; i < json_array_size(warnings); i++)
        is_new &= !json_equal(json_array_get(warnings, i), warning);
    if (is_new)
        json_array_append(warnings, warning);
    json_decref(warning);
}

void lk_warn_of_each(json_t *warnings, const json_t *more)
{
    for (size_t i = 0; i < json_array_size(more); i++)
        if (json_is_string(json_array_get(more, i)))
            lk_warn(warnings, "%s", json_string_value(json_array_get(more, i)));
}

/* HIERARCH is removed, because a reserved keyword could hide behind it. */
bool lk_card_clean_name(const char *given, char name[LK_MAX_CARD_NAME + 1])
{
    given += strspn(given, " ");
    while (strncasecmp(given, "HIERARCH ", strlen("HIERARCH ")) == 0)
        given += strlen("HIERARCH") + strspn(given + strlen("HIERARCH"), " ");
    const size_t length = lk_text_trimmed_length(given, strlen(given));
    if (length == 0 || length > LK_MAX_CARD_NAME)
        return false;

    for (size_t i = 0; i < length; i++) {
        if (!lk_is_id_character(given[i]) && !strchr(" :$", given[i]))
            return false;
        name[i] = given[i];
    }
    name[length] = '\0';
    lk_text_to_upper(name);
    return true;
}

/* FITS headers hold printable ASCII only, so other bytes are written as in a URL. */
static json_t *clean_text(const char *name, const char *text, json_t *warnings)
{
    char *ascii = malloc(3 * strlen(text) + 1), *end = ascii;
    if (!ascii)
        return NULL;
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at >= ' ' && *at <= '~')
            *end++ = (char)*at;
        else
            end += snprintf(end, 4, "%%%02X", *at);
    }
    if ((size_t)(end - ascii) != strlen(text))
        lk_warn(warnings, "card %s: characters that FITS cannot hold are percent-encoded", name);
    json_t *json = json_stringn(ascii, end - ascii);
    free(ascii);
    return json;
}

/* Returns false if the standard lists the values of keyword `name`, and `text` is not one. */
static bool is_allowed_text(const char *name, const char *text)
{
    char value[9];
    const size_t length = strcspn(text, " ");
    snprintf(value, sizeof value, "%.*s", (int)length, text);
    for (int i = 0; i < LK_LENGTH(enumerated_keywords); i++)
        if (keyword_is(enumerated_keywords[i].names, name))
            return length < sizeof value && !text[length + strspn(text + length, " ")] &&
                   keyword_matches(enumerated_keywords[i].values, value);
    return true;
}

/* Returns a new reference to `value` as it can be stored, or NULL with `reason` set. */
static json_t *clean_value(const char *name, json_t *value, json_t *warnings, const char **reason)
{
    char time[LK_TIME_SIZE];
    const char *text = json_string_value(value);
    if (!text && !json_is_number(value) && !json_is_boolean(value))
        *reason = "its value is not a string, a finite number or a boolean";
    else if (keyword_is(HOLDS_STRING, name) && !text)
        *reason = "FITS wants a string there";
    else if (keyword_is(HOLDS_NUMBER, name) && !json_is_number(value))
        *reason = "FITS wants a number there";
    else if (keyword_is(HOLDS_INTEGER, name) && !json_is_integer(value))
        *reason = "FITS wants a whole number there";
    else if (text && !is_allowed_text(name, text))
        *reason = "FITS wants one of its standard reference frames there";
    else if (!keyword_matches("DATE*", name))
        return text ? clean_text(name, text, warnings) : json_incref(value);
    else if (text && lk_time_parse(text, time))
        return json_string(time);
    else
        *reason = "FITS wants an ISO 8601 date there";
    return NULL;
}

/* Adds one line or a list of lines. Returns why a line was left out, or NULL. */
static const char *add_commentary(json_t *clean, const char *name, const json_t *lines,
                                  json_t *warnings)
{
    const char *reason = NULL;
    for (size_t i = 0; i < (json_is_array(lines) ? json_array_size(lines) : 1); i++) {
        const char *line =
            json_string_value(json_is_array(lines) ? json_array_get(lines, i) : lines);
        if (line)
            lk_cards_add_line(clean, name, clean_text(name, line, warnings));
        else
            reason = "a line of it is not a string";
    }
    return reason;
}

void lk_cards_add_as_comment(json_t *cards, const char *name, const json_t *value, json_t *warnings)
{
    char *text = json_is_string(value) || json_is_number(value) ? lk_json_dump(value) : NULL, *line;
    if (text && asprintf(&line, "%s was given as %s", name, text) >= 0) {
        lk_cards_add_line(cards, "COMMENT", clean_text("COMMENT", line, warnings));
        free(line);
    }
    free(text);
}

/* Returns NULL on success, and otherwise the reason why the card was left out. */
static const char *add_card(json_t *clean, const char *name, json_t *card, json_t *warnings)
{
    if (lk_card_is_reserved(name))
        return "it is structural, or set by luckyd";
    if (lk_card_is_commentary(name))
        return add_commentary(clean, name, card, warnings);
    if (json_object_get(clean, name))
        return "another card has that name";

    const char *reason = NULL;
    const char *comment =
        json_array_size(card) == 2 ? json_string_value(json_array_get(card, 1)) : NULL;
    json_t *given = comment ? json_array_get(card, 0) : card;
    json_t *value = clean_value(name, given, warnings, &reason);
    if (value)
        json_object_set_new(
            clean, name,
            json_pack("[o, o]", value, clean_text(name, comment ? comment : "", warnings)));
    else
        lk_cards_add_as_comment(clean, name, given, warnings);
    return reason;
}

json_t *lk_cards_clean(const json_t *cards, json_t *warnings)
{
    json_t *clean = json_object(), *card;
    const char *given;
    if (json_object_get(cards, LK_UNUSABLE_TIME)) {
        lk_warn(warnings,
                "time was left out: it must be ISO 8601, such as 2026-03-14T02:15:00.012");
        lk_cards_add_as_comment(clean, "time", json_object_get(cards, LK_UNUSABLE_TIME), warnings);
    }
    if ((cards && !json_is_object(cards)) || json_object_get(cards, LK_UNUSABLE_CARDS))
        lk_warn(warnings, "cards were left out: they are not a JSON object");
    if (json_object_get(cards, LK_BROKEN_CARDS))
        lk_warn(warnings, "cards are not valid JSON: a broken string is stored as it stands, and "
                          "text without a name is left out");

    json_object_foreach ((json_t *)cards, given, card) {
        if (strcmp(given, LK_UNUSABLE_TIME) == 0 || strcmp(given, LK_UNUSABLE_CARDS) == 0 ||
            strcmp(given, LK_BROKEN_CARDS) == 0)
            continue;
        char name[LK_MAX_CARD_NAME + 1];
        const char *reason = lk_card_clean_name(given, name)
                                 ? add_card(clean, name, card, warnings)
                                 : "a name is 1 to 40 letters, digits, spaces or _ - . : $";
        if (reason)
            lk_warn(warnings, "card %.48s was left out: %s", given, reason);
    }
    return lk_cards_complete_wcs(clean, warnings);
}

static bool has_keyword(json_t *cards, const char *pattern)
{
    const char *name;
    json_t *card;
    json_object_foreach (cards, name, card)
        if (lk_card_matches(pattern, name))
            return true;
    return false;
}

int lk_card_wcs_axis(const char *name)
{
    const bool matrix = keyword_is(WCS_MATRIX, name);
    if (!matrix && !keyword_is(WCS_AXIS, name))
        return 0;
    char *end;
    const long first = strtol(name + strcspn(name, "0123456789"), &end, 10);
    const long second = matrix ? strtol(end + 1, NULL, 10) : first;
    return LK_MIN(first, second) < 1 || LK_MAX(first, second) > LK_FITS_MAX_AXES
               ? -1
               : (int)LK_MAX(first, second);
}

/* Returns why the standard forbids this WCS card, or NULL. */
static const char *wcs_error(const char *name, const json_t *card, bool has_pc)
{
    const double value = json_number_value(json_array_get(card, 0));
    if (lk_card_wcs_axis(name) < 0)
        return "its axis must be from 1 to 9";
    if (lk_card_matches("CDELT[0-9]*", name) && value == 0)
        return "a step cannot be zero";
    if (value < 0 && lk_card_matches("@(CRDER|CSYER)[0-9]*", name))
        return "an error cannot be negative";
    if (has_pc && lk_card_matches("@(CD+([0-9])_+([0-9])|CROTA2)", name))
        return "the PC matrix replaces it";
    return NULL;
}

static void add_wcs_default(json_t *cards, const char *root, int axis, json_t *value)
{
    char name[16];
    snprintf(name, sizeof name, "%s%d", root, axis);
    lk_cards_add_if_absent(cards, name, value, "the standard's default");
}

json_t *lk_cards_complete_wcs(json_t *cards, json_t *warnings)
{
    const bool has_pc = has_keyword(cards, "PC+([0-9])_+([0-9])");
    json_t *ordered = json_object(), *card;
    const char *name;
    void *next;
    int axes = 0;

    json_object_foreach_safe (cards, next, name, card) {
        const char *reason = wcs_error(name, card, has_pc);
        if (reason) {
            lk_warn(warnings, "card %s was left out: %s", name, reason);
            json_object_del(cards, name);
        } else if (lk_card_matches("WCSAXES?([A-Z])", name)) {
            json_object_set(ordered, name, card);
        } else {
            axes = LK_MAX(axes, lk_card_wcs_axis(name));
        }
    }

    /* A plane of a cube keeps the cube's axes, which then outnumber the image's. */
    const int64_t declared = json_integer_value(lk_cards_value(cards, "WCSAXES"));
    axes = LK_MAX(axes, (int)LK_MIN(LK_MAX(declared, 0), LK_FITS_MAX_AXES));
    if (axes > LK_FITS_IMAGE_AXES || json_object_size(ordered) > 0) {
        axes = axes ? axes : LK_FITS_IMAGE_AXES;
        lk_cards_add(ordered, "WCSAXES", json_integer(axes), "world coordinate axes");
    }
    for (int axis = 1; axis <= axes; axis++) {
        add_wcs_default(cards, "CTYPE", axis, json_string(""));
        add_wcs_default(cards, "CRPIX", axis, json_real(0));
        add_wcs_default(cards, "CRVAL", axis, json_real(0));
    }

    /* EPOCH is the deprecated name of EQUINOX, which wins where both are given. */
    if (!json_object_get(cards, "EQUINOX") && json_object_get(cards, "EPOCH"))
        json_object_set(cards, "EQUINOX", json_object_get(cards, "EPOCH"));
    json_object_del(cards, "EPOCH");

    json_object_update_missing(ordered, cards);
    json_decref(cards);
    return ordered;
}
