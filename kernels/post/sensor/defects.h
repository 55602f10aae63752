/*
 * Finds the pixels to leave out of every frame: hot and dead pixels, constant areas with a hard
 * edge, as where a pipeline has written zeros, and blind pixels, which stay dark when the scene
 * moves light onto them. planes.h says how failures are reported.
 */
#pragma once

#include "kernels/post/sensor/planes.h"

/* Returns how many floats each plane of a colour must hold for this search. */
size_t lk_defects_plane_floats(lk_shape shape);

/* Adds a frame to a colour's sample, and its move to `sampled`, which starts empty. */
void lk_defects_sample(const lk_sensor_colour *colour, lk_moves *sampled, const void *pixels,
                       lk_move move);

/*
 * Ends the sample, which takes two frames to show anything, and masks blind pixels and constant
 * areas in the colour's maps. `moves` are those of all the product's `count` frames.
 */
void lk_defects_mask_areas(const lk_sensor_colour *colour, const lk_moves *sampled,
                           const lk_move *moves, int count);

/*
 * Masks the hot and dead pixels of all `count` colours, after the areas of all are masked.
 * `motion_pixels` is the range of the sample's shifts on the sensor.
 */
void lk_defects_mask_spikes(const lk_sensor_colour *colours, int count, const lk_moves *sampled,
                            double motion_pixels);
