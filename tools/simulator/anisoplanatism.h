/*
 * Models anisoplanatism: blur and motion that vary across the field. Each node of a grid has its
 * own point-spread function and motion, which fade into those of its neighbours. The motion is
 * applied as a warp, because fading between two shifted images would give a double image. One
 * thread at a time may use an `lk_anisoplanatism`.
 */
#pragma once

#include "tools/simulator/blur.h"
#include "tools/simulator/scene.h"
#include "tools/simulator/warp.h"

typedef struct lk_anisoplanatism {
    lk_warp warp;    /* the grid of nodes, and the motion of each */
    lk_plane shares; /* each node's share of the light in view */
    lk_plane blurred, moved;
    lk_blur *tile;
    int psf_side;
} lk_anisoplanatism;

/*
 * Makes a grid of `rows` by `cols` nodes, at least two each way. `lk_anisoplanatism_close` is safe
 * after a failure and on a zeroed struct.
 */
bool lk_anisoplanatism_open(lk_anisoplanatism *self, const lk_scene *scene, int rows, int cols,
                            int psf_side, lk_error *error);
void lk_anisoplanatism_close(lk_anisoplanatism *self);

/* Blurs the part of `light` around one node, and records the node's `motion` in cells. */
void lk_anisoplanatism_add(lk_anisoplanatism *self, const lk_plane *light, int row, int col,
                           const lk_plane *psf, lk_offset motion);

/* Returns the image once every node has been added. It is valid until the next node is added. */
const lk_plane *lk_anisoplanatism_finish(lk_anisoplanatism *self);
