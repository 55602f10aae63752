#include "daemon/formats/flat_field.h"

#include <stdlib.h>

#include "daemon/formats/fits/cards.h"

static const struct {
    /* A pixel has light if it exceeds its dark by this share of that, and by this many sigmas. */
    float min_dark_share, min_sigmas;
    double min_lit_share; /* of a flat's pixels */
    /* Pixels under this share of the mean, as at a field stop, do not count toward the level. */
    double min_level_share;
    /* A pixel or a Bayer colour with less than this share of the light shows only noise. */
    float min_pixel_light, min_colour_light;
} limits = {.min_dark_share = 0.05F,
            .min_sigmas = 2,
            .min_lit_share = 0.05,
            .min_level_share = 0.5,
            .min_pixel_light = 0.05F,
            .min_colour_light = 0.02F};

static const char *const level_cards[LK_FLAT_COLOURS] = {"COLLEV1", "COLLEV2", "COLLEV3",
                                                         "COLLEV4"};

lk_flat_dark lk_flat_dark_choose(const lk_master_setup *flat, const lk_master_frame *masters,
                                 int count)
{
    const lk_master_frame *same = NULL, *shorter = NULL, *longer = NULL;
    double least = INFINITY;
    for (const lk_master_frame *dark = masters; dark < masters + count; dark++) {
        const double exposure = dark->setup.exposure;
        const double mismatch = lk_master_mismatch(&dark->setup, flat, LK_DARK);
        lk_master_setup otherwise = *flat;
        otherwise.exposure = exposure;
        if (dark->kind != LK_DARK || isinf(lk_master_mismatch(&dark->setup, &otherwise, LK_DARK)))
            continue;
        if (isfinite(mismatch) && mismatch <= least) {
            least = mismatch;
            same = dark;
        }
        if (exposure < flat->exposure && (!shorter || exposure >= shorter->setup.exposure))
            shorter = dark;
        if (exposure > flat->exposure && (!longer || exposure <= longer->setup.exposure))
            longer = dark;
    }
    if (!same && shorter && longer)
        return (lk_flat_dark){shorter->pixels, longer->pixels,
                              .longer_share =
                                  (float)((flat->exposure - shorter->setup.exposure) /
                                          (longer->setup.exposure - shorter->setup.exposure))};
    const lk_master_frame *one = same ? same : shorter ? shorter : longer;
    return one ? (lk_flat_dark){one->pixels, one->pixels, .has_other_exposure = !same}
               : (lk_flat_dark){0};
}

/* Returns the share of the pixels that have light. */
static double subtract_dark(float *light, const lk_master_frame *flat, lk_flat_dark dark)
{
    const size_t pixels = lk_pixel_count(flat->setup.shape);
    const float margin = limits.min_sigmas * (float)flat->noise;
    size_t lit = 0;
    for (size_t i = 0; i < pixels; i++) {
        const float black =
            !dark.shorter
                ? 0
                : dark.shorter[i] + dark.longer_share * (dark.longer[i] - dark.shorter[i]);
        light[i] = flat->pixels[i] - black;
        lit += light[i] > margin && light[i] > limits.min_dark_share * black;
    }
    return (double)lit / (double)pixels;
}

/* One colour of a Bayer flat, or all of a mono one. */
typedef struct colour_plane {
    float *pixels;
    lk_shape shape;
    int first_row, first_col, step;
} colour_plane;

/* Returns the mean of the pixels above `lowest`, or 0 if there are none. */
static double mean_above(colour_plane plane, double lowest)
{
    double sum = 0, count = 0;
    for (int row = plane.first_row; row < plane.shape.rows; row += plane.step) {
        const float *line = plane.pixels + (size_t)row * plane.shape.cols;
        for (int col = plane.first_col; col < plane.shape.cols; col += plane.step) {
            sum += line[col] > lowest ? line[col] : 0;
            count += line[col] > lowest;
        }
    }
    return count > 0 ? sum / count : 0;
}

/* A `level` of 0 stands for a colour without light, which is given an even field. */
static void divide(colour_plane plane, double level)
{
    for (int row = plane.first_row; row < plane.shape.rows; row += plane.step) {
        float *line = plane.pixels + (size_t)row * plane.shape.cols;
        for (int col = plane.first_col; col < plane.shape.cols; col += plane.step) {
            const float value = level > 0 ? (float)(line[col] / level) : 1;
            line[col] = value < limits.min_pixel_light ? 0 : value;
        }
    }
}

static void normalise(lk_flat_field *self, const lk_master_frame *flat)
{
    const int count = flat->bayer ? LK_FLAT_COLOURS : 1;
    colour_plane planes[LK_FLAT_COLOURS];
    double levels[LK_FLAT_COLOURS], brightest = 0;
    for (int i = 0; i < count; i++) {
        planes[i] =
            (colour_plane){self->pixels, flat->setup.shape, i / 2, i % 2, flat->bayer ? 2 : 1};
        levels[i] = mean_above(planes[i], limits.min_level_share * mean_above(planes[i], 0));
        brightest = fmax(brightest, levels[i]);
    }
    for (int i = 0; i < count; i++)
        divide(planes[i], levels[i] >= limits.min_colour_light * brightest ? levels[i] : 0);
    for (int i = 0; i < LK_FLAT_COLOURS; i++)
        self->colour_levels[i] = levels[i % count] / brightest;
}

bool lk_flat_field_make(lk_flat_field *self, const lk_master_frame *flat, lk_flat_dark dark,
                        lk_error *error)
{
    if (!(self->pixels = lk_alloc_zeroed(lk_pixel_count(flat->setup.shape) * sizeof(float), error)))
        return false;
    if (subtract_dark(self->pixels, flat, dark) < limits.min_lit_share)
        return lk_fail(error, "it has no light beyond its dark");
    normalise(self, flat);
    return true;
}

void lk_flat_field_add_cards(const lk_flat_field *self, json_t *cards)
{
    lk_cards_add(cards, "DARKSUB", json_true(), "the dark has been subtracted");
    bool has_colours = false;
    for (int i = 0; i < LK_FLAT_COLOURS; i++)
        has_colours |= self->colour_levels[i] != 1;
    for (int i = 0; has_colours && i < LK_FLAT_COLOURS; i++)
        lk_cards_add(cards, level_cards[i], json_real(self->colour_levels[i]),
                     "this Bayer colour's light, before its scaling");
}

bool lk_flat_field_read_cards(const json_t *cards, double colour_levels[LK_FLAT_COLOURS])
{
    for (int i = 0; i < LK_FLAT_COLOURS; i++)
        colour_levels[i] = lk_cards_number(cards, level_cards[i], 1);
    return json_is_true(lk_cards_value(cards, "DARKSUB"));
}
