/*
 * Checks that a dark frame matches the images that it is to be subtracted from. The dark's hot
 * pixels show in every image from which it has not been subtracted, at that image's scale, and no
 * such image lies far below the dark. The functions keep no state, so any thread may call them.
 * Every image must have the calibration's shape, and no gaps between its rows.
 */
#pragma once

#include "kernels/base/calibration.h"

/* Fills in `dark_traits` from `dark`. The functions below need them. */
void lk_dark_find_traits(lk_calibration *self);

/*
 * Returns the factor by which `image` contains the dark, measured at the dark's hot pixels. Returns
 * NaN unless they are well above the image's noise and detail.
 */
double lk_dark_scale_by_hot_pixels(const lk_calibration *self, lk_view image);

/*
 * Measures the factor of `lk_dark_scale_by_hot_pixels` from every pixel. This finds a fainter
 * pattern, but a few outliers can mislead it. Returns NaN if the factor is not significant.
 */
double lk_dark_scale_by_least_squares(const lk_calibration *self, lk_view image);

/*
 * Fails, with the cause in `error`, if the dark clearly does not belong to the raw `frame`. A
 * calibration without a dark always passes.
 */
bool lk_dark_check(const lk_calibration *self, lk_view frame, lk_error *error);
