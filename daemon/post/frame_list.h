/* The good frames of a stored burst, and what one post-stage has made of each. */
#pragma once

#include <jansson.h>

#include "daemon/archive/layout.h"
#include "kernels/base/post_ops.h"

typedef struct lk_frame_list_item {
    int index, rank;
    int group;         /* or LK_NO_GROUP, if the burst has only one */
    bool used;         /* it has its product, or is in the stack */
    bool is_reference; /* of its group's stack */
    bool has_stack;    /* set in a group's first item, once that group has one */
    bool placed;       /* by registration, so that it has a shift */
    lk_shift shift;
    json_t *skipped; /* why, or NULL; the roll frees it */
    bool is_intact;  /* it was skipped for no fault of its file */
} lk_frame_list_item;

typedef struct lk_frame_list {
    int count;
    lk_frame_list_item items[]; /* group after group, and in each the best first */
} lk_frame_list;

/* NULL if out of memory. */
lk_frame_list *lk_frame_list_new(const json_t *manifest);
/* Accepts NULL. */
void lk_frame_list_free(lk_frame_list *self);

/* The place after the last item of the group that starts at `first`. */
int lk_frame_list_group_end(const lk_frame_list *self, int first);

/* Forgets what was made of the frames from that place on. */
void lk_frame_list_clear(lk_frame_list *self, int first);

/* The members of a `processed` event that tell of frames and files. NULL if out of memory. */
json_t *lk_frame_list_describe(const lk_frame_list *self, const lk_layout *layout, lk_stage stage,
                               const lk_address *address);
