/*
 * The difference of two planes is fitted by least squares as a change of brightness in each tile,
 * plus one shift and one blur of the whole plane. What a separate shift for each tile explains
 * beyond that counts as distortion.
 */
#include "daemon/formats/rgb_detection.h"

enum {
    COLOURS = 3,
    TILE_PX = 32,      /* seeing moves a tile of this size as a whole */
    NARROW_BOX_PX = 3, /* two box filters smooth enough that a 2 px shift is still linear */
    WIDE_BOX_PX = 5,
};

static const struct {
    /* The brightest colour over the faintest. Frames under a steady sky stay well below this. */
    double min_gain_ratio;
    /* Between any two colours. Planes with only noise or cosmic rays in common have about 0. */
    double min_correlation;

    /* Each difference is given as the shift, in pixels, that would change the image as much. */
    double max_blur_px;        /* about 5% of the seeing's width */
    double max_distortion_px;  /* colours give 0.2, and real frames 0.5 */
    double max_unexplained_px; /* above this the planes show noise, or different scenes */

    /* Atmospheric dispersion shifts the colours along a line, with green about halfway. */
    double max_dispersion_px;                      /* from red to blue */
    double min_green_fraction, max_green_fraction; /* of the way from red to blue */
    /* Green may be off the line by so many pixels, plus this fraction of the line's length. */
    double max_off_line_px, max_off_line_fraction;
} thresholds = {
    .min_gain_ratio = 1.15,
    .min_correlation = 0.5,
    .max_blur_px = 0.06,
    .max_distortion_px = 0.25,
    .max_unexplained_px = 1,
    .max_dispersion_px = 5,
    .min_green_fraction = 0.3,
    .max_green_fraction = 0.7,
    .max_off_line_px = 0.05,
    .max_off_line_fraction = 0.02,
};

/* The terms of the fit, in the order of their elimination. They are fitted to `DIFFERENCE`. */
enum { OFFSET, GAIN, DOWN, ACROSS, BLUR, DIFFERENCE, TERMS };

/* The sums of the terms' products. Only the upper triangle is used. */
typedef struct products {
    double of[TERMS][TERMS];
} products;

typedef struct plane {
    const float *pixels;
    lk_shape shape;
    ptrdiff_t pitch;
    double mean, deviation;
} plane;

typedef struct comparison {
    double down_px, across_px;
    bool is_alike; /* the planes match, apart from this shift and their brightness */
} comparison;

/* Each pixel becomes the sum of the box that begins at it, so the shape shrinks. */
static lk_shape sum_boxes(float *pixels, lk_shape shape, ptrdiff_t pitch, int side)
{
    const lk_shape left = {shape.rows - side + 1, shape.cols - side + 1};
    for (int y = 0; y < shape.rows; y++)
        for (float *at = pixels + y * pitch; at < pixels + y * pitch + left.cols; at++)
            for (int i = 1; i < side; i++)
                *at += at[i];
    for (int y = 0; y < left.rows; y++)
        for (int i = 1; i < side; i++)
            for (int x = 0; x < left.cols; x++)
                pixels[y * pitch + x] += pixels[(y + i) * pitch + x];
    return left;
}

static plane smooth(float *pixels, lk_shape shape)
{
    const lk_shape narrowed = sum_boxes(pixels, shape, shape.cols, NARROW_BOX_PX);
    plane self = {pixels, sum_boxes(pixels, narrowed, shape.cols, WIDE_BOX_PX),
                  .pitch = shape.cols};
    double count = 0, sum = 0, squares = 0;
    for (int y = 0; y < self.shape.rows; y++) {
        for (int x = 0; x < self.shape.cols; x++) {
            const double value = pixels[y * self.pitch + x];
            if (isfinite(value)) {
                count++;
                sum += value;
                squares += value * value;
            }
        }
    }
    self.mean = sum / count;
    self.deviation = sqrt(squares / count - self.mean * self.mean);
    return self;
}

static double z_score(const plane *self, ptrdiff_t at)
{
    return (self->pixels[at] - self->mean) / self->deviation;
}

static double correlation(const plane *a, const plane *b)
{
    double count = 0, sum = 0;
    for (int y = 0; y < a->shape.rows; y++) {
        for (ptrdiff_t at = y * a->pitch; at < y * a->pitch + a->shape.cols; at++) {
            const double product = z_score(a, at) * z_score(b, at);
            if (isfinite(product)) {
                count++;
                sum += product;
            }
        }
    }
    return sum / count;
}

/*
 * The covariance of two planes is the product of their gains. Unlike a plane's deviation, it is
 * not raised by what only one of them has, such as a cosmic ray.
 */
static bool share_a_scene_at_different_gains(const plane colours[COLOURS])
{
    double min_covariance = INFINITY, max_covariance = 0;
    for (int i = 0; i < COLOURS; i++) {
        const plane *a = &colours[i], *b = &colours[(i + 1) % COLOURS];
        const double coefficient = correlation(a, b);
        if (!(coefficient >= thresholds.min_correlation))
            return false;
        min_covariance = fmin(min_covariance, coefficient * a->deviation * b->deviation);
        max_covariance = fmax(max_covariance, coefficient * a->deviation * b->deviation);
    }
    return max_covariance >= thresholds.min_gain_ratio * min_covariance;
}

