/*
 * Follows an evolving scene through a series of images, such as a day's stacks. Each image's
 * gradients are correlated with a fading mean of those before it. Strong gradients count little
 * more than ordinary ones, so that a field stop's edge does not hold the shift at zero. Ranking's
 * registration does not serve, since it takes the scene to be constant. One thread at a time may
 * use a tracker, and no other may be planning an FFT.
 */
#pragma once

#include "kernels/base/error.h"
#include "kernels/base/post_ops.h"

typedef struct lk_scene_tracker lk_scene_tracker;

lk_scene_tracker *lk_scene_tracker_new(lk_shape shape, lk_error *error);
/* Accepts NULL. */
void lk_scene_tracker_free(lk_scene_tracker *self);

/*
 * Takes the next image, which it overwrites, and gives how far its scene lies from the first
 * image's. Returns false if it does not match those before it; `shift` is then the latest known.
 */
bool lk_scene_tracker_add(lk_scene_tracker *self, float *image, lk_shift *shift);
