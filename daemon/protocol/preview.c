#include "daemon/protocol/preview.h"

#include <limits.h>
#include <png.h>
#include <resolv.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/protocol/event.h"

enum {
    /* A preview is a cutout at full resolution, because binning would hide the blur. */
    SIDE_PX = 256,
    MIN_CANDIDATE_STEPS = 4,    /* between the positions that are tried, along each axis */
    SAMPLE_STEP_PX = 8,         /* between the pixels that measure a position's contrast */
    MAX_STRETCH_SAMPLES = 4096, /* pixels that are sorted to find black and white */
};

static const struct {
    double clipped_fraction; /* of the pixels may be black, and as many white */
    /* Another position needs this times the centre's contrast, or the view would jump about. */
    double min_contrast_ratio;
    /* A peak this many times as far above black as white is, such as a star's, becomes white. */
    double min_peak_ratio;
} thresholds = {.clipped_fraction = 0.002, .min_contrast_ratio = 1.5, .min_peak_ratio = 2};

const char *const lk_preview_kinds[] = {LK_PREVIEW, LK_RECONSTRUCTION_PREVIEW, NULL};

typedef struct ranked_frame {
    int index;
    double score;
} ranked_frame;

struct lk_preview {
    char burst[LK_ID_SIZE], name[NAME_MAX + 1]; /* its id, and the name of its folders */
    lk_rect rect;
    bool is_bottom_up, is_reconstruction;
    ranked_frame best;
    ranked_frame worst;     /* unless it is of a reconstruction */
    int group, frame_count; /* of a reconstruction */
    /* The best and the worst frame, or the reconstruction and the best frame. NaN is missing. */
    float *sharp, *blurred;
    float pixels[];
};

/* Returns the mean absolute deviation of a sample, which a few hot pixels cannot dominate. */
static double contrast(lk_view view)
{
    double samples[(SIDE_PX / SAMPLE_STEP_PX) * (SIDE_PX / SAMPLE_STEP_PX)], sum = 0, deviation = 0;
    int count = 0;
    for (int row = 0; row < view.rows; row += SAMPLE_STEP_PX) {
        for (int col = 0; col < view.cols; col += SAMPLE_STEP_PX) {
            const double value = lk_pixel(lk_view_row(view, row), col, view.type);
            if (isfinite(value))
                sum += samples[count++] = value;
        }
    }
    for (int i = 0; i < count; i++)
        deviation += fabs(samples[i] - sum / count);
    return count ? deviation / count : 0;
}

/* The positions overlap by half or more, so that no small planet falls between them. */
static int candidate_steps(int spare_px)
{
    return LK_MAX(MIN_CANDIDATE_STEPS, LK_CEIL_DIV(spare_px, SIDE_PX / 2));
}

/* Returns the centre of `area`, unless a sunspot, a limb or a planet lies elsewhere in it. */
static lk_rect choose_rect(lk_view frame, lk_rect area)
{
    const int rows = LK_MIN(area.rows, SIDE_PX), cols = LK_MIN(area.cols, SIDE_PX);
    const int spare_rows = area.rows - rows, spare_cols = area.cols - cols;
    lk_rect chosen = {area.row + spare_rows / 2, area.col + spare_cols / 2, rows, cols};
    double to_beat = thresholds.min_contrast_ratio * contrast(lk_view_cut(frame, chosen));
    const int down = candidate_steps(spare_rows), across = candidate_steps(spare_cols);
    for (int y = 0; y <= (spare_rows ? down : 0); y++) {
        for (int x = 0; x <= (spare_cols ? across : 0); x++) {
            const lk_rect rect = {area.row + spare_rows * y / down,
                                  area.col + spare_cols * x / across, rows, cols};
            const double found = contrast(lk_view_cut(frame, rect));
            if (found > to_beat) {
                to_beat = found;
                chosen = rect;
            }
        }
    }
    return chosen;
}

static lk_view frame_view(const lk_burst *burst, int index)
{
    return lk_view_of(lk_burst_pixels(burst, index), burst->format);
}

