#include "daemon/core/follow.h"

#include <stdlib.h>
#include <time.h>

#include "daemon/core/follow_shifts.h"

/* Two hosts' clocks, and the first frames that two cameras deliver, may be this far apart. */
static const double same_time_s = 1;

/* Cameras reuse their ids, so only a time can vouch for a lead that has waited longer. */
static const int64_t fresh_ns = 60 * LK_NS_PER_S;

void lk_lead_copy(lk_lead *to, const lk_lead *from)
{
    memcpy(to, from, offsetof(lk_lead, frames) + from->count * sizeof *from->frames);
}

void lk_leads_add(lk_leads *self, const lk_lead *lead, int64_t now_ns)
{
    struct lk_held_lead *held = &self->at[self->count++ % LK_LEADS_KEPT];
    lk_lead_copy(&held->lead, lead);
    held->came_ns = now_ns;
    held->used = false;
}

static const lk_slot *first_ranked(const lk_burst *burst)
{
    for (int i = 0; i < burst->count; i++)
        if (burst->slots[i].rank)
            return &burst->slots[i];
    return NULL;
}

bool lk_burst_would_follow(const lk_burst *burst)
{
    return burst->rules.follow[0] && !burst->keep_all && first_ranked(burst);
}

/* NaN if there is no time, which then is neither near another nor far from it. */
static double seconds_of(const char *time)
{
    struct tm parts = {0};
    const char *rest = time ? strptime(time, "%Y-%m-%dT%H:%M:%S", &parts) : NULL;
    return rest ? (double)timegm(&parts) + strtod(rest, NULL) : NAN;
}

static const char *find_fault(const lk_lead *lead, const lk_burst *burst, double apart_s)
{
    if (apart_s > same_time_s)
        return "the leader's burst differs in time";
    if (lead->count != burst->count)
        return "the leader's burst differs in length";
    return lead->ranked ? NULL : "the leader's burst is unranked";
}

static void take_verdicts(const lk_lead *lead, lk_burst *burst)
{
    for (int i = 0; i < burst->count; i++) {
        lk_slot *slot = &burst->slots[i];
        if (slot->rank) {
            slot->verdict = lead->frames[i].good ? LK_GOOD : LK_BAD;
            slot->reason = NULL;
        }
    }
}

bool lk_leads_apply(lk_leads *self, lk_burst *burst, int64_t now_ns)
{
    const lk_digest mark = first_ranked(burst)->digest;
    const double own_s = seconds_of(lk_burst_time(burst));
    struct lk_held_lead *found = NULL;
    double apart_s = NAN;

    /* The oldest that is free, unless a later one has the right time. */
    for (int64_t i = LK_MAX(self->count - LK_LEADS_KEPT, 0); i < self->count; i++) {
        struct lk_held_lead *held = &self->at[i % LK_LEADS_KEPT];
        if (strcmp(held->lead.id, burst->id) != 0 ||
            (held->used && !lk_digest_equal(held->used_by, mark)))
            continue;
        const double gap_s = fabs(seconds_of(held->lead.time) - own_s);
        if (gap_s <= same_time_s || (!found && now_ns - held->came_ns <= fresh_ns)) {
            found = held;
            apart_s = gap_s;
        }
        if (gap_s <= same_time_s)
            break;
    }
    if (!found)
        return false;

    burst->not_followed = find_fault(&found->lead, burst, apart_s);
    /*
     * A lead of another time may be from before the id was reused, with the right one yet to come.
     */
    if (apart_s > same_time_s)
        return false;
    found->used = true;
    found->used_by = mark;
    if (!burst->not_followed) {
        take_verdicts(&found->lead, burst);
        lk_follow_shifts(&found->lead, burst);
    }
    return true;
}
