#include "daemon/formats/fits/header_reader.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/cfitsio.h"
#include "daemon/formats/fits/dates.h"
#include "daemon/util/text.h"

/* Returns whether all of `text` is a number. `*number` is NULL for one that JSON lacks, as NaN. */
static bool read_number(char *text, json_t **number)
{
    char *end;
    errno = 0;
    const long long whole = strtoll(text, &end, 10);
    if (*end == '\0' && errno == 0) {
        *number = json_integer(whole);
        return true;
    }
    char *exponent = strpbrk(text, "Dd");
    if (exponent)
        *exponent = 'E';
    const double real = strtod(text, &end);
    *number = *end == '\0' ? json_real(real) : NULL;
    return *end == '\0';
}

/* Copies everything between a card's = and its comment. */
static void copy_raw_value(const char *card, char text[FLEN_CARD])
{
    const char *start = card + strcspn(card, "=");
    start += strspn(start, "= ");
    const char *slash = strstr(start, " /");
    const size_t length = slash ? (size_t)(slash - start) : strlen(start);
    snprintf(text, FLEN_CARD, "%.*s", (int)lk_text_trimmed_length(start, length), start);
}

/* Returns the string in card `number`, whose value cfitsio parsed as `text`. */
static json_t *string_of(fitsfile *file, int number, const char *name, const char *card,
                         const char *text, char *comment)
{
    /* A writer that does not double a quote, as in 'Barnard's star', ends the string early. */
    char given[FLEN_CARD], before[FLEN_CARD], *whole = NULL;
    copy_raw_value(card, given);
    const size_t length = strlen(given);
    if (length > strlen(text) && given[length - 1] == '\'' && !strchr(given + strlen(text), '/')) {
        given[length - 1] = comment[0] = '\0';
        return lk_json_text_or_latin1(given + 1);
    }

    /* cfitsio searches for a name from the card after the one that it read last. */
    int status = 0;
    fits_read_record(file, number - 1, before, &status);
    fits_read_key_longstr(file, name, &whole, comment, &status);
    json_t *value = status == 0 && whole ? lk_json_text_or_latin1(whole) : NULL;
    fits_free_memory(whole, &(int){0});
    return value;
}

/* Returns the value of card `number`, or NULL if it has none that JSON can hold. */
static json_t *value_of(fitsfile *file, int number, const char *name, char *card, char *comment)
{
    char text[FLEN_CARD];
    json_t *value;
    if (fits_parse_value(card, text, comment, &(int){0}) != 0 || !text[0] || text[0] == '(')
        return NULL;
    if (strcmp(text, "T") == 0 || strcmp(text, "F") == 0)
        return json_boolean(text[0] == 'T');
    if (text[0] == '\'')
        return string_of(file, number, name, card, text, comment);
    if (read_number(text, &value))
        return value;
    copy_raw_value(card, text); /* This is a string that lacks its quotes. */
    return lk_json_text_or_latin1(text);
}

/* Rewrites a date with slashes as ISO 8601, in place, and returns `value`. */
static json_t *convert_old_date(const char *name, json_t *value)
{
    char time[LK_TIME_SIZE];
    const char *text = json_string_value(value);
    if (text && lk_text_after(name, "DATE") && strchr(text, '/') && lk_fits_date_parse(text, time))
        json_string_set(value, time);
    return value;
}

static void add_line(json_t *cards, const char *name, const char *line)
{
    lk_cards_add_line(cards, name, lk_json_text_or_latin1(line));
}

/* `continued` says that the previous card ends in a string which CONTINUE may extend. */
static void add_card(json_t *cards, fitsfile *file, int number, const char *name, char *card,
                     bool continued)
{
    char comment[FLEN_CARD] = "", clean_name[LK_MAX_CARD_NAME + 1];
    const int class = fits_get_keyclass(card);
    if (strcmp(name, "CONTINUE") == 0 && !continued)
        add_line(cards, "COMMENT", card);
    if (!card[0] || class == TYP_STRUC_KEY || class == TYP_CMPRS_KEY || lk_card_is_reserved(name))
        return;
    if (lk_card_is_commentary(name) || !name[0]) {
        add_line(cards, name[0] ? name : "COMMENT", card + LK_MIN(strlen(card), 8));
        return;
    }

    json_t *value = lk_card_clean_name(name, clean_name) && !json_object_get(cards, name)
                        ? convert_old_date(name, value_of(file, number, name, card, comment))
                        : NULL;
    if (!value || json_object_set_new(cards, name,
                                      json_pack("[o, o]", value, lk_json_text_or_latin1(comment))))
        add_line(cards, "COMMENT", card); /* This keeps an undefined, repeated or malformed card. */
}

/* Reads the cards in `names` from one HDU, or all its cards if `names` is NULL. */
static json_t *read_header(fitsfile *file, int hdu, const char *const *names, int *status)
{
    json_t *cards = json_object();
    int count = 0;
    fits_movabs_hdu(file, hdu, NULL, status);
    fits_get_hdrspace(file, &count, NULL, status);
    bool continued = false;
    for (int number = 1; number <= count; number++) {
        char card[FLEN_CARD] = "", name[FLEN_KEYWORD] = "", comment[FLEN_CARD];
        fits_read_record(file, number, card, &(int){0});
        fits_get_keyname(card, name, &(int){0}, &(int){0});
        lk_text_to_upper(name);
        if (!names)
            add_card(cards, file, number, name, card, continued);
        else if (lk_name_find(names, name) >= 0 && !json_object_get(cards, name))
            lk_cards_add(cards, name, value_of(file, number, name, card, comment), "");
        continued = strchr(card, '&') != NULL;
    }
    fits_clear_errmsg();
    return cards;
}

json_t *lk_fits_read_cards(fitsfile *file, int hdu, const char *const *names, lk_error *error)
{
    int status = 0, primary_axes = 0;
    json_t *cards = read_header(file, hdu, names, &status);
    fits_movabs_hdu(file, 1, NULL, &status);
    fits_get_img_dim(file, &primary_axes, &status);
    if (primary_axes == 0)
        json_object_update_missing_new(cards, read_header(file, 1, names, &status));
    if (lk_cfitsio_check(status, "cannot read its header", error))
        return cards;
    json_decref(cards);
    return NULL;
}
