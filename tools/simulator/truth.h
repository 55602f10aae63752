/*
 * The true conditions of a simulated frame, and their output as FITS cards or as a FITS table. Any
 * thread may call these functions.
 */
#pragma once

#include "kernels/base/error.h"
#include "tools/simulator/conditions.h"

enum { LK_TRUTH_CARDS_SIZE = 640 };

/* If the seeing varies across the field, `strehl` and the shifts are means weighted by light. */
typedef struct lk_truth {
    double strehl, d_over_r0;
    double shift_x, shift_y; /* in pixels, toward higher columns and rows */
    double transmission;     /* the share of the light that reaches the sensor */
    lk_glitch_kind glitch;
} lk_truth;

/* Writes the truth as the JSON text of a frame's `cards`. */
void lk_truth_cards(const lk_truth *self, char cards[LK_TRUTH_CARDS_SIZE]);

/* Appends a table named TRUTH, with a row for each frame, to the complete FITS file `fd`. */
bool lk_truth_append(int fd, const lk_truth *frames, int count, lk_error *error);
