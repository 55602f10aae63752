#include "daemon/protocol/preview.h"

#include <png.h>
#include <stdlib.h>

#include "daemon/archive/layout.h"
#include "daemon/protocol/event.h"

/* A cut-out and not the whole frame: binning would hide the very blur that is to be judged. */
enum { SIDE = 256, PLACES_ACROSS = 5, SAMPLE_STEP = 8 };

/* The share of the pixels that may be black, and likewise white. */
static const double clipped = 0.002;

/* Another place must be this much richer than the middle, or the view would jump about. */
static const double worth_moving = 1.5;

typedef struct cutout {
    int index;
    double score;
    float *pixels; /* NaN where one is missing */
} cutout;

struct lk_preview {
    char burst[LK_ID_SIZE], name[LK_NAME_SIZE];
    lk_rect place;
    cutout best, worst;
    float pixels[];
};

/* The mean absolute deviation of a sample, which a few hot pixels cannot sway. */
static double contrast(lk_view view)
{
    double samples[(SIDE / SAMPLE_STEP) * (SIDE / SAMPLE_STEP)], sum = 0, deviation = 0;
    int count = 0;
    for (int row = 0; row < view.rows; row += SAMPLE_STEP) {
        for (int col = 0; col < view.cols; col += SAMPLE_STEP) {
            const double value = lk_pixel(lk_view_row(view, row), col, view.type);
            if (isfinite(value))
                sum += samples[count++] = value;
        }
    }
    for (int i = 0; i < count; i++)
        deviation += fabs(samples[i] - sum / count);
    return count ? deviation / count : 0;
}

/* The middle of the area, unless a spot, a limb or a planet lies elsewhere in it. */
static lk_rect choose_place(lk_view frame, lk_rect area)
{
    const int rows = LK_MIN(area.rows, SIDE), cols = LK_MIN(area.cols, SIDE);
    const int spare_rows = area.rows - rows, spare_cols = area.cols - cols;
    lk_rect chosen = {area.row + spare_rows / 2, area.col + spare_cols / 2, rows, cols};
    double to_beat = worth_moving * contrast(lk_view_cut(frame, chosen));
    for (int y = 0; y < (spare_rows ? PLACES_ACROSS : 1); y++) {
        for (int x = 0; x < (spare_cols ? PLACES_ACROSS : 1); x++) {
            const lk_rect place = {area.row + spare_rows * y / (PLACES_ACROSS - 1),
                                   area.col + spare_cols * x / (PLACES_ACROSS - 1), rows, cols};
            const double found = contrast(lk_view_cut(frame, place));
            if (found > to_beat) {
                to_beat = found;
                chosen = place;
            }
        }
    }
    return chosen;
}

static lk_view frame_view(const lk_burst *burst, int index)
{
    return lk_view_of(lk_burst_pixels(burst, index), burst->format);
}

static cutout cut(const lk_burst *burst, int index, lk_rect place, float *to)
{
    const lk_view view = lk_view_cut(frame_view(burst, index), place);
    const lk_format line = {{1, view.cols}, view.type};
    const bool turned = burst->raster.row_order == LK_BOTTOM_UP; /* a PNG starts at the top */
    for (int row = 0; row < view.rows; row++)
        lk_pixels_to_floats(to + row * view.cols,
                            lk_view_row(view, turned ? view.rows - 1 - row : row), line);
    return (cutout){index, burst->slots[index].score, to};
}

/* The group whose quality the burst reports, or else the first that has a ranking. */
static int shown_group(const lk_burst *burst)
{
    for (int i = 0; burst->groups && i < burst->group_count; i++)
        if (burst->groups[i].quality == burst->quality && !burst->groups[i].trouble)
            return i;
    int first = 0;
    while (first < burst->count - 1 && !burst->slots[first].rank)
        first++;
    return burst->slots[first].group;
}

