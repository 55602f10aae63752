/*
 * Reads bursts from files straight into the memory in which they are judged. If nobody wants their
 * pixels afterwards, frames take turns in a few places: fresh pages cost more than reading does.
 */
#pragma once

#include "daemon/pipeline/memory_budget.h"
#include "tools/lucky/input/inputs.h"

typedef struct lk_file_source lk_file_source;

/* All is borrowed. */
typedef struct lk_file_source_options {
    lk_inputs *inputs;
    lk_ranker_options judge; /* with no limit to its patience */
    const lk_channel_params *params;
    lk_memory_limit memory;
    bool keeps_pixels; /* and cards, for the caller to store */
} lk_file_source_options;

/* The memory that a reel needs for this burst. */
size_t lk_file_source_bytes(const lk_file_source_options *options, const lk_input_burst *input);

lk_file_source *lk_file_source_new(const lk_file_source_options *options, size_t memory_bytes,
                                   lk_error *error);
/* Accepts NULL. */
void lk_file_source_free(lk_file_source *self);

/* Reads a frame and starts measuring it. One that cannot be read is logged, and left missing. */
bool lk_file_source_feed(lk_file_source *self, const lk_input_burst *input, int index,
                         lk_error *error);

/*
 * The burst that was fed, ranked, or NULL if no frame could be read. The caller frees it. Its
 * pixels last until the next is fed.
 */
lk_burst *lk_file_source_finish(lk_file_source *self);
