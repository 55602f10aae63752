/*
 * Blind areas are grown from seeds. A pixel is a seed if it always read far less than expected,
 * which is the mean light that the moving scene put on it. Further behind a field stop, light
 * reached a pixel in few frames. Such a pixel is a candidate if it stayed dark although some frame
 * showed its part of the scene to be bright. Seeing can produce both kinds beside a bright edge, so
 * an area is blind only if it has many seeds.
 */
#include "kernels/post/sensor/blind_pixels.h"

#include <stdlib.h>

#include "kernels/post/sensor/planes.h"

enum {
    MIN_OPAQUE_SEEDS = 16, /* A small area needs this many. Noise and speckle make fewer. */
    MIN_STOP_SEEDS = 200,  /* A field stop's edge has this many, and a speck of dust fewer. */
    BLOCK_SIDE = 8, /* Black is the mean of the darkest such block, so no dead pixel sets it. */
};

static const struct {
    /* A pixel that reads a smaller share of its light would add more noise than it removes. */
    float dark_share;
    /* A seed reads less than this share of its light. A soft edge dims what is expected too. */
    float seed_share;
    /* A seed expects at least this share of the lit level, since less light tests nothing. */
    float seed_light;
    /* A candidate expects this share of the lit level. Seeing darkens fainter places too much. */
    float candidate_light;
    /* Seeing seldom takes a frame below this share of what another frame showed. */
    float speckle_share;
    /* In the half-shadow of an edge, each pixel has this multiple of the previous one's light. */
    float steep_ratio;
} limits = {
    .dark_share = 0.5F,
    .seed_share = 0.7F,
    .seed_light = 0.1F,
    .candidate_light = 0.3F,
    .speckle_share = 0.15F,
    .steep_ratio = 1.1F,
};

struct lk_blind_pixels {
    lk_shape shape;
    float *blind_values; /* It has the blind pixels' means and NaN elsewhere, or is NULL. */

    /*
     * The sample's planes are one allocation, which is freed once the pixels are found. The means
     * are sums until the sample ends.
     */
    float *mean, *highest;                  /* These are indexed by sensor pixel. */
    float *scene, *brightest, *scene_count; /* These are indexed by stack pixel. */
    int frames;
    lk_weighted_shift sampled[LK_MAX_BLIND_FRAMES];
    float black, lit_level;
    float *expected; /* This is the mean light that the scene put on each sensor pixel. */

    int count;
    lk_weighted_shift moves[];
};

static int pixels_of(const lk_blind_pixels *self)
{
    return self->shape.rows * self->shape.cols;
}

static lk_weighted_shift move_of(lk_shift shift)
{
    return (lk_weighted_shift){(int)lround(shift.rows), (int)lround(shift.cols), 1};
}

lk_blind_pixels *lk_blind_pixels_new(lk_shape shape, const lk_shift *shifts, int count)
{
    lk_blind_pixels *self = calloc(1, sizeof *self + count * sizeof(lk_weighted_shift));
    if (!self)
        return NULL;
    *self = (lk_blind_pixels){shape, .count = count};
    const size_t pixels = pixels_of(self);
    if (!(self->mean = calloc(5 * pixels, sizeof(float)))) {
        free(self);
        return NULL;
    }
    self->highest = self->mean + pixels;
    self->scene = self->highest + pixels;
    self->brightest = self->scene + pixels;
    self->scene_count = self->brightest + pixels;
    for (size_t i = 0; i < pixels; i++)
        self->highest[i] = self->brightest[i] = -INFINITY;
    for (int k = 0; k < count; k++)
        self->moves[k] = move_of(shifts[k]);
    return self;
}

void lk_blind_pixels_free(lk_blind_pixels *self)
{
    if (!self)
        return;
    free(self->mean);
    free(self->blind_values);
    free(self);
}

