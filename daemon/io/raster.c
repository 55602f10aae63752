#include "daemon/io/raster.h"

#include <ctype.h>
#include <strings.h>

enum { WORD_SIZE = 16 };

/* A card's letters alone and in upper case, since writers differ: TOP-DOWN, Top down, TOPDOWN. */
static void read_word(const json_t *card, char word[WORD_SIZE])
{
    const char *text = json_string_value(json_is_array(card) ? json_array_get(card, 0) : card);
    int length = 0;
    for (; text && *text && length < WORD_SIZE - 1; text++)
        if (isalpha((unsigned char)*text))
            word[length++] = (char)toupper((unsigned char)*text);
    word[length] = '\0';
}

/* Mono cameras have these cards too, with words such as NONE, MONO or INVALID. */
static bool is_pattern(const char *word)
{
    const char *colours = strncmp(word, "BAYER", 5) == 0 ? word + 5 : word;
    return strlen(colours) == 4 && strspn(colours, "RGBCYM") == 4;
}

lk_raster lk_raster_of(const json_t *cards)
{
    lk_raster raster = {0};
    const char *name;
    const json_t *card;
    char word[WORD_SIZE];
    json_object_foreach ((json_t *)cards, name, card) {
        if (strcasecmp(name, "BAYERPAT") == 0 || strcasecmp(name, "COLORTYP") == 0) {
            read_word(card, word);
            raster.mosaic |= is_pattern(word);
        } else if (strcasecmp(name, "ROWORDER") == 0) {
            read_word(card, word);
            raster.row_order = strcmp(word, "TOPDOWN") == 0    ? LK_TOP_DOWN
                               : strcmp(word, "BOTTOMUP") == 0 ? LK_BOTTOM_UP
                                                               : LK_ROWS_UNSTATED;
        }
    }
    return raster;
}
