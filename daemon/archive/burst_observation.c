#include "daemon/archive/burst_observation.h"

#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/solarnet.h"
#include "daemon/formats/telescope_cards.h"
#include "daemon/pipeline/pixel_range.h"
#include "daemon/pipeline/screening/rules.h"
#include "kernels/base/image_motion.h"
#include "kernels/base/stray_pixel.h"

enum { OBJECT_SIZE = 257 /* bytes, with the terminator; a longer OBJECT is cut short */ };

static const struct {
    /* One pixel in this many is read, but from the least to the most pixels for each burst. */
    double sampling, min_pixels, max_pixels;
    int digits; /* that a measured value keeps */
} limits = {.sampling = 64, .min_pixels = 1 << 16, .max_pixels = 1 << 20, .digits = 5};

static double rounded(double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.*g", limits.digits, value);
    return strtod(text, NULL);
}

/* The frames of one group that have arrived. */
typedef struct frame_list {
    int count;
    int indices[LK_MAX_FRAMES];
} frame_list;

static void list_frames(frame_list *list, const lk_burst *burst, int group)
{
    list->count = 0;
    for (int i = 0; i < burst->count; i++)
        if (burst->slots[i].verdict != LK_MISSING &&
            (burst->group_count == 1 || burst->slots[i].group == group))
            list->indices[list->count++] = i;
}

/* Light and saturation */

typedef struct value_count {
    float value;
    int count;
} value_count;

/* Totals over the sampled pixels that are not missing, masked or stray. */
typedef struct pixel_totals {
    int count;
    double raw, dark; /* sums */
    float saturation_level, stray_level;
    int saturated;
    value_count highest, second_highest;
} pixel_totals;

static void count_if_highest(pixel_totals *self, float value)
{
    if (value > self->highest.value) {
        self->second_highest = self->highest;
        self->highest = (value_count){value, 1};
    } else if (value == self->highest.value) {
        self->highest.count++;
    } else if (value > self->second_highest.value) {
        self->second_highest = (value_count){value, 1};
    } else {
        self->second_highest.count += value == self->second_highest.value;
    }
}

/* `maps` may be NULL. */
static void add_row(pixel_totals *self, lk_view frame, int row, const lk_calibration *maps)
{
    const void *pixels = lk_view_row(frame, row);
    const size_t first = (size_t)row * frame.cols;
    for (int col = 0; col < frame.cols; col++) {
        const double raw = lk_pixel(pixels, col, frame.type);
        const double dark = maps ? maps->dark[first + col] : 0;
        if (!isfinite(raw + dark) || (maps && isnan(maps->gain[first + col])) ||
            (self->stray_level > 0 && lk_is_stray(frame, row, col, self->stray_level)))
            continue;
        self->count++;
        self->raw += raw;
        self->dark += dark;
        self->saturated += (float)raw >= self->saturation_level;
        if ((float)raw >= self->second_highest.value)
            count_if_highest(self, (float)raw);
    }
}

/* Clipped light piles up at full scale, whereas light that only reaches it thins out there. */
static bool is_clipped_at_full_scale(const pixel_totals *self)
{
    return lk_is_full_scale(self->highest.value) &&
           self->highest.count > 2 * self->second_highest.count + 2;
}

/* Returns how many pairs of rows to read in each frame. A pair has every Bayer colour. */
static int pairs_per_frame(const lk_burst *burst)
{
    const lk_shape shape = burst->format.shape;
    const double all = (double)lk_pixel_count(shape) * burst->received;
    const double wanted = fmin(fmax(all / limits.sampling, limits.min_pixels), limits.max_pixels);
    const int pairs = LK_CEIL_DIV(shape.rows, 2);
    return (int)ceil(fmin(wanted / all, 1) * pairs);
}

/*
 * The sample steps evenly down the field, and takes each pair of rows from the next frame. The
 * channel's dark is removed if it fits the frames, unless they are darks themselves.
 */
static void measure_light(lk_observation *found, const lk_burst *burst, int group,
                          const frame_list *frames)
{
    const lk_score_params *params = &burst->params.scoring;
    const lk_calibration *maps = lk_burst_calibration(burst, group);
    const lk_shape shape = burst->format.shape;
    if (burst->refused || (maps && !lk_shape_equal(maps->shape, shape)))
        maps = NULL;
    const lk_saturation saturation = lk_saturation_of(burst->format.type, params->saturation);
    const lk_view any = lk_view_of(lk_burst_pixels(burst, frames->indices[0]), burst->format);
    pixel_totals totals = {.saturation_level = (float)saturation.level,
                           .stray_level = lk_stray_level(any),
                           .highest.value = -INFINITY,
                           .second_highest.value = -INFINITY};
    const int pairs = pairs_per_frame(burst) * frames->count, places = LK_CEIL_DIV(shape.rows, 2);
    for (int i = 0; i < pairs; i++) {
        const void *pixels = lk_burst_pixels(burst, frames->indices[i % frames->count]);
        const int first = 2 * (int)((i + 0.5) / pairs * places);
        for (int row = first; row < LK_MIN(first + 2, shape.rows); row++)
            add_row(&totals, lk_view_of(pixels, burst->format), row, maps);
    }
    if (!saturation.is_configured && totals.saturated == 0 && is_clipped_at_full_scale(&totals))
        totals.saturated = totals.highest.count;
    const double light = burst->kind == LK_DARK ? totals.raw : totals.raw - totals.dark;
    found->light_level = rounded(light / totals.count);
    found->saturated_share = rounded((double)totals.saturated / totals.count);
}

