/*
 * Keeps one day of a channel's burst quality, in fixed memory. Each second keeps only its lowest
 * and highest value, so a burst may be added twice and in any order: once from its event and once
 * from its manifest. The caller must serialise access.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

enum { LK_HISTORY_S = 24 * 3600 };

/* A zeroed `lk_history` is empty. */
typedef struct lk_history {
    struct lk_history_slot {
        int64_t at_s; /* since 1970 */
        float low, high;
    } slots[LK_HISTORY_S];
} lk_history;

void lk_history_add(lk_history *self, int64_t at_s, double quality);

/*
 * Returns the day up to `now_s` as a new object with `step_s` and a few hundred `points`. Each
 * point is [time, lowest, mean, highest].
 */
json_t *lk_history_to_json(const lk_history *self, int64_t now_s);