lk_preview *lk_preview_cut(const lk_burst *burst, const char *name)
{
    int best = -1, worst = -1;
    const int group = shown_group(burst);
    for (int i = 0; i < burst->count; i++) {
        if (burst->slots[i].group != group)
            continue;
        if (burst->slots[i].rank == 1)
            best = i;
        if (burst->slots[i].rank > (worst < 0 ? 0 : burst->slots[worst].rank))
            worst = i;
    }
    if (best < 0)
        return NULL;

    const lk_shape shape = burst->format.shape;
    const lk_rect area = burst->area.rows ? burst->area : (lk_rect){0, 0, shape.rows, shape.cols};
    const lk_rect place = choose_place(frame_view(burst, best), area);
    const size_t count = (size_t)place.rows * place.cols;
    lk_preview *self = malloc(sizeof *self + 2 * count * sizeof(float));
    if (!self)
        return NULL;
    snprintf(self->burst, sizeof self->burst, "%s", burst->id);
    snprintf(self->name, sizeof self->name, "%s", name);
    self->place = place;
    self->best = cut(burst, best, place, self->pixels);
    self->worst = cut(burst, worst, place, self->pixels + count);
    return self;
}

/* The values that are shown as black and as white. */
typedef struct stretch {
    double black, white;
} stretch;

static int compare_floats(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static stretch stretch_of(const float *pixels, int count)
{
    enum { MOST_SAMPLES = 4096 };
    float samples[MOST_SAMPLES];
    int taken = 0;
    const int step = LK_CEIL_DIV(count, MOST_SAMPLES) | 1; /* odd, to meet every column */
    for (int i = 0; i < count; i += step)
        if (isfinite(pixels[i]))
            samples[taken++] = pixels[i];
    if (taken == 0)
        return (stretch){0, 0};
    qsort(samples, taken, sizeof samples[0], compare_floats);
    const int skipped = (int)(clipped * taken);
    const bool is_flat = samples[skipped] == samples[taken - 1 - skipped];
    return (stretch){samples[is_flat ? 0 : skipped], samples[taken - 1 - (is_flat ? 0 : skipped)]};
}

static double mean_of(const float *pixels, int count)
{
    double sum = 0;
    int present = 0;
    for (int i = 0; i < count; i++) {
        sum += isfinite(pixels[i]) ? pixels[i] : 0;
        present += isfinite(pixels[i]) != 0;
    }
    return present ? sum / present : 0;
}

static json_t *base64(const uint8_t *bytes, size_t size)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const size_t length = LK_CEIL_DIV(size, 3) * 4;
    char *text = malloc(length);
    for (size_t in = 0; text && in < size; in += 3) {
        uint32_t group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (in + i < size ? bytes[in + i] : 0);
        for (size_t i = 0; i < 4; i++)
            text[in / 3 * 4 + i] =
                (char)(in + i <= size ? digits[group >> (18 - 6 * i) & 63] : '=');
    }
    json_t *json = text ? json_stringn_nocheck(text, length) : NULL;
    free(text);
    return json;
}

static json_t *picture(const cutout *frame, lk_rect place, stretch greys)
{
    uint8_t grey[SIDE * SIDE];
    for (int i = 0; i < place.rows * place.cols; i++) {
        const double level = greys.white > greys.black
                                 ? (frame->pixels[i] - greys.black) / (greys.white - greys.black)
                                 : 0.5;
        grey[i] = isfinite(frame->pixels[i]) ? (uint8_t)lround(255 * fmin(fmax(level, 0), 1)) : 0;
    }
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = place.cols,
                       .height = place.rows,
                       .format = PNG_FORMAT_GRAY};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
    uint8_t *png = malloc(size);
    const bool ok = png && png_image_write_to_memory(&image, png, &size, false, grey, 0, NULL);
    json_t *json = json_pack("{s:i, s:f, s:o}", "index", frame->index, "score", frame->score, "png",
                             ok ? base64(png, size) : NULL);
    free(png);
    return json;
}

json_t *lk_preview_event(const lk_preview *self, const char *channel)
{
    /* One stretch for both, or the worst would get its lost contrast back; but cloud is undone. */
    const lk_rect place = self->place;
    const int count = place.rows * place.cols;
    const stretch greys = stretch_of(self->best.pixels, count);
    const double light = mean_of(self->worst.pixels, count) / mean_of(self->best.pixels, count);
    const stretch dimmed = greys.black >= 0 && isnormal(light) && light > 0
                               ? (stretch){greys.black * light, greys.white * light}
                               : greys;

    json_t *event = lk_event_new(LK_PREVIEW, channel);
    /* clang-format off */
    return lk_event_extend(event, json_pack("{s:s, s:s, s:[i, i, i, i], s:o, s:o}",
        "burst", self->burst,
        "name", self->name,
        "cutout", place.row, place.col, place.rows, place.cols,
        "best", picture(&self->best, place, greys),
        "worst", picture(&self->worst, place, dimmed)));
    /* clang-format on */
}
