/*
 * Keeps one day of one figure of a channel's bursts, such as their quality, in fixed memory. Each
 * second keeps only its lowest and highest value, so a burst may be added twice and in any order:
 * once from its event and once from its manifest. The caller must serialise access.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

enum { LK_HISTORY_S = 24 * 3600 };

/* A zeroed `lk_history` is empty. */
typedef struct lk_history {
    struct lk_history_slot {
        int64_t at_s;    /* since 1970 */
        float low, high; /* `low` is above `high` if no burst of that second had a value */
    } slots[LK_HISTORY_S];
} lk_history;

/* A `value` of NaN records a burst for which the figure is unknown. */
void lk_history_add(lk_history *self, int64_t at_s, double value);

/*
 * Returns the day up to `now_s` as a new object with `step_s` and a few hundred `points`. Each
 * point is [time, lowest, mean, highest], with three nulls if none of its bursts had a value.
 */
json_t *lk_history_to_json(const lk_history *self, int64_t now_s);
