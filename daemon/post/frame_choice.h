/*
 * What the stages that combine a group's frames have in common: the choice of a reference frame, of
 * the frames that go in and of how far each is moved, and the cards that describe the result. A
 * stack and a reconstruction of one group are therefore aligned with each other. Only the job's
 * thread may use a choice, and it must not be moved.
 */
#pragma once

#include "daemon/post/registration.h"
#include "daemon/post/stage.h"

/* Zero it for each group. */
typedef struct lk_frame_choice {
    /* These are valid once `is_done`. The other frames of the group have a `skip_reason`. */
    bool is_done;
    lk_post_frame *reference; /* NULL if no frame can be read; it is the frame that was read last */
    json_t *reference_cards;
    lk_post_frame *
        *by_time; /* the frames that go in; those that are placed have a `shift` from the product */
    int count;

    lk_exposures exposures; /* The stage adds each frame that it uses. */

    lk_stage_context *context;
    lk_registration *registration; /* while it finds the shifts that the manifest lacks */
} lk_frame_choice;

/* Reads at most about one frame of the context's current group. Repeat until `is_done`. */
bool lk_frame_choice_step(lk_frame_choice *self, lk_stage_context *context, lk_error *error);

#define LK_NOT_PLACED "registration could not place it"

/* Leaves an undamaged frame out of the product. Fails only for lack of memory. */
bool lk_frame_choice_leave_out(lk_post_frame *frame, const char *reason, lk_error *error);

/*
 * Call it once, when the product is ready. It records the reference in the result, and warns of the
 * frames that were left out. Returns the product's cards, whose last SOLARNET processing step is
 * `step`, or NULL if out of memory.
 */
json_t *lk_frame_choice_finish(lk_frame_choice *self, const char *step);

void lk_frame_choice_release(lk_frame_choice *self);
