/* The good frames of a stored burst, and what one post-stage has made of each. */
#pragma once

#include <jansson.h>

#include "daemon/io/store/layout.h"
#include "kernels/post/ops.h"

typedef struct lk_roll_item {
    int index, rank;
    bool used; /* it has its product, or is in the stack */
    lk_shift shift;
    json_t *skipped; /* why, or NULL; the roll frees it */
} lk_roll_item;

typedef struct lk_roll {
    const lk_roll_item *reference; /* of the stack, once a frame is in it */
    bool has_stack;
    int count;
    lk_roll_item items[]; /* the best first */
} lk_roll;

/* NULL if out of memory. */
lk_roll *lk_roll_new(const json_t *manifest);
/* Accepts NULL. */
void lk_roll_free(lk_roll *self);

/* Forgets what was made of the frames. */
void lk_roll_clear(lk_roll *self);

/* The members of a `processed` event that tell of frames and files. NULL if out of memory. */
json_t *lk_roll_describe(const lk_roll *self, const lk_layout *layout, lk_stage stage,
                         const lk_address *address);
