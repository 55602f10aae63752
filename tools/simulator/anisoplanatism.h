/*
 * Blur and motion that vary across a plane. Each node of a grid has its own, and they fade into
 * their neighbours'. The motion is a warp, since fading between two shifted images would double
 * them.
 */
#pragma once

#include "tools/simulator/blur.h"
#include "tools/simulator/scene.h"
#include "tools/simulator/warp.h"

typedef struct lk_anisoplanatism {
    lk_warp warp;    /* has the nodes */
    lk_plane shares; /* each node's, of the light in view */
    lk_plane blurred, moved;
    lk_blur *tile;
    int psf_side;
} lk_anisoplanatism;

/* Of `rows` by `cols` nodes, at least two each. Closing is safe after a failure, and on zeros. */
bool lk_anisoplanatism_open(lk_anisoplanatism *self, const lk_scene *scene, int rows, int cols,
                            int psf_side, lk_error *error);
void lk_anisoplanatism_close(lk_anisoplanatism *self);

/* Add every node once, and then finish. The result lasts until the next one. */
void lk_anisoplanatism_add(lk_anisoplanatism *self, const lk_plane *light, int row, int col,
                           const lk_plane *psf, lk_offset motion);
const lk_plane *lk_anisoplanatism_finish(lk_anisoplanatism *self);
