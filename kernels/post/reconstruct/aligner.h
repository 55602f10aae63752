/*
 * Keeps a list of `lk_aligned_frame`s for one colour (frame_reader.h) in the back end's memory,
 * each with its shift in whole pixels. It finds the shifts that ranking could not, and corrects all
 * of them so that the frames' brightest speckles coincide. In poor seeing, the shifts from ranking
 * may follow the centre of the blur instead, which leaves the mean no fine detail for the tiles to
 * start from. tiles.h defines subsets.
 *
 * Only one thread at a time may use an aligner. A function that fails returns false or NULL.
 */
#pragma once

#include "kernels/post/frame_set.h"
#include "kernels/post/reconstruct/tiles.h"

typedef struct lk_aligner lk_aligner;

lk_aligner *lk_aligner_new(lk_backend *backend, lk_error *error);
/* `self` may be NULL. */
void lk_aligner_free(lk_aligner *self);

/* The list, subset after subset. Its address never changes. */
const lk_aligned_frame *lk_aligner_frames(const lk_aligner *self);

/*
 * Fills the list from `set`, for one `colour`, whose pixels lie `step` apart. `brightness` has an
 * element for each frame. It and `set` must last while the list is in use.
 */
bool lk_aligner_begin(lk_aligner *self, const lk_frame_set *set,
                      lk_brightness (*brightness)[LK_BAYER_COLOURS], int colour, int step,
                      lk_error *error);

/* The rectangles in which frames of `shape` are correlated. They should have detail. */
typedef struct lk_aligned_places {
    lk_shape shape;
    const lk_rect *at;
    int count;
} lk_aligned_places;

/*
 * Copies `given`, but for a shift that is NaN writes a guess from the frames near it in time.
 * Returns how many it guessed.
 */
int lk_guess_shifts(const lk_shift *given, int count, lk_shift *guessed);

/*
 * Looks for those frames of one subset whose `shifts` are NaN, around the guesses that the listed
 * set has for them, and writes what it finds. A frame that does not show the others' scene stays
 * NaN. `shifts` is by frame, and `tiles` has begun to work on the list.
 */
bool lk_aligner_place(lk_aligner *self, lk_tiles *tiles, lk_aligned_places places, int subset,
                      lk_shift *shifts, lk_error *error);

/* Corrects the shifts of one subset in the list, which `tiles` has begun to work on. */
bool lk_aligner_correct(lk_aligner *self, lk_tiles *tiles, lk_aligned_places places, int subset,
                        lk_error *error);
