#include "tools/simulator/night.h"

#include "tools/simulator/random.h"
#include "tools/simulator/sun.h"
#include "tools/simulator/texture.h"

/* Light is 1 at a planet's middle, and at the peak of the single star in a perfect telescope. */
static const float sky = 0.001F;
static const double companion_peak = 0.4;                      /* a magnitude fainter */
static const double faintest_peak = 0.003, brightest_peak = 3; /* in a field: 7.5 magnitudes */

/* In units of lambda / D. At D / r0 = 5 the speckles of the two stars of a binary overlap. */
static const double binary_separation = 5, field_spacing = 24;

/* As shares of the view's shorter side. */
static const double planet_radius = 0.12, pointing_error = 0.05;

static const double belt_contrast = 0.3, storm_contrast = 0.12;

/* A point of light, whose image in a perfect telescope would reach `peak`. */
static void add_star(lk_plane *light, lk_offset at, double peak, double cells_per_resolution)
{
    const double airy_peak = M_PI / 4 / pow(cells_per_resolution, 2); /* of the star's light */
    float *row = lk_plane_row(light, (int)lround(at.y));
    row[lk_wrap((int)lround(at.x), light->cols)] += (float)(peak / airy_peak);
}

static void add_star_field(lk_plane *light, double cells_per_resolution, lk_random *random)
{
    const double cells_per_star = pow(field_spacing * cells_per_resolution, 2);
    const int count = (int)ceil((double)lk_plane_count(light) / cells_per_star);
    for (int i = 0; i < count; i++) {
        const double y = lk_random_between(random, 0, light->rows);
        const double x = lk_random_between(random, 0, light->cols);
        add_star(light, (lk_offset){y, x}, lk_random_scale(random, faintest_peak, brightest_peak),
                 cells_per_resolution);
    }
}

/* Belts that run along the rows, and storms that stir them. */
static void paint_planet(lk_scene *scene, lk_circle disk, lk_random *random)
{
    const lk_texture belts = {lk_random_bits(random), 11, 2};
    const lk_texture storms = {lk_random_bits(random), 18, 12};
    for (int y = 0; y < scene->light.rows; y++) {
        float *row = lk_plane_row(&scene->light, y);
        for (int x = 0; x < scene->light.cols; x++) {
            const lk_offset at = {y / (2 * disk.radius), x / (2 * disk.radius)};
            const double storm = lk_texture_hills(storms, at);
            const double belt = lk_texture_hills(belts, (lk_offset){at.y + 0.02 * storm, at.x});
            row[x] = (float)(1 + belt_contrast * belt + storm_contrast * storm);
        }
    }
    lk_sun_paint_limb(scene, disk, sky);
}

void lk_night_paint(lk_scene *scene, lk_scene_kind kind, const lk_conditions *conditions)
{
    lk_random random = lk_random_stream(conditions->seed, LK_RANDOM_SCENE, kind);
    lk_plane *light = &scene->light;
    const double span = lk_scene_span(scene), resolution = lk_cells_per_resolution(conditions);
    const lk_offset target =
        lk_toward((lk_offset){light->rows / 2.0, light->cols / 2.0}, pointing_error * span,
                  lk_random_between(&random, 0, 2 * M_PI));
    if (kind == LK_SCENE_PLANET) {
        paint_planet(scene, (lk_circle){target, planet_radius * span}, &random);
        return;
    }
    scene->has_sky = true;
    scene->sky = sky;
    for (size_t i = 0; i < lk_plane_count(light); i++)
        light->cells[i] = sky;
    add_star(light, target, 1, resolution);
    if (kind == LK_SCENE_BINARY) {
        const double angle = lk_random_between(&random, 0, 2 * M_PI);
        add_star(light, lk_toward(target, binary_separation * resolution, angle), companion_peak,
                 resolution);
    }
    if (kind == LK_SCENE_STARS)
        add_star_field(light, resolution, &random);
}
