/*
 * Holds a dark against other images from its sensor. Its hot pixels show in every image that still
 * has its dark, at that image's scale, and no such image lies far below it.
 */
#pragma once

#include "kernels/base/calibration.h"

/* Fills in a calibration's `dark_traits`, once its dark is there. */
void lk_dark_find_traits(lk_calibration *self);

/*
 * How many times the dark an image of its shape holds, going by its hot pixels. NaN unless they
 * stand clear of the image's noise and detail.
 */
double lk_dark_share_in(const lk_calibration *self, lk_view image);

/* The same from every pixel, which finds a fainter pattern but is misled by a few wild pixels. */
double lk_dark_share_by_least_squares(const lk_calibration *self, lk_view image);

/* Fails, with the cause, if the dark plainly is not that of a raw frame of its shape. */
bool lk_dark_check(const lk_calibration *self, lk_view frame, lk_error *error);
