/* Makes a scene from a FITS image. Any thread may call this. */
#pragma once

#include "tools/simulator/scene.h"

/*
 * Fills in the light and sky of `scene` from the centre of the file's first frame, with one pixel
 * for each cell. Beyond the image's edges is sky if its corners are dark, and otherwise its mirror
 * image. Fails if the file cannot be read or holds no light.
 */
bool lk_fits_scene_paint(lk_scene *scene, const char *path, lk_error *error);
