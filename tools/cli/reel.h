/*
 * Reads bursts from files straight into the memory in which they are judged. If nobody wants their
 * pixels afterwards, frames take turns in a few places: fresh pages cost more than reading does.
 */
#pragma once

#include "daemon/core/memory.h"
#include "tools/cli/inputs.h"

typedef struct lk_reel lk_reel;

/* All is borrowed. */
typedef struct lk_reel_options {
    lk_inputs *inputs;
    lk_judge_options judge; /* with no limit to its patience */
    const lk_rules *rules;
    lk_memory_limit memory;
    bool keeps_pixels; /* and cards, for the caller to store */
} lk_reel_options;

/* The memory that a reel needs for this burst. */
size_t lk_reel_bytes(const lk_reel_options *options, const lk_input_burst *input);

lk_reel *lk_reel_new(const lk_reel_options *options, size_t memory_bytes, lk_error *error);
/* Accepts NULL. */
void lk_reel_free(lk_reel *self);

/* Reads a frame and starts measuring it. One that cannot be read is logged, and left missing. */
bool lk_reel_feed(lk_reel *self, const lk_input_burst *input, int index, lk_error *error);

/*
 * The burst that was fed, ranked, or NULL if no frame could be read. The caller frees it. Its
 * pixels last until the next is fed.
 */
lk_burst *lk_reel_finish(lk_reel *self);
