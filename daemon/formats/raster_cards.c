#include "daemon/formats/raster_cards.h"

#include <ctype.h>
#include <strings.h>

#include "daemon/pipeline/bayer_detection.h"

enum { WORD_SIZE = 72 };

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

/* Any other word, such as INVALID or TRUE, leaves it to the pixels. */
static void read_pattern(const char *word, lk_raster *raster)
{
    const char *colours = strncmp(word, "BAYER", 5) == 0 ? word + 5 : word;
    const size_t count = colours[strspn(colours, "RGBCYMWE")] ? 0 : strlen(colours);
    raster->bayer |= count == 4;
    raster->is_mono |= strcmp(word, "NONE") == 0 || strncmp(word, "MONO", 4) == 0;
    if (count >= 16 || strstr(word, "XTRANS"))
        raster->unusable = LK_LARGE_BAYER_FRAME;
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
            read_pattern(word, &raster);
        } else if (strcasecmp(name, "ROWORDER") == 0) {
            read_word(card, word);
            raster.row_order = strcmp(word, "TOPDOWN") == 0    ? LK_TOP_DOWN
                               : strcmp(word, "BOTTOMUP") == 0 ? LK_BOTTOM_UP
                                                               : LK_ROWS_UNSTATED;
        }
    }
    return raster;
}
