#include "tools/simulator/glitch.h"

#include <string.h>

#include "tools/simulator/random.h"

static bool toss(lk_random *random)
{
    return lk_random_bits(random) & 1;
}

static lk_offset any_direction(lk_random *random, double down, double across)
{
    const double angle = lk_random_between(random, 0, 2 * M_PI);
    return (lk_offset){down * sin(angle), across * cos(angle)};
}

static lk_glitch_kind choose(unsigned kinds, lk_random *random)
{
    if (!kinds)
        return LK_GLITCH_NONE;
    for (uint64_t skip = lk_random_bits(random) % __builtin_popcount(kinds); skip > 0; skip--)
        kinds &= kinds - 1;
    return __builtin_ctz(kinds);
}

/* One edge is in the middle half of the rows, since a tear in the sky would harm nothing. */
static void tear(lk_glitch *self, const lk_conditions *conditions, lk_random *random)
{
    const lk_shape shape = conditions->format.shape;
    const int edge = (int)(shape.rows * lk_random_between(random, 0.25, 0.75));
    self->band_rows = (int)ceil(shape.rows * lk_random_scale(random, 0.04, 0.75));
    self->band_row = toss(random) ? edge : edge - self->band_rows;

    const double least = fmin(8, shape.cols / 4.0);
    if (toss(random)) {
        const int roll = (int)ceil(lk_random_scale(random, least, shape.cols / 2.0));
        self->band_roll_pixels = toss(random) ? roll : shape.cols - roll;
    } else {
        const double cells =
            lk_cells_per_pixel(conditions) * lk_random_scale(random, least, 5 * least);
        self->band_cells = any_direction(random, cells, cells);
    }
}

/* The edge of a dome or a field stop: soft, and over 35 to 80% of the way across. */
static void cast_shadow(lk_glitch *self, lk_shape shape, lk_random *random)
{
    const lk_offset way = any_direction(random, 1, 1);
    const double extent = fabs(way.y) * shape.rows + fabs(way.x) * shape.cols;
    const double middle = (way.y * shape.rows + way.x * shape.cols) / 2;
    const double width = extent * lk_random_scale(random, 0.01, 0.2);
    self->shadow_normal = (lk_offset){way.y / width, way.x / width};
    self->shadow_edge = (middle + extent * lk_random_between(random, -0.15, 0.3)) / width - 0.5;
}

/* The direction from the centre of the light to the middle of the scene. */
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

/* A shadow on the sky, or a slip along the limb, would harm nothing: so there it slips outward. */
static void lose_target(lk_glitch *self, lk_shape shape, const lk_scene *scene, lk_random *random)
{
    const double share = lk_random_between(random, 0.3, 0.55);
    if (scene->has_sky) {
        const double angle = skyward_angle(&scene->light) + lk_random_between(random, -0.6, 0.6);
        self->mispointed = (lk_offset){share * scene->view.rows * sin(angle),
                                       share * scene->view.cols * cos(angle)};
    } else if (toss(random)) {
        self->mispointed =
            any_direction(random, share * scene->light.rows, share * scene->light.cols);
    } else {
        cast_shadow(self, shape, random);
    }
}

lk_glitch lk_glitch_draw(const lk_conditions *conditions, const lk_scene *scene, int64_t number,
                         bool follows_sound)
{
    lk_random random = lk_random_stream(conditions->seed, LK_RANDOM_GLITCH, number);
    lk_glitch self = {.transmission = -1, .shadow_edge = -1};
    const bool can_freeze = follows_sound && number % conditions->frames > 0;
    if (lk_random_between(&random, 0, 1) < conditions->glitches)
        self.kind =
            choose(conditions->glitch_kinds & ~(can_freeze ? 0 : 1U << LK_GLITCH_FROZEN), &random);

    switch (self.kind) {
    case LK_GLITCH_BLANK:
        self.transmission = 0;
        self.zeros = toss(&random);
        break;
    case LK_GLITCH_SATURATED:
        self.flood = lk_random_scale(&random, 1, 3);
        break;
    case LK_GLITCH_TORN:
        tear(&self, conditions, &random);
        break;
    case LK_GLITCH_DIM:
        self.transmission = lk_random_scale(&random, 0.03, 0.2);
        break;
    case LK_GLITCH_OFF_TARGET:
        lose_target(&self, conditions->format.shape, scene, &random);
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

lk_offset lk_glitch_aim(const lk_glitch *self, int row)
{
    return is_in_band(self, row) ? self->band_cells : self->mispointed;
}

void lk_glitch_shade(const lk_glitch *self, int row, float *light, int count)
{
    const lk_offset normal = self->shadow_normal;
    for (int x = 0; self->kind == LK_GLITCH_OFF_TARGET && x < count; x++)
        light[x] *= (float)lk_ease(normal.y * row + normal.x * x - self->shadow_edge);
}

void lk_glitch_garble(const lk_glitch *self, lk_format format, int row, void *pixels, void *spare)
{
    const size_t bytes = format.shape.cols * lk_pixel_bytes(format.type);
    const size_t roll = self->band_roll_pixels * lk_pixel_bytes(format.type);
    if (self->zeros)
        memset(pixels, 0, bytes);
    if (roll > 0 && is_in_band(self, row)) {
        memcpy(spare, pixels, bytes);
        memcpy(pixels, (char *)spare + bytes - roll, roll);
        memcpy((char *)pixels + roll, spare, bytes - roll);
    }
}
