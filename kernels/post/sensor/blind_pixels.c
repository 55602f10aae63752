/*
 * A pixel is a witness if it always read far less than the mean light that the scene sent it.
 * Further behind a stop it was sent light in few frames. It is then a suspect, if it stayed dark
 * although some frame showed a place at which it looked to be bright. Seeing can make either beside
 * a bright edge, so only an area of them with many witnesses is blind.
 */
#include "kernels/post/sensor/blind_pixels.h"

#include <stdlib.h>

#include "kernels/post/sensor/planes.h"

enum {
    LEAST_WITNESSES = 16, /* in an area; noise and speckle make fewer */
    STOP_WITNESSES = 200, /* along a field stop's edge; a speck of dust has fewer pixels */
    BLOCK_PIXELS = 8,     /* a side; the darkest such block is black, which no dead pixel then is */
};

static const struct {
    float dark_share;    /* of its light; a pixel with less would add more noise than it removes */
    float witness_share; /* the same for a witness, since a soft edge dims what is sent too */
    float witness_light; /* as a share of the lit level; less tests no pixel */
    float suspect_light; /* the same; seeing alone makes one frame far darker at lower levels */
    float speckle_share; /* of what one frame showed, below which seeing seldom takes another */
    float steep_ratio; /* of a pixel's light to the one before, within the half-shadow of an edge */
} limits = {0.5F, 0.7F, 0.1F, 0.3F, 0.15F, 1.1F};

static const struct {
    int rows, cols;
} around[] = {{-1, 0}, {1, 0}, {0, -1}, {0, 1}};

struct lk_blind_pixels {
    lk_shape shape;
    float *readings; /* the blind pixels' means, and NaN elsewhere; NULL if there are none */

    /* Of the sample, in one allocation, until the pixels are found. At first the means are sums. */
    float *mean, *highest;                  /* by pixel of the sensor */
    float *scene, *brightest, *scene_count; /* by pixel of the stack */
    int frames;
    lk_move sampled[LK_MOST_BLIND_FRAMES];
    float black, lit_level;
    float *sent; /* by pixel of the sensor: the mean light that the scene sent it */

    int count;
    lk_move moves[];
};

static int pixels_of(const lk_blind_pixels *self)
{
    return self->shape.rows * self->shape.cols;
}

static lk_move move_of(lk_shift shift)
{
    return (lk_move){(int)lround(shift.rows), (int)lround(shift.cols), 1};
}

lk_blind_pixels *lk_blind_pixels_new(lk_shape shape, const lk_shift *shifts, int count)
{
    lk_blind_pixels *self = calloc(1, sizeof *self + count * sizeof(lk_move));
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
    free(self->readings);
    free(self);
}

void lk_blind_pixels_sample(lk_blind_pixels *self, const float *frame, lk_shift shift)
{
    const lk_move move = self->sampled[self->frames++] = move_of(shift);
    const int pixels = pixels_of(self), cols = self->shape.cols;
#pragma omp simd
    for (int i = 0; i < pixels; i++) {
        const float value = frame[i], high = self->highest[i];
        self->mean[i] += value;
        self->highest[i] = LK_MAX(value, high);
    }
    const lk_rect cover = lk_moved_cover(self->shape, move, LK_TO_SCENE);
    const int ahead = move.rows * cols + move.cols;
    for (int y = cover.row; y < cover.row + cover.rows; y++) {
        const int first = y * cols + cover.col;
#pragma omp simd
        for (int i = first; i < first + cover.cols; i++) {
            const float value = frame[i + ahead], high = self->brightest[i];
            self->scene[i] += lk_is_finite(value) ? value : 0;
            self->scene_count[i] += lk_is_finite(value) ? 1.0F : 0.0F;
            self->brightest[i] = LK_MAX(value, high);
        }
    }
}

/* Infinite if every block has a missing pixel. */
static float black_level(const lk_blind_pixels *self)
{
    const lk_shape shape = self->shape;
    float least = INFINITY;
    for (int top = 0; top + BLOCK_PIXELS <= shape.rows; top += BLOCK_PIXELS) {
        for (int left = 0; left + BLOCK_PIXELS <= shape.cols; left += BLOCK_PIXELS) {
            float sum = 0;
            for (int y = top; y < top + BLOCK_PIXELS; y++)
                for (int x = left; x < left + BLOCK_PIXELS; x++)
                    sum += self->mean[y * shape.cols + x];
            least = lk_is_finite(sum) ? fminf(least, sum) : least;
        }
    }
    return least / (BLOCK_PIXELS * BLOCK_PIXELS);
}

/*
 * Leaves the scene as light above black, and 0 where it is not known. Its mean is without the
 * brightest frame, so that a meteor's trail is no light that other pixels failed to see.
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

/* In the place of the counts, which the means no longer need. */
static void send_scene(lk_blind_pixels *self)
{
    self->sent = self->scene_count;
    for (int k = 0; k < self->frames; k++)
        self->sampled[k].weight = 1 / (float)self->frames;
    for (int y = 0; y < self->shape.rows; y++)
        lk_moved_sum(self->sent + (size_t)y * self->shape.cols, y, self->scene, self->shape,
                     self->sampled, self->frames, LK_TO_SENSOR);
}

