/* What really happened in a frame, and its two written forms. */
#pragma once

#include "kernels/base/error.h"
#include "tools/simulator/conditions.h"

enum { LK_TRUTH_CARDS_SIZE = 640 };

/* Where the seeing varies across the field, the Strehl ratio and shift are means, by light. */
typedef struct lk_truth {
    double strehl, d_over_r0;
    double shift_x, shift_y; /* in pixels, toward higher columns and rows */
    double transmission;
    lk_glitch_kind glitch;
} lk_truth;

/* As the JSON text of a frame's `cards`. */
void lk_truth_cards(const lk_truth *self, char cards[LK_TRUTH_CARDS_SIZE]);

/* Appends a table named TRUTH, a row to a frame, to a whole FITS file. */
bool lk_truth_append(int fd, const lk_truth *frames, int count, lk_error *error);
