/* What the telescope looks at, before any seeing. */
#pragma once

#include "tools/simulator/conditions.h"
#include "tools/simulator/plane.h"

typedef struct lk_scene {
    lk_plane light; /* 1 for the quiet Sun */
    lk_rect view;   /* what the frame shows when nothing moves; it may go round the plane's edges */
    double granule_cells;
    bool has_sky; /* then there is only sky beyond the plane; otherwise the plane repeats */
    float sky;
} lk_scene;

typedef enum lk_scene_kind {
    LK_SCENE_GRANULATION,
    LK_SCENE_SPOTS,
    LK_SCENE_DISK,
    LK_SCENE_LIMB,
    LK_SCENE_STAR, /* the first of the night sky's */
    LK_SCENE_BINARY,
    LK_SCENE_STARS,
    LK_SCENE_PLANET,
} lk_scene_kind;

/* Of the built-in ones, then NULL. */
extern const char *const lk_scene_names[];

/* Leaves `margin` cells round the view, for blur and motion. Close it after a failure too. */
bool lk_scene_open(lk_scene *self, const lk_conditions *conditions, int margin, lk_error *error);
void lk_scene_close(lk_scene *self);

/* The view's shorter side, or less if the plane repeats within it. */
double lk_scene_span(const lk_scene *self);