static void copy_cutout(float *to, lk_view image, lk_rect rect)
{
    const lk_view view = lk_view_cut(image, rect);
    const lk_format line = {{1, view.cols}, view.type};
    for (int row = 0; row < view.rows; row++)
        lk_pixels_to_floats(to + row * view.cols, lk_view_row(view, row), line);
}

/*
 * Replaces each pixel by the mean of a 2 x 2 square that contains it. Every such square has all of
 * a Bayer cell's colours, so this removes the mosaic's pattern and keeps the picture's size.
 */
static void remove_mosaic(float *pixels, lk_rect rect)
{
    const int rows = rect.rows, cols = rect.cols;
    if (rows < 2 || cols < 2)
        return;
    for (int row = 0; row < rows - 1; row++) {
        float *line = pixels + row * cols;
        for (int col = 0; col < cols - 1; col++)
            line[col] = (line[col] + line[col + 1] + line[cols + col] + line[cols + col + 1]) / 4;
        line[cols - 1] = line[cols - 2];
    }
    memcpy(pixels + (rows - 1) * cols, pixels + (rows - 2) * cols, cols * sizeof *pixels);
}

static lk_preview *without_mosaic(lk_preview *self, const lk_burst *burst)
{
    if (burst->pixel_layout.bayer) {
        remove_mosaic(self->sharp, self->rect);
        remove_mosaic(self->blurred, self->rect);
    }
    return self;
}

/* Returns a preview with room for two cutouts of `rect`, or NULL if out of memory. */
static lk_preview *allocate(const lk_burst *burst, const char *name, lk_rect rect)
{
    const size_t count = (size_t)rect.rows * rect.cols;
    lk_preview *self = malloc(sizeof *self + 2 * count * sizeof(float));
    if (!self)
        return NULL;
    *self = (lk_preview){.rect = rect,
                         .is_bottom_up = burst->pixel_layout.row_order == LK_BOTTOM_UP,
                         .sharp = self->pixels,
                         .blurred = self->pixels + count};
    snprintf(self->burst, sizeof self->burst, "%s", burst->id);
    snprintf(self->name, sizeof self->name, "%s", name);
    return self;
}

/* Returns the group whose quality the burst reports, or else the first that has a ranking. */
static int shown_group(const lk_burst *burst)
{
    for (int i = 0; burst->groups && i < burst->group_count; i++)
        if (burst->groups[i].quality == burst->quality && !burst->groups[i].error)
            return i;
    int first = 0;
    while (first < burst->count - 1 && !burst->slots[first].rank)
        first++;
    return burst->slots[first].group;
}

lk_preview *lk_preview_new(const lk_burst *burst, const char *name)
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
    const lk_rect rect = choose_rect(frame_view(burst, best), area);
    lk_preview *self = allocate(burst, name, rect);
    if (!self)
        return NULL;
    self->best = (ranked_frame){best, burst->slots[best].score};
    self->worst = (ranked_frame){worst, burst->slots[worst].score};
    copy_cutout(self->sharp, frame_view(burst, best), rect);
    copy_cutout(self->blurred, frame_view(burst, worst), rect);
    return without_mosaic(self, burst);
}

static void calibrate_cutout(float *pixels, lk_rect rect, const lk_calibration *maps)
{
    for (int row = 0; row < rect.rows; row++) {
        size_t at = (size_t)(rect.row + row) * maps->shape.cols + rect.col;
        for (int col = 0; col < rect.cols; col++, at++, pixels++)
            *pixels = (*pixels - maps->dark[at]) * maps->gain[at];
    }
}

