#include "tools/simulator/glitch.h"

#include <string.h>

#include "tools/simulator/random.h"

typedef struct range {
    double low, high;
} range;

/* A glitch draws its strength from these ranges, so that screening meets mild and severe ones. */
static const struct {
    range stray_light; /* as a multiple of the light that saturates a pixel */
    range dim_transmission;
    range tear_edge;        /* as a share of the rows; central, as a tear in the sky is harmless */
    range tear_height;      /* as a share of the rows */
    double min_tear_pixels; /* the smallest displacement of a torn band */
    double max_tear_factor; /* the largest displacement over the smallest */
    range shadow_softness;  /* the width of the shadow's edge, as a share of the frame */
    range shadow_position;  /* of that edge from the centre, as a share of the frame */
    range pointing_error;   /* as a share of the view */
    range outward_radians;  /* how far a pointing error deviates from the way to the sky */
} model = {
    .stray_light = {1, 3},
    .dim_transmission = {0.03, 0.2},
    .tear_edge = {0.25, 0.75},
    .tear_height = {0.04, 0.75},
    .min_tear_pixels = 8,
    .max_tear_factor = 5,
    .shadow_softness = {0.01, 0.2},
    .shadow_position = {-0.15, 0.3},
    .pointing_error = {0.3, 0.55},
    .outward_radians = {-0.6, 0.6},
};

static double uniform(lk_random *random, range within)
{
    return lk_random_uniform(random, within.low, within.high);
}

static double log_uniform(lk_random *random, range within)
{
    return lk_random_log_uniform(random, within.low, within.high);
}

static bool coin_flip(lk_random *random)
{
    return lk_random_bits(random) & 1;
}

static lk_offset random_direction(lk_random *random, double down, double across)
{
    const double angle = lk_random_uniform(random, 0, 2 * M_PI);
    return (lk_offset){down * sin(angle), across * cos(angle)};
}

static lk_glitch_kind choose_kind(unsigned kinds, lk_random *random)
{
    if (!kinds)
        return LK_GLITCH_NONE;
    for (uint64_t skip = lk_random_bits(random) % __builtin_popcount(kinds); skip > 0; skip--)
        kinds &= kinds - 1;
    return __builtin_ctz(kinds);
}

static void tear(lk_glitch *self, const lk_conditions *conditions, lk_random *random)
{
    const lk_shape shape = conditions->format.shape;
    const int edge = (int)(shape.rows * uniform(random, model.tear_edge));
    self->band_rows = (int)ceil(shape.rows * log_uniform(random, model.tear_height));
    self->band_row = coin_flip(random) ? edge : edge - self->band_rows;

    const double min_shift = fmin(model.min_tear_pixels, shape.cols / 4.0);
    if (coin_flip(random)) {
        const int roll = (int)ceil(lk_random_log_uniform(random, min_shift, shape.cols / 2.0));
        self->band_roll_pixels = coin_flip(random) ? roll : shape.cols - roll;
    } else {
        const double cells =
            lk_cells_per_pixel(conditions) *
            lk_random_log_uniform(random, min_shift, model.max_tear_factor * min_shift);
        self->band_cells = random_direction(random, cells, cells);
    }
}

/* Models the soft edge of a dome or a field stop, which covers 35 to 80% of the way across. */
static void cast_shadow(lk_glitch *self, lk_shape shape, lk_random *random)
{
    const lk_offset direction = random_direction(random, 1, 1);
    const double extent = fabs(direction.y) * shape.rows + fabs(direction.x) * shape.cols;
    const double centre = (direction.y * shape.rows + direction.x * shape.cols) / 2;
    const double width = extent * log_uniform(random, model.shadow_softness);
    self->shadow_normal = (lk_offset){direction.y / width, direction.x / width};
    self->shadow_edge = (centre + extent * uniform(random, model.shadow_position)) / width - 0.5;
}

/* Returns the direction from the light's centroid, of every fourth cell, to the scene's centre. */
static double skyward_angle(const lk_plane *light)
{
    lk_offset sum = {0};
    for (int y = 2; y < light->rows; y += 4) {
        for (int x = 2; x < light->cols; x += 4) {
            sum.y += lk_plane_row(light, y)[x] * (0.5 - (double)y / light->rows);
            sum.x += lk_plane_row(light, y)[x] * (0.5 - (double)x / light->cols);
        }
    }
    return atan2(sum.y, sum.x);
}

/* A scene with sky slips outward, as a shadow on the sky or a slip along the limb is harmless. */
static void point_off_target(lk_glitch *self, lk_shape shape, const lk_scene *scene,
                             lk_random *random)
{
    const double share = uniform(random, model.pointing_error);
    if (scene->has_sky) {
        const double angle = skyward_angle(&scene->light) + uniform(random, model.outward_radians);
        self->pointing_error = (lk_offset){share * scene->view.rows * sin(angle),
                                           share * scene->view.cols * cos(angle)};
    } else if (coin_flip(random)) {
        self->pointing_error =
            random_direction(random, share * scene->light.rows, share * scene->light.cols);
    } else {
        cast_shadow(self, shape, random);
    }
}

lk_glitch lk_glitch_draw(const lk_conditions *conditions, const lk_scene *scene, int64_t number,
                         bool previous_is_valid)
{
    lk_random random = lk_random_stream(conditions->seed, LK_RANDOM_GLITCH, number);
    lk_glitch self = {.transmission = -1, .shadow_edge = -1};
    const bool can_freeze = previous_is_valid && number % conditions->frames > 0;
    if (lk_random_uniform(&random, 0, 1) < conditions->glitches)
        self.kind = choose_kind(
            conditions->glitch_kinds & ~(can_freeze ? 0 : 1U << LK_GLITCH_FROZEN), &random);

    switch (self.kind) {
    case LK_GLITCH_BLANK:
        self.transmission = 0;
        self.zeros = coin_flip(&random);
        break;
    case LK_GLITCH_SATURATED:
        self.stray_light = log_uniform(&random, model.stray_light);
        break;
    case LK_GLITCH_TORN:
        tear(&self, conditions, &random);
        break;
    case LK_GLITCH_DIM:
        self.transmission = log_uniform(&random, model.dim_transmission);
        break;
    case LK_GLITCH_OFF_TARGET:
        point_off_target(&self, conditions->format.shape, scene, &random);
        break;
    default:
        break;
    }
    return self;
}

static bool is_in_band(const lk_glitch *self, int row)
{
    return row >= self->band_row && row < self->band_row + self->band_rows;
}

lk_offset lk_glitch_row_offset(const lk_glitch *self, int row)
{
    return is_in_band(self, row) ? self->band_cells : self->pointing_error;
}

void lk_glitch_apply_shadow(const lk_glitch *self, int row, float *light, int count)
{
    const lk_offset normal = self->shadow_normal;
    for (int x = 0; self->kind == LK_GLITCH_OFF_TARGET && x < count; x++)
        light[x] *= (float)lk_smoothstep(normal.y * row + normal.x * x - self->shadow_edge);
}

void lk_glitch_corrupt_row(const lk_glitch *self, lk_format format, int row, void *pixels,
                           void *scratch)
{
    const size_t bytes = format.shape.cols * lk_pixel_bytes(format.type);
    const size_t roll = self->band_roll_pixels * lk_pixel_bytes(format.type);
    if (self->zeros)
        memset(pixels, 0, bytes);
    if (roll > 0 && is_in_band(self, row)) {
        memcpy(scratch, pixels, bytes);
        memcpy(pixels, (char *)scratch + bytes - roll, roll);
        memcpy((char *)pixels + roll, scratch, bytes - roll);
    }
}