/* With no stop or sky in view, black is only the darkest part of the scene. So this goes by 0. */
LK_INLINE bool is_opaque(const lk_blind_pixels *self, int pixel)
{
    const float black = LK_MAX(self->black, 0), sent = self->sent[pixel] + black;
    return sent > limits.witness_light * (self->lit_level + black) &&
           self->highest[pixel] - self->black + black < limits.dark_share * sent;
}

LK_INLINE bool is_witness(const lk_blind_pixels *self, int pixel)
{
    return is_opaque(self, pixel) ||
           (self->sent[pixel] > limits.witness_light * self->lit_level &&
            self->highest[pixel] - self->black < limits.witness_share * self->sent[pixel]);
}

static bool is_suspect(const lk_blind_pixels *self, int row, int col)
{
    const lk_shape shape = self->shape;
    const float own = self->highest[row * shape.cols + col] - self->black;
    const float lit = limits.suspect_light * self->lit_level;
    const float least_mean = fmaxf(own / limits.dark_share, lit);
    const float least_once = fmaxf(own / limits.speckle_share, lit) + self->black;
    for (const lk_move *move = self->moves; move < self->moves + self->count; move++) {
        const int y = row - move->rows, x = col - move->cols, i = y * shape.cols + x;
        if (y >= 0 && y < shape.rows && x >= 0 && x < shape.cols &&
            (self->scene[i] > least_mean || self->brightest[i] > least_once))
            return true;
    }
    return false;
}

/* The search for areas. Each array has room for every pixel. */
typedef struct search {
    bool *seen;
    int *area, count;
} search;

/* Lists the witnesses and suspects that are joined to a pixel. */
static void trace_area(const lk_blind_pixels *self, search *found, int start)
{
    const lk_shape shape = self->shape;
    found->seen[found->area[0] = start] = true;
    found->count = 1;
    for (int next = 0; next < found->count; next++) {
        const int row = found->area[next] / shape.cols, col = found->area[next] % shape.cols;
        for (int k = 0; k < LK_LENGTH(around); k++) {
            const int y = row + around[k].rows, x = col + around[k].cols, i = y * shape.cols + x;
            if (y < 0 || y >= shape.rows || x < 0 || x >= shape.cols || found->seen[i])
                continue;
            found->seen[i] = true;
            if (is_witness(self, i) || is_suspect(self, y, x))
                found->area[found->count++] = i;
        }
    }
}

/* A small area must be opaque, since dust may be darker than black and still see the scene. */
static bool is_blind(const lk_blind_pixels *self, const search *found)
{
    int witnesses = 0, opaque = 0;
    for (const int *i = found->area; i < found->area + found->count; i++) {
        witnesses += is_witness(self, *i);
        opaque += is_opaque(self, *i);
    }
    return witnesses >= STOP_WITNESSES || opaque >= LEAST_WITNESSES;
}

/* Also leaves out the half-shadow beside a witness, as far as the light rises steeply along a line.
 */
static void keep_half_shadow(lk_blind_pixels *self, int pixel, int down, int across)
{
    const lk_shape shape = self->shape;
    const int step = down * shape.cols + across;
    int y = pixel / shape.cols + 2 * down, x = pixel % shape.cols + 2 * across;
    for (int i = pixel + step; y >= 0 && y < shape.rows && x >= 0 && x < shape.cols; i += step) {
        const float own = self->mean[i] - self->black, next = self->mean[i + step] - self->black;
        if (is_witness(self, i) || !(own > 0 && next > limits.steep_ratio * own))
            return;
        self->readings[i] = self->mean[i];
        y += down;
        x += across;
    }
}

static bool keep_area(lk_blind_pixels *self, const search *found)
{
    if (!self->readings) {
        if (!(self->readings = malloc(pixels_of(self) * sizeof *self->readings)))
            return false;
        for (int i = 0; i < pixels_of(self); i++)
            self->readings[i] = NAN;
    }
    for (const int *i = found->area; i < found->area + found->count; i++)
        self->readings[*i] = self->mean[*i];
    for (const int *i = found->area; i < found->area + found->count; i++)
        for (int k = 0; is_witness(self, *i) && k < LK_LENGTH(around); k++)
            keep_half_shadow(self, *i, around[k].rows, around[k].cols);
    return true;
}

static bool find_areas(lk_blind_pixels *self, search *found)
{
    for (int i = 0; i < pixels_of(self); i++) {
        if (found->seen[i] || !is_witness(self, i))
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
    send_scene(self);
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
    const int pixels = self->readings ? pixels_of(self) : 0;
#pragma omp simd
    for (int i = 0; i < pixels; i++)
        frame[i] = lk_is_finite(self->readings[i]) ? NAN : frame[i];
}

void lk_blind_pixels_restore(const lk_blind_pixels *self, float *image)
{
    for (int i = 0; self->readings && i < pixels_of(self); i++)
        if (!lk_is_finite(image[i]))
            image[i] = self->readings[i];
}