lk_preview *lk_preview_new_reconstruction(const lk_preview_source *source)
{
    const lk_burst *burst = source->burst;
    const lk_shape shape = burst->format.shape;
    if (!(fabs(source->shift.rows) <= shape.rows - 1 && fabs(source->shift.cols) <= shape.cols - 1))
        return NULL;
    /* The frame is moved by whole pixels, since interpolation would blur it. */
    const int down = (int)lround(source->shift.rows), right = (int)lround(source->shift.cols);
    const lk_rect common = lk_rect_overlap((lk_rect){0, 0, shape.rows, shape.cols},
                                           (lk_rect){-down, -right, shape.rows, shape.cols});
    const lk_rect scored = lk_rect_overlap(common, source->region);
    const lk_view image = lk_view_of(source->pixels, (lk_format){shape, LK_FLOAT32});
    const lk_rect rect = choose_rect(image, scored.rows > 0 && scored.cols > 0 ? scored : common);
    const lk_rect in_frame = {rect.row + down, rect.col + right, rect.rows, rect.cols};

    lk_preview *self = allocate(burst, source->name, rect);
    if (!self)
        return NULL;
    self->is_reconstruction = true;
    self->best = (ranked_frame){source->index, source->score};
    self->group = source->group;
    self->frame_count = source->frame_count;
    copy_cutout(self->sharp, image, rect);
    copy_cutout(self->blurred, frame_view(burst, source->index), in_frame);
    if (burst->params.scoring.calibration)
        calibrate_cutout(self->blurred, in_frame, burst->params.scoring.calibration);
    return without_mosaic(self, burst);
}

/* The values that are shown as black and as white. */
typedef struct stretch {
    double black, white;
} stretch;

static int compare_floats(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static stretch percentile_stretch(const float *pixels, int count)
{
    float samples[MAX_STRETCH_SAMPLES];
    int taken = 0;
    const int step = LK_CEIL_DIV(count, MAX_STRETCH_SAMPLES) | 1; /* odd, to visit every column */
    for (int i = 0; i < count; i += step)
        if (isfinite(pixels[i]))
            samples[taken++] = pixels[i];
    if (taken == 0)
        return (stretch){0, 0};
    qsort(samples, taken, sizeof samples[0], compare_floats);
    const int skipped = (int)(thresholds.clipped_fraction * taken);
    const bool is_flat = samples[skipped] == samples[taken - 1 - skipped];
    return (stretch){samples[is_flat ? 0 : skipped], samples[taken - 1 - (is_flat ? 0 : skipped)]};
}

/* Returns the highest value that a whole 2 x 2 square reaches, which no hot pixel can raise. */
static double peak_of(const float *pixels, lk_rect rect)
{
    double peak = -INFINITY;
    for (int row = 0; row < rect.rows - 1; row++) {
        const float *line = pixels + row * rect.cols, *next = line + rect.cols;
        for (int col = 0; col < rect.cols - 1; col++)
            if (isfinite(line[col] + line[col + 1] + next[col] + next[col + 1]))
                peak = fmax(
                    peak, fminf(fminf(line[col], line[col + 1]), fminf(next[col], next[col + 1])));
    }
    return peak;
}

/* A star covers so few pixels that percentiles alone would show only the noise around it. */
static stretch stretch_of(const float *pixels, lk_rect rect)
{
    const stretch greys = percentile_stretch(pixels, rect.rows * rect.cols);
    const double peak = peak_of(pixels, rect);
    return peak - greys.black > thresholds.min_peak_ratio * (greys.white - greys.black)
               ? (stretch){greys.black, peak}
               : greys;
}

/* Returns the blurred cutout's brightness over the sharp one's, in the pixels that both have. */
static double brightness_ratio(const lk_preview *self)
{
    double blurred = 0, sharp = 0;
    for (int i = 0; i < self->rect.rows * self->rect.cols; i++) {
        if (isfinite(self->blurred[i]) && isfinite(self->sharp[i])) {
            blurred += self->blurred[i];
            sharp += self->sharp[i];
        }
    }
    return blurred / sharp;
}

/* Encodes 8-bit grey `pixels` as PNG, in base64. Returns NULL if out of memory. */
static json_t *png_to_json(const uint8_t *pixels, lk_rect rect, bool is_bottom_up)
{
    const int stride = is_bottom_up ? -rect.cols : rect.cols; /* as libpng takes it */
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = rect.cols,
                       .height = rect.rows,
                       .format = PNG_FORMAT_GRAY};
    size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
    const size_t capacity = LK_CEIL_DIV(size, 3) * 4 + 1;
    uint8_t *png = malloc(size);
    char *text = malloc(capacity);
    const bool ok = png && text &&
                    png_image_write_to_memory(&image, png, &size, false, pixels, stride, NULL) &&
                    b64_ntop(png, size, text, capacity) >= 0;
    json_t *json = ok ? json_string(text) : NULL;
    free(png);
    free(text);
    return json;
}

