/* Paints the built-in scenes of the Sun; see scene.h. */
#include "tools/simulator/random.h"
#include "tools/simulator/scene.h"
#include "tools/simulator/texture.h"

/* Light is 1 for the quiet Sun. Sizes are shares of the view's shorter side, unless stated. */
static const struct {
    double granule_contrast, disk_contrast; /* rms, in a close-up and on the whole disk */
    double disk_granule_share;              /* the whole disk's mottling is this much finer */
    double limb_darkening;                  /* the coefficient of the linear law */
    float sky;
    double group_radius, min_spot_radius, max_spot_radius; /* in the `spots` scene */
    double disk_offset, min_disk_radius, max_disk_radius;  /* in the `disk` scene */
    int disk_groups;
    double min_group_distance, max_group_distance; /* from the disk's centre, in its radii */
    double disk_group_radius, disk_spot_radius;    /* in the disk's radii */
    double limb_radius;                            /* of the disk in the `limb` scene */
    double min_limb_offset, max_limb_offset;       /* from the view's centre to the limb */
    double max_limb_tilt;                          /* from the vertical, in radians */
} model = {
    .granule_contrast = 0.066,
    .disk_contrast = 0.015,
    .disk_granule_share = 0.15,
    .limb_darkening = 0.6,
    .sky = 0.01F,
    .group_radius = 0.6,
    .min_spot_radius = 0.22,
    .max_spot_radius = 0.34,
    .disk_offset = 0.02,
    .min_disk_radius = 0.38,
    .max_disk_radius = 0.45,
    .disk_groups = 3,
    .min_group_distance = 0.2,
    .max_group_distance = 0.75,
    .disk_group_radius = 0.12,
    .disk_spot_radius = 0.03,
    .limb_radius = 8,
    .min_limb_offset = 0.1,
    .max_limb_offset = 0.2,
    .max_limb_tilt = 0.5,
};

static void paint_granules(lk_plane *light, double width, double contrast, lk_random *random)
{
    const lk_granules granules = lk_granules_of((lk_texture){
        lk_random_bits(random), (int)ceil(light->rows / width), (int)ceil(light->cols / width)});
    for (int y = 0; y < light->rows; y++) {
        for (int x = 0; x < light->cols; x++) {
            const lk_offset at = {(double)y / light->rows, (double)x / light->cols};
            lk_plane_row(light, y)[x] = (float)(1 + contrast * lk_granules_at(&granules, at));
        }
    }
}

/*
 * Returns the light at `at`, which is in radii from the spot's centre, given the `quiet` light
 * there. The coefficients only shape the spot's appearance: a dotted umbra out to 0.4 radii, and a
 * penumbra of radial filaments with a ragged outline.
 */
static double spot_light(lk_texture filaments, lk_offset at, double quiet)
{
    const lk_texture outline = {lk_random_mix(filaments.key + 1), 4, 4};
    const lk_texture dots = {lk_random_mix(filaments.key + 2), filaments.cols / 3,
                             filaments.cols / 3};
    const lk_offset square = {at.y / 3, at.x / 3};
    const double lobes = lk_texture_noise(outline, square), radius = hypot(at.y, at.x);
    const lk_offset polar = {radius / 2, atan2(at.y, at.x) / (2 * M_PI) + 0.015 * lobes};
    const double filament = lk_texture_noise(filaments, polar) +
                            0.7 * lk_texture_noise(lk_texture_finer(filaments, 0.4), polar);
    const double ragged = radius * (1 + 0.2 * lobes) + 0.05 * filament;

    const double umbra = 0.3 + 0.08 * fmax(lk_texture_noise(dots, square), 0);
    const double penumbra = 0.68 + 0.15 * radius + 0.14 * filament;
    const double spot = umbra + (penumbra - umbra) * lk_smoothstep((ragged - 0.33) / 0.14);
    return spot + (quiet - spot) * lk_smoothstep((ragged - 0.92) / 0.16);
}

static void paint_spot(lk_plane *light, lk_circle spot, double filament_width, lk_random *random)
{
    const lk_texture filaments = {lk_random_bits(random), 8,
                                  (int)fmax(4 * spot.radius / filament_width, 6)};
    const int extent = (int)ceil(1.5 * spot.radius);
    for (int y = -extent; y <= extent; y++) {
        float *row = lk_plane_row(light, (int)spot.centre.y + y);
        for (int x = -extent; x <= extent; x++) {
            float *cell = row + lk_wrap((int)spot.centre.x + x, light->cols);
            *cell =
                (float)spot_light(filaments, (lk_offset){y / spot.radius, x / spot.radius}, *cell);
        }
    }
}

