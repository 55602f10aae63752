/* A scene from a FITS file. */
#pragma once

#include "tools/simulator/scene.h"

/*
 * Fills in the scene's light and sky from the middle of the file's first frame, a pixel to a cell.
 * Beyond its edges there is sky if its corners are dark, and otherwise its mirror image.
 */
bool lk_fits_scene_paint(lk_scene *scene, const char *path, lk_error *error);
