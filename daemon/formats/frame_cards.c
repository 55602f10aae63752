#include "daemon/formats/frame_cards.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "daemon/pipeline/bayer_detection.h"

enum {
    WORD_SIZE = 72,             /* holds the longest string that fits in one card */
    BAYER_LETTERS = 4,          /* name the colours of 2 x 2 pixels */
    LARGE_PATTERN_LETTERS = 16, /* name those of 4 x 4, as in quad Bayer */
};

/* Copies a card's letters in upper case, since writers differ: TOP-DOWN, Top down, TOPDOWN. */
static void read_word(const json_t *card, char word[WORD_SIZE])
{
    const char *text = json_string_value(json_is_array(card) ? json_array_get(card, 0) : card);
    int length = 0;
    for (; text && *text && length < WORD_SIZE - 1; text++)
        if (isalpha((unsigned char)*text))
            word[length++] = (char)toupper((unsigned char)*text);
    word[length] = '\0';
}

/* An unknown word, such as INVALID or TRUE, sets nothing, so that the pixels decide. */
static void read_pattern(const char *word, lk_pixel_layout *pixel_layout)
{
    const char *colours = lk_text_after(word, "BAYER") ? word + strlen("BAYER") : word;
    const size_t count = colours[strspn(colours, "RGBCYMWE")] ? 0 : strlen(colours);
    pixel_layout->bayer |= count == BAYER_LETTERS;
    pixel_layout->is_mono |= strcmp(word, "NONE") == 0 || lk_text_after(word, "MONO");
    if (count >= LARGE_PATTERN_LETTERS || strstr(word, "XTRANS"))
        pixel_layout->unusable = LK_UNSUPPORTED_COLOUR_PATTERN;
}

lk_pixel_layout lk_pixel_layout_of_cards(const json_t *cards)
{
    lk_pixel_layout pixel_layout = {0};
    const char *name;
    const json_t *card;
    char word[WORD_SIZE];
    json_object_foreach ((json_t *)cards, name, card) {
        if (strcasecmp(name, "BAYERPAT") == 0 || strcasecmp(name, "COLORTYP") == 0) {
            read_word(card, word);
            read_pattern(word, &pixel_layout);
        } else if (strcasecmp(name, "ROWORDER") == 0) {
            read_word(card, word);
            pixel_layout.row_order = strcmp(word, "TOPDOWN") == 0    ? LK_TOP_DOWN
                                     : strcmp(word, "BOTTOMUP") == 0 ? LK_BOTTOM_UP
                                                                     : LK_ROWS_UNSTATED;
        }
    }
    return pixel_layout;
}

void lk_bayer_pattern_of_cards(const json_t *cards, char pattern[LK_PATTERN_SIZE])
{
    static const char *const names[] = {"BAYERPAT", "COLORTYP"};
    pattern[0] = '\0';
    for (int i = 0; i < LK_LENGTH(names) && !pattern[0]; i++) {
        char word[WORD_SIZE];
        lk_pixel_layout found = {0};
        read_word(json_object_get(cards, names[i]), word);
        read_pattern(word, &found);
        if (found.bayer)
            memcpy(pattern, word + strlen(word) - BAYER_LETTERS, LK_PATTERN_SIZE);
    }
}

/* Padding means nothing, but case does: R and r are two filters. Some senders quote numbers. */
static lk_card_value value_of_text(const char *text)
{
    enum { DOUBLE_BITS = 53 };
    text += strspn(text, " ");
    const size_t length = lk_text_trimmed_length(text, strlen(text));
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

static lk_setup read_setup(const void *cards, const lk_card_names *names)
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
    return (lk_setup_reader){read_setup, cards};
}

lk_setup lk_setup_of_header(const json_t *cards, const lk_card_names *names)
{
    lk_setup setup = read_setup(cards, names);
    for (int i = 0; i < names->count; i++)
        if (!setup.cards[i].kind)
            setup.cards[i] = value_of_text("");
    return setup;
}
