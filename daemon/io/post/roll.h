/* The good frames of a stored burst, and what one post-stage has made of each. */
#pragma once

#include <jansson.h>

#include "daemon/io/store/layout.h"
#include "kernels/post/ops.h"

typedef struct lk_roll_item {
    int index, rank;
    int group;         /* or LK_NO_GROUP, if the burst has only one */
    bool used;         /* it has its product, or is in the stack */
    bool is_reference; /* of its group's stack */
    bool has_stack;    /* set in a group's first item, once that group has one */
    bool placed;       /* by registration, so that it has a shift */
    lk_shift shift;
    json_t *skipped; /* why, or NULL; the roll frees it */
    bool is_intact;  /* it was skipped for no fault of its file */
} lk_roll_item;

typedef struct lk_roll {
    int count;
    lk_roll_item items[]; /* group after group, and in each the best first */
} lk_roll;

/* NULL if out of memory. */
lk_roll *lk_roll_new(const json_t *manifest);
/* Accepts NULL. */
void lk_roll_free(lk_roll *self);

/* The place after the last item of the group that starts at `first`. */
int lk_roll_group_end(const lk_roll *self, int first);

/* Forgets what was made of the frames from that place on. */
void lk_roll_clear(lk_roll *self, int first);

/* The members of a `processed` event that tell of frames and files. NULL if out of memory. */
json_t *lk_roll_describe(const lk_roll *self, const lk_layout *layout, lk_stage stage,
                         const lk_address *address);
