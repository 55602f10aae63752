#include "daemon/formats/fits/cards.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdlib.h>

#include "daemon/formats/fits/wcs.h"
#include "daemon/util/clock.h"
#include "daemon/util/text.h"

enum { MOST_WARNINGS = 32, LONGEST_NAME = 40 /* leaves a HIERARCH card room for any number */ };

/* Lists of keywords, for lk_card_matches. */
static const char reserved[] =
    "@(SIMPLE|XTENSION|BITPIX|NAXIS*|EXTEND|BLOCKED|GROUPS|[PG]COUNT|BZERO|BSCALE|BLANK|END|"
    "CONTINUE|HIERARCH|LONGSTRN|INHERIT|CHECKSUM|DATASUM|P@(TYPE|SCAL|ZERO)[0-9]*|TFIELDS|THEAP|"
    "T@(TYPE|FORM|BCOL|UNIT|SCAL|ZERO|NULL|DISP|DIM|CTYP|CUNI|CRVL|CDLT|CRPX|CROT)[0-9]*|"
    "Z@(IMAGE|CMPTYPE|BITPIX|NAXIS*|TILE[0-9]*|NAME[0-9]*|VAL[0-9]*|SIMPLE|TENSION|EXTEND|BLOCKED|"
    "[PG]COUNT|HECKSUM|DATASUM|QUANTIZ|DITHER0|BLANK|MASKCMP)|"
    "BURST|FRAMEIDX|SEL@(GROUP|METR|SCORE|RANK|VERD))";
static const char strings[] =
    "@(EXTNAME|ORIGIN|AUTHOR|CREATOR|REFERENC|TELESCOP|INSTRUME|OBSERVER|OBJECT|BUNIT|"
    "@(CTYPE|CUNIT|CNAME|PS)[0-9]*|@(RADESYS|RADECSYS|SPECSYS|SSYSOBS|SSYSSRC)?([A-Z]))";
static const char numbers[] =
    "@(DATAMIN|DATAMAX|EPOCH|MJD-OBS|MJD-AVG|OBSGEO-[XYZ]|RESTFREQ|"
    "@(CRPIX|CRVAL|CDELT|CROTA|CRDER|CSYER|PV)[0-9]*|@(PC|CD)+([0-9])_*|"
    "@(EQUINOX|RESTFRQ|RESTWAV|VELOSYS|ZSOURCE|VELANGL|LONPOLE|LATPOLE)?([A-Z]))";
static const char integers[] = "@(EXTVER|EXTLEVEL|WCSAXES?([A-Z]))";
static const struct {
    const char *names, *values;
} choices[] = {
    {"@(RADESYS|RADECSYS)?([A-Z])", "@(ICRS|FK5|FK4|FK4-NO-E|GAPPT)"},
    {"@(SPECSYS|SSYSOBS|SSYSSRC)?([A-Z])",
     "@(TOPOCENT|GEOCENTR|BARYCENT|HELIOCEN|LSRK|LSRD|GALACTOC|LOCALGRP|CMBDIPOL|SOURCE)"},
};

bool lk_card_matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

/* The standard's keywords are never longer. */
static bool matches(const char *pattern, const char *name)
{
    return strlen(name) <= 8 && lk_card_matches(pattern, name);
}

bool lk_card_is_reserved(const char *name)
{
    return matches(reserved, name);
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

void lk_cards_offer(json_t *cards, const char *name, json_t *value, const char *comment)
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

void lk_warn(json_t *warnings, const char *format, ...)
{
    if (json_array_size(warnings) >= MOST_WARNINGS)
        return;
    char text[256];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    json_t *warning = lk_json_text(text);
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        if (json_equal(json_array_get(warnings, i), warning)) {
            json_decref(warning);
            return;
        }
    }
    json_array_append_new(warnings, warning);
}

/* In upper case and without HIERARCH, which could otherwise smuggle in a reserved name. */
static bool clean_name(const char *given, char name[LONGEST_NAME + 1])
{
    given += strspn(given, " ");
    while (strncasecmp(given, "HIERARCH ", strlen("HIERARCH ")) == 0)
        given += strlen("HIERARCH") + strspn(given + strlen("HIERARCH"), " ");
    size_t length = strlen(given);
    while (length > 0 && given[length - 1] == ' ')
        length--;
    if (length == 0 || length > LONGEST_NAME)
        return false;

    for (size_t i = 0; i < length; i++) {
        if (!lk_is_id_character(given[i]) && !strchr(" :$", given[i]))
            return false;
        name[i] = (char)toupper((unsigned char)given[i]);
    }
    name[length] = '\0';
    return true;
}

bool lk_card_name_is_usable(const char *name)
{
    char clean[LONGEST_NAME + 1];
    return clean_name(name, clean);
}

/* FITS headers hold printable ASCII only, so other bytes are written as in a URL. */
static json_t *clean_text(const char *name, const char *text, json_t *warnings)
{
    char *ascii = malloc(3 * strlen(text) + 1), *end = ascii;
    if (!ascii)
        return NULL;
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        end += snprintf(end, 4, *at >= ' ' && *at <= '~' ? "%c" : "%%%02X", *at);
    if ((size_t)(end - ascii) != strlen(text))
        lk_warn(warnings, "card %s: characters that FITS cannot hold are percent-encoded", name);
    json_t *json = json_stringn(ascii, end - ascii);
    free(ascii);
    return json;
}

/* Whether the keyword takes any text, or this is among the few that the standard lists for it. */
static bool is_listed(const char *name, const char *text)
{
    char value[9];
    const size_t length = strcspn(text, " ");
    snprintf(value, sizeof value, "%.*s", (int)length, text);
    for (int i = 0; i < LK_LENGTH(choices); i++)
        if (matches(choices[i].names, name))
            return length < sizeof value && !text[length + strspn(text + length, " ")] &&
                   matches(choices[i].values, value);
    return true;
}

/* The value as it can be stored, or NULL and the reason. */
static json_t *clean_value(const char *name, json_t *value, json_t *warnings, const char **reason)
{
    char time[LK_TIME_SIZE];
    const char *text = json_string_value(value);
    if (!text && !json_is_number(value) && !json_is_boolean(value))
        *reason = "its value is not a string, a finite number or a boolean";
    else if (matches(strings, name) && !text)
        *reason = "FITS wants a string there";
    else if (matches(numbers, name) && !json_is_number(value))
        *reason = "FITS wants a number there";
    else if (matches(integers, name) && !json_is_integer(value))
        *reason = "FITS wants a whole number there";
    else if (text && !is_listed(name, text))
        *reason = "FITS wants one of its standard reference frames there";
    else if (!matches("DATE*", name))
        return text ? clean_text(name, text, warnings) : json_incref(value);
    else if (text && lk_time_parse(text, time))
        return json_string(time);
    else
        *reason = "FITS wants an ISO 8601 date there";
    return NULL;
}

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

/* Returns why not, or NULL. */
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
        char name[LONGEST_NAME + 1];
        const char *reason = clean_name(given, name)
                                 ? add_card(clean, name, card, warnings)
                                 : "a name is 1 to 40 letters, digits, spaces or _ - . : $";
        if (reason)
            lk_warn(warnings, "card %.48s was left out: %s", given, reason);
    }
    return lk_wcs_complete(clean, warnings);
}
