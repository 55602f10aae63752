#include "daemon/formats/setup_cards.h"

#include <stdlib.h>
#include <strings.h>

#include "daemon/util/digest.h"

/* Padding means nothing, but case does: R and r are two filters. Some senders quote numbers. */
static lk_card_value value_of_text(const char *text)
{
    enum { DOUBLE_BITS = 53 };
    text += strspn(text, " ");
    size_t length = strlen(text);
    while (length > 0 && text[length - 1] == ' ')
        length--;
    char *end;
    const double number = strtod(text, &end);
    if (length > 0 && end == text + length && isfinite(number))
        return (lk_card_value){LK_CARD_NUMBER, number};
    return (lk_card_value){LK_CARD_TEXT,
                           (double)(lk_digest_of(text, length).low >> (64 - DOUBLE_BITS))};
}

static lk_card_value value_of(const json_t *card)
{
    const json_t *value = json_is_array(card) ? json_array_get(card, 0) : card;
    if (json_is_number(value))
        return (lk_card_value){LK_CARD_NUMBER, json_number_value(value)};
    if (json_is_boolean(value))
        return value_of_text(json_is_true(value) ? "T" : "F");
    return json_is_string(value) ? value_of_text(json_string_value(value)) : (lk_card_value){0};
}

static lk_setup read_cards(const void *cards, const lk_card_names *names)
{
    static const char prefix[] = "HIERARCH ";
    lk_setup setup = {0};
    const char *name;
    const json_t *card;
    json_object_foreach ((json_t *)cards, name, card) {
        const char *bare =
            strncasecmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : name;
        for (int i = 0; i < names->count; i++)
            if (!setup.cards[i].kind && strcasecmp(bare, names->at[i]) == 0)
                setup.cards[i] = value_of(card);
    }
    return setup;
}

lk_setup_reader lk_setup_reader_of_cards(const json_t *cards)
{
    return (lk_setup_reader){read_cards, cards};
}

lk_setup lk_setup_of_header(const json_t *cards, const lk_card_names *names)
{
    lk_setup setup = read_cards(cards, names);
    for (int i = 0; i < names->count; i++)
        if (!setup.cards[i].kind)
            setup.cards[i] = value_of_text("");
    return setup;
}
