#include "tools/simulator/sun.h"

#include "tools/simulator/random.h"
#include "tools/simulator/texture.h"

static const double granule_contrast = 0.066, disk_contrast = 0.015, limb_darkening = 0.6;
static const double disk_granule_share = 0.15; /* the disk's mottling is this much finer */
static const float day_sky = 0.01F;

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

/* The light at a place, given in the spot's radii from its middle, where it would be `quiet`. */
static double spot_light(lk_texture filaments, lk_offset at, double quiet)
{
    const lk_texture outline = {lk_random_mix(filaments.key + 1), 4, 4};
    const lk_texture dots = {lk_random_mix(filaments.key + 2), filaments.cols / 3,
                             filaments.cols / 3};
    const lk_offset square = {at.y / 3, at.x / 3};
    const double lobes = lk_texture_hills(outline, square), radius = hypot(at.y, at.x);
    const lk_offset polar = {radius / 2, atan2(at.y, at.x) / (2 * M_PI) + 0.015 * lobes};
    const double thread = lk_texture_hills(filaments, polar) +
                          0.7 * lk_texture_hills(lk_texture_finer(filaments, 0.4), polar);
    const double ragged = radius * (1 + 0.2 * lobes) + 0.05 * thread;

    const double umbra = 0.3 + 0.08 * fmax(lk_texture_hills(dots, square), 0);
    const double penumbra = 0.68 + 0.15 * radius + 0.14 * thread;
    const double spot = umbra + (penumbra - umbra) * lk_ease((ragged - 0.33) / 0.14);
    return spot + (quiet - spot) * lk_ease((ragged - 0.92) / 0.16);
}

static void paint_spot(lk_plane *light, lk_circle spot, double thread_width, lk_random *random)
{
    const lk_texture filaments = {lk_random_bits(random), 8,
                                  (int)fmax(4 * spot.radius / thread_width, 6)};
    const int reach = (int)ceil(1.5 * spot.radius);
    for (int y = -reach; y <= reach; y++) {
        float *row = lk_plane_row(light, (int)spot.middle.y + y);
        for (int x = -reach; x <= reach; x++) {
            float *cell = row + lk_wrap((int)spot.middle.x + x, light->cols);
            *cell =
                (float)spot_light(filaments, (lk_offset){y / spot.radius, x / spot.radius}, *cell);
        }
    }
}

/* A spot near the middle of the area, and smaller ones round it. */
static void paint_group(lk_scene *scene, lk_circle area, double largest, lk_random *random)
{
    enum { SPOTS = 7 };
    for (int i = 0; i < SPOTS; i++) {
        const double distance = area.radius * (i ? lk_random_between(random, 0.6, 1) : 0.15);
        const lk_offset middle = lk_toward(area.middle, distance, lk_random_between(random, 0, 7));
        const double radius = largest * (i ? lk_random_scale(random, 0.06, 0.3) : 1);
        paint_spot(&scene->light, (lk_circle){middle, radius}, scene->granule_cells / 5, random);
    }
}

void lk_sun_paint_limb(lk_scene *scene, lk_circle disk, float sky)
{
    scene->has_sky = true;
    scene->sky = sky;
    for (int y = 0; y < scene->light.rows; y++) {
        float *row = lk_plane_row(&scene->light, y);
        for (int x = 0; x < scene->light.cols; x++) {
            const double radius = hypot(y - disk.middle.y, x - disk.middle.x);
            const double mu = sqrt(fmax(1 - pow(radius / disk.radius, 2), 0));
            const double covered = lk_ease((disk.radius - radius) / 2 + 0.5);
            row[x] = (float)(sky + covered * (row[x] * (1 - limb_darkening * (1 - mu)) - sky));
        }
    }
}

static void paint_disk(lk_scene *scene, lk_offset middle, lk_random *random)
{
    const double span = lk_scene_span(scene);
    const lk_circle disk = {lk_toward(middle, 0.02 * span, lk_random_between(random, 0, 2 * M_PI)),
                            span * lk_random_between(random, 0.38, 0.45)};
    scene->granule_cells *= disk_granule_share;
    paint_granules(&scene->light, scene->granule_cells, disk_contrast, random);
    for (int group = 0; group < 3; group++) {
        const double distance = disk.radius * lk_random_between(random, 0.2, 0.75);
        const lk_offset at =
            lk_toward(disk.middle, distance, lk_random_between(random, 0, 2 * M_PI));
        paint_group(scene, (lk_circle){at, 0.12 * disk.radius}, 0.03 * disk.radius, random);
    }
    lk_sun_paint_limb(scene, disk, day_sky);
}

/* A disk far larger than the view, to its left or right, that fills about two thirds of it. */
static lk_circle disk_beside(lk_offset middle, double span, lk_random *random)
{
    const double side = lk_random_bits(random) % 2 ? 0 : M_PI, radius = 8 * span;
    const double angle = side + lk_random_between(random, -0.5, 0.5);
    return (lk_circle){
        lk_toward(middle, radius - span * lk_random_between(random, 0.1, 0.2), angle), radius};
}

void lk_sun_paint(lk_scene *scene, lk_scene_kind kind, int seed)
{
    lk_random random = lk_random_stream(seed, LK_RANDOM_SCENE, kind);
    const lk_offset middle = {scene->light.rows / 2.0, scene->light.cols / 2.0};
    const double span = lk_scene_span(scene);
    if (kind == LK_SCENE_DISK) {
        paint_disk(scene, middle, &random);
        return;
    }
    paint_granules(&scene->light, scene->granule_cells, granule_contrast, &random);
    if (kind == LK_SCENE_SPOTS)
        paint_group(scene, (lk_circle){middle, 0.6 * span},
                    span * lk_random_between(&random, 0.22, 0.34), &random);
    if (kind == LK_SCENE_LIMB)
        lk_sun_paint_limb(scene, disk_beside(middle, span, &random), day_sky);
}