/* Adds one pixel to the sums. The terms come from the mean of both planes, to favour neither. */
static void add_pixel(products *self, const plane *a, const plane *b, ptrdiff_t at)
{
    const ptrdiff_t stencil[] = {at, at - a->pitch, at + a->pitch, at - 1, at + 1};
    double mean[LK_LENGTH(stencil)];
    for (int i = 0; i < LK_LENGTH(stencil); i++)
        mean[i] = (z_score(a, stencil[i]) + z_score(b, stencil[i])) / 2;
    const double terms[TERMS] = {
        [OFFSET] = 1,
        [GAIN] = mean[0],
        [DOWN] = (mean[2] - mean[1]) / 2,
        [ACROSS] = (mean[4] - mean[3]) / 2,
        [BLUR] = mean[1] + mean[2] + mean[3] + mean[4] - 4 * mean[0],
        [DIFFERENCE] = z_score(b, at) - z_score(a, at),
    };
    if (isfinite(terms[BLUR]))
        for (int i = 0; i < TERMS; i++)
            for (int k = i; k < TERMS; k++)
                self->of[i][k] += terms[i] * terms[k];
}

/* Gaussian elimination: takes what the terms `first` to `last` explain out of the later ones. */
static products eliminate(products self, int first, int last)
{
    for (int term = first; term <= last; term++)
        for (int i = term + 1; self.of[term][term] > 0 && i < TERMS; i++)
            for (int k = i; k < TERMS; k++)
                self.of[i][k] -= self.of[term][i] * self.of[term][k] / self.of[term][term];
    return self;
}

/* Returns a tile's sums with its brightness eliminated, since a scene's colour varies across it. */
static products measure_tile(const plane *a, const plane *b, int top, int left)
{
    products sums = {0};
    for (int y = top; y < LK_MIN(top + TILE_PX, a->shape.rows - 1); y++)
        for (int x = left; x < LK_MIN(left + TILE_PX, a->shape.cols - 1); x++)
            add_pixel(&sums, a, b, y * a->pitch + x);
    return eliminate(sums, OFFSET, GAIN);
}

static comparison compare(const plane *a, const plane *b)
{
    products whole = {0};
    double residual_after_tile_shifts = 0;
    for (int top = 1; top < a->shape.rows - 1; top += TILE_PX) {
        for (int left = 1; left < a->shape.cols - 1; left += TILE_PX) {
            const products tile = measure_tile(a, b, top, left);
            residual_after_tile_shifts += eliminate(tile, DOWN, ACROSS).of[DIFFERENCE][DIFFERENCE];
            for (int i = DOWN; i < TERMS; i++)
                for (int k = i; k < TERMS; k++)
                    whole.of[i][k] += tile.of[i][k];
        }
    }
    const double per_square_px = whole.of[DOWN][DOWN] + whole.of[ACROSS][ACROSS];
    const products fit = eliminate(whole, DOWN, ACROSS);
    const double residual_after_shift = fit.of[DIFFERENCE][DIFFERENCE];
    const double residual_after_blur = eliminate(fit, BLUR, BLUR).of[DIFFERENCE][DIFFERENCE];
    const double across = fit.of[ACROSS][DIFFERENCE] / fit.of[ACROSS][ACROSS];
    const double down =
        (fit.of[DOWN][DIFFERENCE] - across * fit.of[DOWN][ACROSS]) / fit.of[DOWN][DOWN];
    return (comparison){down, across,
                        residual_after_shift - residual_after_blur <
                                pow(thresholds.max_blur_px, 2) * per_square_px &&
                            residual_after_shift - residual_after_tile_shifts <
                                pow(thresholds.max_distortion_px, 2) * per_square_px &&
                            residual_after_blur <
                                pow(thresholds.max_unexplained_px, 2) * per_square_px};
}

static bool is_dispersion(comparison red_to_green, comparison green_to_blue)
{
    const double down = red_to_green.down_px + green_to_blue.down_px;
    const double across = red_to_green.across_px + green_to_blue.across_px;
    const double length = hypot(down, across);
    const double along = red_to_green.down_px * down + red_to_green.across_px * across;
    const double green_fraction =
        fmin(fmax(along / (length * length), thresholds.min_green_fraction),
             thresholds.max_green_fraction);
    return length <= thresholds.max_dispersion_px &&
           hypot(red_to_green.down_px - green_fraction * down,
                 red_to_green.across_px - green_fraction * across) <=
               thresholds.max_off_line_px + thresholds.max_off_line_fraction * length;
}

bool lk_planes_look_like_rgb(float *planes, lk_shape shape)
{
    if (LK_MIN(shape.rows, shape.cols) <= NARROW_BOX_PX + WIDE_BOX_PX)
        return false;
    plane colours[COLOURS];
    double faintest = INFINITY, brightest = 0;
    for (int i = 0; i < COLOURS; i++) {
        colours[i] = smooth(planes + (size_t)i * shape.rows * shape.cols, shape);
        faintest = fmin(faintest, colours[i].deviation);
        brightest = fmax(brightest, colours[i].deviation);
    }
    if (brightest < thresholds.min_gain_ratio * faintest ||
        !share_a_scene_at_different_gains(colours))
        return false;
    const comparison red_to_green = compare(&colours[0], &colours[1]);
    if (!red_to_green.is_alike)
        return false;
    const comparison green_to_blue = compare(&colours[1], &colours[2]);
    return green_to_blue.is_alike && is_dispersion(red_to_green, green_to_blue);
}