void lk_blind_pixels_sample(lk_blind_pixels *self, const float *frame, lk_shift shift)
{
    const lk_weighted_shift move = self->sampled[self->frames++] = move_of(shift);
    const int pixels = pixels_of(self), cols = self->shape.cols;
#pragma omp simd
    for (int i = 0; i < pixels; i++) {
        const float value = frame[i], high = self->highest[i];
        self->mean[i] += value;
        self->highest[i] = LK_MAX(value, high);
    }
    const lk_rect rect = lk_moved_rect(self->shape, move, LK_TO_SCENE);
    const int ahead = move.rows * cols + move.cols;
    for (int y = rect.row; y < rect.row + rect.rows; y++) {
        const int first = y * cols + rect.col;
#pragma omp simd
        for (int i = first; i < first + rect.cols; i++) {
            const float value = frame[i + ahead], high = self->brightest[i];
            self->scene[i] += lk_is_finite(value) ? value : 0;
            self->scene_count[i] += lk_is_finite(value) ? 1.0F : 0.0F;
            self->brightest[i] = LK_MAX(value, high);
        }
    }
}

/* Returns infinity if every block has a missing pixel. */
static float black_level(const lk_blind_pixels *self)
{
    const lk_shape shape = self->shape;
    float darkest = INFINITY;
    for (int top = 0; top + BLOCK_SIDE <= shape.rows; top += BLOCK_SIDE) {
        for (int left = 0; left + BLOCK_SIDE <= shape.cols; left += BLOCK_SIDE) {
            float sum = 0;
            for (int y = top; y < top + BLOCK_SIDE; y++)
                for (int x = left; x < left + BLOCK_SIDE; x++)
                    sum += self->mean[y * shape.cols + x];
            darkest = lk_is_finite(sum) ? fminf(darkest, sum) : darkest;
        }
    }
    return darkest / (BLOCK_SIDE * BLOCK_SIDE);
}

/*
 * Leaves `scene` as light above black, or 0 where it is unknown. That mean omits the brightest
 * frame, so that a meteor's trail does not count as light that other pixels failed to see.
 */
static void take_means(lk_blind_pixels *self)
{
    for (int i = 0; i < pixels_of(self); i++) {
        self->mean[i] /= (float)self->frames;
        self->scene[i] = (self->scene[i] - self->brightest[i]) / (self->scene_count[i] - 1);
    }
    self->black = black_level(self);
    for (int i = 0; i < pixels_of(self); i++) {
        const float light = self->scene[i] - self->black;
        self->scene[i] = lk_is_finite(light) ? light : 0;
    }
    self->lit_level = lk_lit_level(self->scene, self->shape, 0);
}

/* `expected` reuses the memory of `scene_count`, which is no longer needed. */
static void find_expected(lk_blind_pixels *self)
{
    self->expected = self->scene_count;
    for (int k = 0; k < self->frames; k++)
        self->sampled[k].weight = 1 / (float)self->frames;
    for (int y = 0; y < self->shape.rows; y++)
        lk_moved_sum(self->expected + (size_t)y * self->shape.cols, y, self->scene, self->shape,
                     self->sampled, self->frames, LK_TO_SENSOR);
}

/* With no stop or sky in view, black is only the scene's darkest part. So this measures from 0. */
LK_INLINE bool is_opaque(const lk_blind_pixels *self, int pixel)
{
    const float black = LK_MAX(self->black, 0), expected = self->expected[pixel] + black;
    return expected > limits.seed_light * (self->lit_level + black) &&
           self->highest[pixel] - self->black + black < limits.dark_share * expected;
}

LK_INLINE bool is_seed(const lk_blind_pixels *self, int pixel)
{
    return is_opaque(self, pixel) ||
           (self->expected[pixel] > limits.seed_light * self->lit_level &&
            self->highest[pixel] - self->black < limits.seed_share * self->expected[pixel]);
}

static bool is_candidate(const lk_blind_pixels *self, int row, int col)
{
    const lk_shape shape = self->shape;
    const float own = self->highest[row * shape.cols + col] - self->black;
    const float lit = limits.candidate_light * self->lit_level;
    const float min_mean = fmaxf(own / limits.dark_share, lit);
    const float min_brightest = fmaxf(own / limits.speckle_share, lit) + self->black;
    for (const lk_weighted_shift *move = self->moves; move < self->moves + self->count; move++) {
        const int y = row - move->rows, x = col - move->cols, i = y * shape.cols + x;
        if (y >= 0 && y < shape.rows && x >= 0 && x < shape.cols &&
            (self->scene[i] > min_mean || self->brightest[i] > min_brightest))
            return true;
    }
    return false;
}

