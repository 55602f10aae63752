#include "daemon/io/fits/keywords.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "daemon/io/fits/cards.h"
#include "daemon/io/fits/library.h"
#include "daemon/io/text.h"

static json_t *number_of(char *text)
{
    char *end;
    errno = 0;
    const long long whole = strtoll(text, &end, 10);
    if (*end == '\0' && errno == 0)
        return json_integer(whole);

    char *exponent = strpbrk(text, "Dd");
    if (exponent)
        *exponent = 'E';
    const double real = strtod(text, &end);
    return *end == '\0' ? json_real(real) : NULL;
}

/* The value of card `number`, or NULL if it has none that JSON can hold. */
static json_t *value_of(fitsfile *file, int number, const char *name, char *text, char *comment)
{
    if (text[0] == '\0')
        return NULL;
    if (strcmp(text, "T") == 0 || strcmp(text, "F") == 0)
        return json_boolean(text[0] == 'T');
    if (text[0] != '\'')
        return number_of(text);

    /* The search for a name starts after the card that was read last. */
    char card[FLEN_CARD], *whole = NULL;
    int status = 0;
    fits_read_record(file, number - 1, card, &status);
    fits_read_key_longstr(file, name, &whole, comment, &status);
    json_t *value = status == 0 ? lk_json_text(whole) : NULL;
    fits_free_memory(whole, &(int){0});
    return value;
}

static void add_line(json_t *cards, const char *name, const char *line)
{
    if (!json_object_get(cards, name))
        json_object_set_new(cards, name, json_array());
    json_array_append_new(json_object_get(cards, name), lk_json_text(line));
}

static void add_card(json_t *cards, fitsfile *file, int number)
{
    char card[FLEN_CARD] = "", name[FLEN_KEYWORD] = "", text[FLEN_VALUE], comment[FLEN_COMMENT];
    int status = 0;
    fits_read_record(file, number, card, &status);
    fits_get_keyname(card, name, &(int){0}, &status);
    for (char *at = name; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    const int class = fits_get_keyclass(card);
    if (!card[0] || class == TYP_STRUC_KEY || class == TYP_CMPRS_KEY || lk_card_is_reserved(name))
        return;
    if (lk_card_is_commentary(name) || !name[0]) {
        add_line(cards, name[0] ? name : "COMMENT", card + LK_MIN(strlen(card), 8));
        return;
    }

    json_t *value = fits_parse_value(card, text, comment, &status) || json_object_get(cards, name)
                        ? NULL
                        : value_of(file, number, name, text, comment);
    if (!value ||
        json_object_set_new(cards, name, json_pack("[o, o]", value, lk_json_text(comment))))
        add_line(cards, "COMMENT", card); /* undefined, repeated or malformed, but not lost */
}

static json_t *read_header(fitsfile *file, int hdu, int *status)
{
    json_t *cards = json_object();
    int count = 0;
    fits_movabs_hdu(file, hdu, NULL, status);
    fits_get_hdrspace(file, &count, NULL, status);
    for (int number = 1; number <= count; number++)
        add_card(cards, file, number);
    fits_clear_errmsg();
    return cards;
}

json_t *lk_fits_keywords(fitsfile *file, int hdu, lk_error *error)
{
    int status = 0, primary_axes = 0;
    json_t *cards = read_header(file, hdu, &status);
    fits_movabs_hdu(file, 1, NULL, &status);
    fits_get_img_dim(file, &primary_axes, &status);
    if (primary_axes == 0)
        json_object_update_missing_new(cards, read_header(file, 1, &status));
    if (lk_fits_check(status, "cannot read its header", error))
        return cards;
    json_decref(cards);
    return NULL;
}