/* Image motion */

/* Returns the rms distance of the placed frames from their mean place; NaN unless two are. */
static double image_motion_px(const lk_manifest *manifest, const frame_list *frames)
{
    lk_image_motion motion = {0};
    for (int i = 0; i < frames->count; i++)
        if (manifest->frames[frames->indices[i]].placed)
            lk_image_motion_add(&motion, manifest->frames[frames->indices[i]].shift);
    return motion.count < 2 ? NAN : rounded(M_SQRT2 * lk_image_motion_rms(motion));
}

/* Cards */

/* Returns the cards of the first frame that has any, as the sender gave them; or NULL. */
static json_t *first_cards(const lk_burst *burst, const frame_list *frames)
{
    for (int i = 0; i < frames->count; i++)
        if (burst->slots[frames->indices[i]].cards)
            return json_loads(burst->slots[frames->indices[i]].cards, 0, NULL);
    return NULL;
}

static void read_setup(lk_observation *found, const json_t *cards, lk_telescope telescope)
{
    json_t *warnings = json_array(), *clean = lk_cards_clean(cards, warnings);
    lk_solarnet_complete(clean, "");
    found->exposure_s = lk_cards_number(clean, "XPOSURE", NAN);
    found->wavelnth = lk_cards_number(clean, "WAVELNTH", NAN);
    const double wavelength_nm = lk_telescope_of_cards(telescope, cards).wavelength_nm;
    found->wavelength_nm = wavelength_nm > 0 ? wavelength_nm : NAN;
    json_decref(clean);
    json_decref(warnings);
}

/* Returns the value of OBJECT, borrowed, or NULL. Clean cards would have it percent-encoded. */
static const json_t *find_object(json_t *cards)
{
    const char *given;
    json_t *card;
    json_object_foreach (cards, given, card) {
        char name[LK_MAX_CARD_NAME + 1];
        if (lk_card_clean_name(given, name) && strcmp(name, "OBJECT") == 0)
            return json_is_array(card) ? json_array_get(card, 0) : card;
    }
    return NULL;
}

/* An active region's number may be sent as a number. */
static void read_object(lk_manifest *manifest, json_t *cards)
{
    const json_t *value = find_object(cards);
    char text[OBJECT_SIZE] = "";
    if (json_is_number(value)) {
        snprintf(text, sizeof text, "%.15g", json_number_value(value));
    } else if (json_is_string(value)) {
        const char *whole = json_string_value(value);
        size_t length = strnlen(whole, sizeof text - 1);
        while ((whole[length] & 0xc0) == 0x80) /* That byte continues a UTF-8 character. */
            length--;
        memcpy(text, whole, lk_text_trimmed_length(whole, length));
    }
    lk_manifest_set_string(manifest, &manifest->object, *text ? text : NULL);
}

static lk_observation describe_group(lk_manifest *manifest, const lk_burst *burst, int group)
{
    frame_list frames;
    list_frames(&frames, burst, group);
    lk_observation found = LK_UNKNOWN_OBSERVATION;
    if (frames.count == 0)
        return found;
    measure_light(&found, burst, group, &frames);
    found.image_motion_px = image_motion_px(manifest, &frames);
    json_t *cards = first_cards(burst, &frames);
    read_setup(&found, cards, burst->params.telescope);
    if (!manifest->object)
        read_object(manifest, cards);
    json_decref(cards);
    return found;
}

/* A burst of several groups */

/* Sums up one member of the groups' observations, where it is known. */
typedef struct over_groups {
    double sum, weight, lowest, highest;
} over_groups;

static over_groups gather(const lk_manifest *manifest, size_t offset)
{
    over_groups all = {.lowest = NAN, .highest = NAN};
    for (int i = 0; i < manifest->group_count; i++) {
        const lk_manifest_group *group = &manifest->groups[i];
        const double value = *(const double *)((const char *)&group->observation + offset);
        if (!isnan(value))
            all =
                (over_groups){all.sum + value * group->frame_count, all.weight + group->frame_count,
                              fmin(all.lowest, value), fmax(all.highest, value)};
    }
    return all;
}

static double mean_of_groups(const lk_manifest *manifest, size_t offset)
{
    const over_groups all = gather(manifest, offset);
    return rounded(all.sum / all.weight);
}

/* Returns NaN if the groups differ. */
static double common_to_groups(const lk_manifest *manifest, size_t offset)
{
    const over_groups all = gather(manifest, offset);
    return all.lowest == all.highest ? all.lowest : NAN;
}

void lk_manifest_describe_observation(lk_manifest *manifest, const lk_burst *burst)
{
    if (manifest->group_count == 0) {
        manifest->observation = describe_group(manifest, burst, 0);
        return;
    }
    for (int i = 0; i < manifest->group_count; i++)
        manifest->groups[i].observation = describe_group(manifest, burst, i);
    manifest->observation = (lk_observation){
        .light_level = mean_of_groups(manifest, offsetof(lk_observation, light_level)),
        .saturated_share = mean_of_groups(manifest, offsetof(lk_observation, saturated_share)),
        .image_motion_px = mean_of_groups(manifest, offsetof(lk_observation, image_motion_px)),
        .wavelnth = common_to_groups(manifest, offsetof(lk_observation, wavelnth)),
        .wavelength_nm = common_to_groups(manifest, offsetof(lk_observation, wavelength_nm)),
        .exposure_s = common_to_groups(manifest, offsetof(lk_observation, exposure_s)),
    };
}