/* The state of the search for areas. Each array has an element for every pixel. */
typedef struct search {
    bool *seen;
    int *area, count;
} search;

/* Lists the seeds and candidates that are connected to the pixel `start`. */
static void trace_area(const lk_blind_pixels *self, search *found, int start)
{
    const lk_shape shape = self->shape;
    found->seen[found->area[0] = start] = true;
    found->count = 1;
    for (int next = 0; next < found->count; next++) {
        const int row = found->area[next] / shape.cols, col = found->area[next] % shape.cols;
        for (int k = 0; k < LK_NEAREST_NEIGHBOURS; k++) {
            const int y = row + lk_neighbours[k].rows, x = col + lk_neighbours[k].cols,
                      i = y * shape.cols + x;
            if (y < 0 || y >= shape.rows || x < 0 || x >= shape.cols || found->seen[i])
                continue;
            found->seen[i] = true;
            if (is_seed(self, i) || is_candidate(self, y, x))
                found->area[found->count++] = i;
        }
    }
}

/* A small area must be opaque, since dust may be darker than black and still see the scene. */
static bool is_blind(const lk_blind_pixels *self, const search *found)
{
    int seeds = 0, opaque = 0;
    for (const int *i = found->area; i < found->area + found->count; i++) {
        seeds += is_seed(self, *i);
        opaque += is_opaque(self, *i);
    }
    return seeds >= MIN_STOP_SEEDS || opaque >= MIN_OPAQUE_SEEDS;
}

/* Marks the penumbra beside a seed as blind too, as far along a line as light rises steeply. */
static void mark_penumbra(lk_blind_pixels *self, int pixel, int down, int across)
{
    const lk_shape shape = self->shape;
    const int step = down * shape.cols + across;
    int y = pixel / shape.cols + 2 * down, x = pixel % shape.cols + 2 * across;
    for (int i = pixel + step; y >= 0 && y < shape.rows && x >= 0 && x < shape.cols; i += step) {
        const float own = self->mean[i] - self->black, next = self->mean[i + step] - self->black;
        if (is_seed(self, i) || !(own > 0 && next > limits.steep_ratio * own))
            return;
        self->blind_values[i] = self->mean[i];
        y += down;
        x += across;
    }
}

static bool keep_area(lk_blind_pixels *self, const search *found)
{
    if (!self->blind_values && !(self->blind_values = lk_missing_plane_new(self->shape)))
        return false;
    for (const int *i = found->area; i < found->area + found->count; i++)
        self->blind_values[*i] = self->mean[*i];
    for (const int *i = found->area; i < found->area + found->count; i++)
        for (int k = 0; is_seed(self, *i) && k < LK_NEAREST_NEIGHBOURS; k++)
            mark_penumbra(self, *i, lk_neighbours[k].rows, lk_neighbours[k].cols);
    return true;
}

static bool find_areas(lk_blind_pixels *self, search *found)
{
    for (int i = 0; i < pixels_of(self); i++) {
        if (found->seen[i] || !is_seed(self, i))
            continue;
        trace_area(self, found, i);
        if (is_blind(self, found) && !keep_area(self, found))
            return false;
    }
    return true;
}

bool lk_blind_pixels_find(lk_blind_pixels *self, lk_error *error)
{
    take_means(self);
    find_expected(self);
    search found = {calloc(pixels_of(self), sizeof(bool)),
                    .area = malloc(pixels_of(self) * sizeof(int))};
    const bool ok = found.seen && found.area && find_areas(self, &found);
    free(found.seen);
    free(found.area);
    free(self->mean);
    self->mean = NULL;
    return ok || lk_fail_memory(error);
}

void lk_blind_pixels_mask(const lk_blind_pixels *self, float *frame)
{
    const int pixels = self->blind_values ? pixels_of(self) : 0;
#pragma omp simd
    for (int i = 0; i < pixels; i++)
        frame[i] = lk_is_finite(self->blind_values[i]) ? NAN : frame[i];
}

void lk_blind_pixels_restore(const lk_blind_pixels *self, float *image)
{
    lk_fill_missing(image, self->blind_values, self->shape);
}