/* Paints a spot of radius `largest` near the centre of `area`, and smaller ones further out. */
static void paint_group(lk_scene *scene, lk_circle area, double largest, lk_random *random)
{
    enum { SPOTS = 7 };
    for (int i = 0; i < SPOTS; i++) {
        const double distance = area.radius * (i ? lk_random_uniform(random, 0.6, 1) : 0.15);
        const lk_offset centre =
            lk_offset_polar(area.centre, distance, lk_random_uniform(random, 0, 7));
        const double radius = largest * (i ? lk_random_log_uniform(random, 0.06, 0.3) : 1);
        paint_spot(&scene->light, (lk_circle){centre, radius}, scene->granule_cells / 5, random);
    }
}

void lk_paint_limb_darkened_disk(lk_scene *scene, lk_circle disk, float sky)
{
    scene->has_sky = true;
    scene->sky = sky;
    for (int y = 0; y < scene->light.rows; y++) {
        float *row = lk_plane_row(&scene->light, y);
        for (int x = 0; x < scene->light.cols; x++) {
            const double radius = hypot(y - disk.centre.y, x - disk.centre.x);
            const double mu = sqrt(fmax(1 - pow(radius / disk.radius, 2), 0));
            const double covered = lk_smoothstep((disk.radius - radius) / 2 + 0.5);
            row[x] =
                (float)(sky + covered * (row[x] * (1 - model.limb_darkening * (1 - mu)) - sky));
        }
    }
}

static void paint_disk(lk_scene *scene, lk_offset centre, lk_random *random)
{
    const double span = lk_scene_short_side(scene);
    const lk_circle disk = {
        lk_offset_polar(centre, model.disk_offset * span, lk_random_uniform(random, 0, 2 * M_PI)),
        span * lk_random_uniform(random, model.min_disk_radius, model.max_disk_radius)};
    scene->granule_cells *= model.disk_granule_share;
    paint_granules(&scene->light, scene->granule_cells, model.disk_contrast, random);
    for (int group = 0; group < model.disk_groups; group++) {
        const double distance = disk.radius * lk_random_uniform(random, model.min_group_distance,
                                                                model.max_group_distance);
        const lk_offset at =
            lk_offset_polar(disk.centre, distance, lk_random_uniform(random, 0, 2 * M_PI));
        paint_group(scene, (lk_circle){at, model.disk_group_radius * disk.radius},
                    model.disk_spot_radius * disk.radius, random);
    }
    lk_paint_limb_darkened_disk(scene, disk, model.sky);
}

/* Returns a disk far larger than the view, to its left or right, that fills two thirds of it. */
static lk_circle disk_beside(lk_offset centre, double span, lk_random *random)
{
    const double side = lk_random_bits(random) % 2 ? 0 : M_PI, radius = model.limb_radius * span;
    const double angle =
        side + lk_random_uniform(random, -model.max_limb_tilt, model.max_limb_tilt);
    return (lk_circle){
        lk_offset_polar(
            centre,
            radius - span * lk_random_uniform(random, model.min_limb_offset, model.max_limb_offset),
            angle),
        radius};
}

void lk_sun_paint(lk_scene *scene, int seed)
{
    const lk_scene_kind kind = scene->kind;
    lk_random random = lk_random_stream(seed, LK_RANDOM_SCENE, kind);
    const lk_offset centre = {scene->light.rows / 2.0, scene->light.cols / 2.0};
    const double span = lk_scene_short_side(scene);
    if (kind == LK_SCENE_DISK) {
        paint_disk(scene, centre, &random);
        return;
    }
    paint_granules(&scene->light, scene->granule_cells, model.granule_contrast, &random);
    if (kind == LK_SCENE_SPOTS)
        paint_group(scene, (lk_circle){centre, model.group_radius * span},
                    span * lk_random_uniform(&random, model.min_spot_radius, model.max_spot_radius),
                    &random);
    if (kind == LK_SCENE_LIMB)
        lk_paint_limb_darkened_disk(scene, disk_beside(centre, span, &random), model.sky);
}
