#include "tools/monitor/history.h"

#include <math.h>

#include "kernels/base/common.h"

enum { MAX_POINTS = 300 }; /* about as many as the chart can show */

void lk_history_add(lk_history *self, int64_t at_s, double value)
{
    if (at_s <= 0)
        return;
    struct lk_history_slot *slot = &self->slots[at_s % LK_HISTORY_S];
    if (slot->at_s != at_s)
        *slot = (struct lk_history_slot){at_s, INFINITY, -INFINITY};
    slot->low = fminf(slot->low, (float)value);
    slot->high = fmaxf(slot->high, (float)value);
}

static const struct lk_history_slot *slot_at(const lk_history *self, int64_t at_s)
{
    if (at_s <= 0 || self->slots[at_s % LK_HISTORY_S].at_s != at_s)
        return NULL;
    return &self->slots[at_s % LK_HISTORY_S];
}

static double rounded(double value)
{
    return round(value * 1e4) / 1e4;
}

/* Returns NULL if no burst was stored from `from_s` to `to_s`. */
static json_t *point(const lk_history *self, int64_t from_s, int64_t to_s)
{
    double low = INFINITY, high = -INFINITY, sum = 0;
    int64_t count = 0, time_sum = 0, unknown_s = 0;
    for (int64_t at_s = from_s; at_s <= to_s; at_s++) {
        const struct lk_history_slot *slot = slot_at(self, at_s);
        if (!slot)
            continue;
        if (slot->low > slot->high) {
            unknown_s = at_s;
            continue;
        }
        low = fmin(low, slot->low);
        high = fmax(high, slot->high);
        sum += (slot->low + slot->high) / 2;
        time_sum += at_s;
        count++;
    }
    if (count == 0)
        return unknown_s ? json_pack("[I, n, n, n]", (json_int_t)unknown_s) : NULL;
    return json_pack("[I, f, f, f]", (json_int_t)(time_sum / count), rounded(low),
                     rounded(sum / (double)count), rounded(high));
}

json_t *lk_history_to_json(const lk_history *self, int64_t now_s)
{
    int64_t first_s = now_s - LK_HISTORY_S + 1;
    while (first_s < now_s && !slot_at(self, first_s))
        first_s++;

    /* Steps are round and start at round times, so that the curve holds still as time passes. */
    static const int steps_s[] = {1, 2, 5, 10, 20, 30, 60, 120, 180, LK_HISTORY_S / MAX_POINTS};
    const int *step_s = steps_s;
    while (*step_s * MAX_POINTS <= now_s - first_s)
        step_s++;

    json_t *points = json_array();
    for (int64_t at_s = first_s - first_s % *step_s; at_s <= now_s; at_s += *step_s)
        json_array_append_new(
            points, point(self, LK_MAX(at_s, first_s), LK_MIN(at_s + *step_s - 1, now_s)));
    return json_pack("{s:i, s:o}", "step_s", *step_s, "points", points);
}