static json_t *encode(const float *pixels, lk_rect rect, bool is_bottom_up, stretch greys)
{
    uint8_t grey[SIDE_PX * SIDE_PX];
    for (int i = 0; i < rect.rows * rect.cols; i++) {
        const double level = greys.white > greys.black
                                 ? (pixels[i] - greys.black) / (greys.white - greys.black)
                                 : 0.5;
        grey[i] = isfinite(pixels[i]) ? (uint8_t)lround(255 * fmin(fmax(level, 0), 1)) : 0;
    }
    return png_to_json(grey, rect, is_bottom_up);
}

static json_t *cutout_to_json(const lk_preview *self, const float *pixels, stretch greys)
{
    return encode(pixels, self->rect, self->is_bottom_up, greys);
}

json_t *lk_preview_picture(lk_view image, lk_rect region, lk_pixel_layout layout)
{
    const lk_rect whole = {0, 0, image.rows, image.cols}, area = lk_rect_overlap(region, whole);
    const lk_rect rect = choose_rect(image, area.rows > 0 && area.cols > 0 ? area : whole);
    float *pixels = calloc((size_t)rect.rows * rect.cols, sizeof *pixels);
    if (!pixels)
        return NULL;
    copy_cutout(pixels, image, rect);
    if (layout.bayer)
        remove_mosaic(pixels, rect);
    json_t *png = encode(pixels, rect, layout.row_order == LK_BOTTOM_UP, stretch_of(pixels, rect));
    free(pixels);
    return png;
}

/* Takes over `png`. */
static json_t *frame_to_json(ranked_frame frame, json_t *png)
{
    return json_pack("{s:i, s:o?, s:o}", "index", frame.index, "score", json_real(frame.score),
                     "png", png);
}

/* Returns the members of the event that hold its pictures. Takes over both PNG images. */
static json_t *pictures_to_json(const lk_preview *self, json_t *sharp, json_t *blurred)
{
    if (!self->is_reconstruction)
        return json_pack("{s:o, s:o}", "best", frame_to_json(self->best, sharp), "worst",
                         frame_to_json(self->worst, blurred));
    /* clang-format off */
    return json_pack("{s:o?, s:o, s:{s:i, s:o}}",
        "group", self->group == LK_NO_GROUP ? NULL : json_integer(self->group),
        "best", frame_to_json(self->best, blurred),
        "reconstruction", "frames", self->frame_count, "png", sharp);
    /* clang-format on */
}

json_t *lk_preview_event(const lk_preview *self, const char *channel)
{
    const lk_rect rect = self->rect;
    /*
     * Both cutouts get the sharp one's stretch, or the other would regain its lost contrast. The
     * stretch is only scaled by their brightness, to undo cloud.
     */
    const stretch greys = stretch_of(self->sharp, rect);
    const double ratio = brightness_ratio(self);
    const stretch dimmed = greys.black >= 0 && isnormal(ratio) && ratio > 0
                               ? (stretch){greys.black * ratio, greys.white * ratio}
                               : greys;

    json_t *event =
        lk_event_new(self->is_reconstruction ? LK_RECONSTRUCTION_PREVIEW : LK_PREVIEW, channel);
    /* clang-format off */
    event = lk_event_extend(event, json_pack("{s:s, s:s, s:[i, i, i, i]}",
        "burst", self->burst,
        "name", self->name,
        "cutout", rect.row, rect.col, rect.rows, rect.cols));
    /* clang-format on */
    return lk_event_extend(event, pictures_to_json(self, cutout_to_json(self, self->sharp, greys),
                                                   cutout_to_json(self, self->blurred, dimmed)));
}
