#include "daemon/protocol/area_detector.h"

#include <stdlib.h>
#include <time.h>

#include "daemon/util/text.h"

enum {
    EPICS_EPOCH_S = 631152000, /* the start of 1990, in seconds since 1970 */
    /* A stamp further than this from the host's clock is a camera's own count, and not a date. */
    MAX_CLOCK_ERROR_S = 86400,
    /* A stamp that was printed with only six digits is a multiple of this, and too coarse. */
    SIX_DIGITS_STEP_S = 10000,
};

/* This is a value of the attribute ColorMode. Higher values are RGB and YUV. */
enum { COLOR_MODE_BAYER = 1 };

/* These are indexed by the attribute BayerPattern. */
static const char *const bayer_patterns[] = {"RGGB", "GBRG", "GRBG", "BGGR"};

bool lk_area_detector_columns_first(const json_t *header)
{
    const json_t *htype = json_object_get(header, "htype");
    const char *listed = json_string_value(json_array_get(htype, 0));
    return lk_text_equal(listed, "array-1.0") ||
           lk_text_equal(listed ? listed : json_string_value(htype), "chunk-1.0");
}

/* A driver's stamp counts seconds since 1990, since 1970, or by its camera's own clock. */
static void read_date(double stamp_s, char date[LK_TIME_SIZE])
{
    const double now_s = (double)time(NULL);
    const double since_1970_s =
        fabs(stamp_s - now_s) <= MAX_CLOCK_ERROR_S ? stamp_s : stamp_s + EPICS_EPOCH_S;
    if (fabs(since_1970_s - now_s) > MAX_CLOCK_ERROR_S || fmod(stamp_s, SIX_DIGITS_STEP_S) == 0)
        return;
    const lldiv_t split = lldiv(llround(since_1970_s * 1e6), 1000000);
    lk_time_format(date, split.quot, split.rem, 6);
}

static void add_card_if_absent(json_t *cards, const char *name, json_t *card)
{
    if (!json_object_get(cards, name))
        json_object_set(cards, name, card);
    json_decref(card);
}

/* Drivers that know nothing of colour also send mode 0, mono, so the pixels decide in that case. */
static void read_colours(json_t *cards, lk_pixel_layout *pixel_layout)
{
    const int64_t mode = lk_json_integer_at(cards, "ColorMode");
    const json_t *pattern = json_object_get(cards, "BayerPattern");
    const json_int_t number = json_is_integer(pattern) ? json_integer_value(pattern) : -1;
    if (mode > COLOR_MODE_BAYER)
        pixel_layout->unusable = "ColorMode says RGB or YUV; set the camera to Mono or Bayer";
    if (mode != COLOR_MODE_BAYER || pixel_layout->is_mono)
        return;
    pixel_layout->bayer = true;
    if (number >= 0 && number < LK_LENGTH(bayer_patterns))
        add_card_if_absent(cards, "BAYERPAT", json_string(bayer_patterns[number]));
}

void lk_area_detector_describe(const json_t *header, json_t *cards, lk_frame *frame)
{
    json_t *stamp = json_object_get(header, "timeStamp");
    if (json_is_number(stamp)) {
        add_card_if_absent(cards, "TIMESTMP",
                           json_pack("[O, s]", stamp, "areaDetector's timeStamp"));
        read_date(json_number_value(stamp), frame->time);
    }
    read_colours(cards, &frame->pixel_layout);
}
