/*
 * A scene is what the telescope looks at, before any seeing. scene.c sizes it, and sun.c, night.c
 * or fits_scene.c paints it. Once it is painted, any thread may read it.
 */
#pragma once

#include "tools/simulator/conditions.h"
#include "tools/simulator/plane.h"

typedef enum lk_scene_kind {
    LK_SCENE_FITS = -1, /* an image from a file */
    LK_SCENE_GRANULATION,
    LK_SCENE_SPOTS,
    LK_SCENE_DISK,
    LK_SCENE_LIMB,
    LK_SCENE_STAR, /* this and the later ones are of the night sky */
    LK_SCENE_BINARY,
    LK_SCENE_STARS,
    LK_SCENE_PLANET,
} lk_scene_kind;

typedef struct lk_scene {
    lk_scene_kind kind;
    lk_plane light; /* 1 for the quiet Sun */
    lk_rect view;   /* what the frame shows when nothing moves; it may wrap around the edges */
    double granule_cells; /* a granule's width */
    bool has_sky;         /* if set, there is only sky beyond `light`; otherwise `light` repeats */
    float sky;            /* the light of the sky */
} lk_scene;

/* The names of the built-in scenes, by `lk_scene_kind`. The list ends with NULL. */
extern const char *const lk_scene_names[];

/*
 * Allocates a dark scene, with `margin` cells around the view for blur and motion. Fails if it
 * would be too large. The caller closes `light`, after a failure too.
 */
bool lk_scene_open(lk_scene *self, const lk_conditions *conditions, int margin, lk_error *error);

/* Returns the view's shorter side in cells, or the period of `light` if that is shorter. */
double lk_scene_short_side(const lk_scene *self);

/* Fills in the light and sky of `scene`, whose `kind` is a built-in one before `LK_SCENE_STAR`. */
void lk_sun_paint(lk_scene *scene, int seed);

/* Cuts the light of `scene` to a `disk` that darkens toward its limb, with `sky` around it. */
void lk_paint_limb_darkened_disk(lk_scene *scene, lk_circle disk, float sky);

/* Fills in the light and sky of `scene`, whose `kind` is `LK_SCENE_STAR` or a later one. */
void lk_night_paint(lk_scene *scene, const lk_conditions *conditions);

/*
 * Fills in the light and sky of `scene` from the centre of the file's first frame, with one pixel
 * for each cell. Beyond the image's edges is sky if its corners are dark, and otherwise its mirror
 * image. Fails if the file cannot be read or holds no light.
 */
bool lk_fits_scene_paint(lk_scene *scene, const char *path, lk_error *error);
