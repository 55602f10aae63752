/* Paints the built-in scenes of the night sky: stars and a planet; see scene.h. */
#include "tools/simulator/random.h"
#include "tools/simulator/scene.h"
#include "tools/simulator/texture.h"

/* Light is 1 at a planet's centre, and at the peak of the single star in a perfect telescope. */
static const struct {
    float sky;
    double companion_peak;                /* a binary's companion is one magnitude fainter */
    double faintest_peak, brightest_peak; /* a star field spans 7.5 magnitudes */
    double binary_separation;             /* in lambda / D; at D / r0 = 5 the speckles overlap */
    double field_spacing;                 /* the mean distance between stars, in lambda / D */
    double planet_radius, pointing_error; /* as shares of the view's shorter side */
    double belt_contrast, storm_contrast;
    double belt_bending;    /* by storms, in the planet's diameters */
    lk_shape belts, storms; /* the features down and across the planet */
} model = {
    .sky = 0.001F,
    .companion_peak = 0.4,
    .faintest_peak = 0.003,
    .brightest_peak = 3,
    .binary_separation = 5,
    .field_spacing = 24,
    .planet_radius = 0.12,
    .pointing_error = 0.05,
    .belt_contrast = 0.3,
    .storm_contrast = 0.12,
    .belt_bending = 0.02,
    .belts = {11, 2},
    .storms = {18, 12},
};

/* Adds a point source whose image in a perfect telescope would reach `peak`. */
static void add_star(lk_plane *light, lk_offset at, double peak, double cells_per_resolution)
{
    const double airy_peak = M_PI / 4 / pow(cells_per_resolution, 2); /* as a share of the total */
    float *row = lk_plane_row(light, (int)lround(at.y));
    row[lk_wrap((int)lround(at.x), light->cols)] += (float)(peak / airy_peak);
}

static void add_star_field(lk_plane *light, double cells_per_resolution, lk_random *random)
{
    const double cells_per_star = pow(model.field_spacing * cells_per_resolution, 2);
    const int count = (int)ceil((double)lk_plane_count(light) / cells_per_star);
    for (int i = 0; i < count; i++) {
        const double y = lk_random_uniform(random, 0, light->rows);
        const double x = lk_random_uniform(random, 0, light->cols);
        add_star(light, (lk_offset){y, x},
                 lk_random_log_uniform(random, model.faintest_peak, model.brightest_peak),
                 cells_per_resolution);
    }
}

/* The planet has belts that run along the rows, and storms that bend them. */
static void paint_planet(lk_scene *scene, lk_circle disk, lk_random *random)
{
    const lk_texture belts = {lk_random_bits(random), model.belts.rows, model.belts.cols};
    const lk_texture storms = {lk_random_bits(random), model.storms.rows, model.storms.cols};
    for (int y = 0; y < scene->light.rows; y++) {
        float *row = lk_plane_row(&scene->light, y);
        for (int x = 0; x < scene->light.cols; x++) {
            const lk_offset at = {y / (2 * disk.radius), x / (2 * disk.radius)};
            const double storm = lk_texture_noise(storms, at);
            const double belt =
                lk_texture_noise(belts, (lk_offset){at.y + model.belt_bending * storm, at.x});
            row[x] = (float)(1 + model.belt_contrast * belt + model.storm_contrast * storm);
        }
    }
    lk_paint_limb_darkened_disk(scene, disk, model.sky);
}

void lk_night_paint(lk_scene *scene, const lk_conditions *conditions)
{
    const lk_scene_kind kind = scene->kind;
    lk_random random = lk_random_stream(conditions->seed, LK_RANDOM_SCENE, kind);
    lk_plane *light = &scene->light;
    const double span = lk_scene_short_side(scene),
                 resolution = lk_cells_per_resolution(conditions);
    const lk_offset target =
        lk_offset_polar((lk_offset){light->rows / 2.0, light->cols / 2.0},
                        model.pointing_error * span, lk_random_uniform(&random, 0, 2 * M_PI));
    if (kind == LK_SCENE_PLANET) {
        paint_planet(scene, (lk_circle){target, model.planet_radius * span}, &random);
        return;
    }
    scene->has_sky = true;
    scene->sky = model.sky;
    for (size_t i = 0; i < lk_plane_count(light); i++)
        light->cells[i] = model.sky;
    add_star(light, target, 1, resolution);
    if (kind == LK_SCENE_BINARY) {
        const double angle = lk_random_uniform(&random, 0, 2 * M_PI);
        add_star(light, lk_offset_polar(target, model.binary_separation * resolution, angle),
                 model.companion_peak, resolution);
    }
    if (kind == LK_SCENE_STARS)
        add_star_field(light, resolution, &random);
}
