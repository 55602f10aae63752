/*
 * A thread that does one errand at a time for its owner, who waits. That lets the errand run at
 * another priority, and be left behind if it does not end. A NULL deputy is the owner's own thread.
 */
#pragma once

#include <stdatomic.h>

#include "kernels/error.h"

typedef struct lk_deputy lk_deputy;

typedef bool lk_errand(void *context, lk_error *error);

/* A `lowly` one, and any thread that it starts, has the least claim on the CPU and the disks. */
lk_deputy *lk_deputy_start(const char *name, bool lowly, lk_error *error);
/* It must be free. Accepts NULL. */
void lk_deputy_stop(lk_deputy *self);

/* When the owner stops waiting. Zeroed, never. */
typedef struct lk_patience {
    int ms;
    const atomic_bool *stopping; /* a second after this is set */
} lk_patience;

/* An errand that is left behind goes on using its context until the deputy is free again. */
bool lk_deputy_run(lk_deputy *self, lk_errand *errand, void *context, lk_patience patience,
                   lk_error *error);

/* Whether it has no errand that was left behind. */
bool lk_deputy_is_free(lk_deputy *self, lk_error *error);

/* Whether any deputy of this process has one. Exit handlers could then hang, or pull it apart. */
bool lk_deputy_any_stuck(void);
