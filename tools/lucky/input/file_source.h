/*
 * Reads bursts from files straight into the memory in which they are ranked. Unless the caller
 * wants the pixels afterwards, the frames share a small ring of buffers, because touching fresh
 * pages costs more than reading does. One thread at a time may use an `lk_file_source`.
 */
#pragma once

#include "daemon/pipeline/memory_budget.h"
#include "tools/lucky/input/inputs.h"

typedef struct lk_file_source lk_file_source;

/* The file source borrows everything that these point to. */
typedef struct lk_file_source_options {
    /* Works like `lk_inputs_read`. The Python package reads arrays through this. */
    bool (*read)(void *context, const lk_input_burst *input, int index, void *pixels,
                 lk_frame *frame);
    /* Is told of a frame whose pixels were different when it was read a second time. */
    void (*on_changed)(void *context, const lk_frame *frame);
    void *context;

    lk_ranker_options ranker; /* must have no time limit */
    const lk_channel_params *params;
    lk_memory_limit memory;
    bool keeps_pixels; /* keeps every frame's pixels and cards, for the caller to store */
} lk_file_source_options;

/* Returns the `memory_bytes` that a file source needs for `input`. */
size_t lk_file_source_bytes(const lk_file_source_options *options, const lk_input_burst *input);

lk_file_source *lk_file_source_new(const lk_file_source_options *options, size_t memory_bytes,
                                   lk_error *error);
/* Accepts NULL. */
void lk_file_source_free(lk_file_source *self);

/*
 * Reads frame `index` of `input` and starts measuring it. An unreadable frame is logged and left
 * missing, which is not a failure. Fails if there is not enough memory for the burst.
 */
bool lk_file_source_read_frame(lk_file_source *self, const lk_input_burst *input, int index,
                               lk_error *error);

/*
 * Ranks and returns the burst, or returns NULL if none of its frames could be read. The caller
 * releases the burst. Its pixels are valid until the next frame is read.
 */
lk_burst *lk_file_source_finish(lk_file_source *self);
