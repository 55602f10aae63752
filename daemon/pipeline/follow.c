#include "daemon/pipeline/follow.h"

#include "daemon/pipeline/follow_shifts.h"

/* Two hosts' clocks, and the first frames that two cameras deliver, may be this far apart. */
static const double same_time_s = 1;

/* Times this near are one, even if all frames of a burst bear the same, which hides its span. */
static const double trigger_jitter_s = 0.05;

/* Cameras reuse their ids, so only a time can vouch for a lead that has waited longer. */
static const int64_t fresh_ns = 60 * LK_NS_PER_S;

/* A leader that lacks more than this share of the follower's frames has paused, or was aborted. */
static const double most_lacking_share = 0.25;

static const char leader_is_unranked[] = "the leader's burst is unranked";

void lk_leader_choice_copy(lk_leader_choice *to, const lk_leader_choice *from)
{
    memcpy(to, from, offsetof(lk_leader_choice, frames) + from->count * sizeof *from->frames);
}

void lk_leader_choices_add(lk_leader_choices *self, const lk_leader_choice *lead, int64_t now_ns)
{
    struct lk_received_choice *held = &self->at[self->count++ % LK_LEADER_CHOICES_KEPT];
    lk_leader_choice_copy(&held->lead, lead);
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
    return burst->params.follow[0] && !burst->keep_all && first_ranked(burst);
}

/* How many of the burst's ranked frames the leader has not got, as a share of them. */
static double lacking_share(const lk_leader_choice *lead, const lk_burst *burst)
{
    int ranked = 0, lacking = 0;
    for (int i = 0; i < LK_MIN(burst->count, lead->count); i++) {
        ranked += burst->slots[i].rank > 0;
        lacking += burst->slots[i].rank > 0 && lead->frames[i].missing;
    }
    return (double)lacking / LK_MAX(ranked, 1);
}

static const char *find_fault(const lk_leader_choice *lead, const lk_burst *burst)
{
    if (lead->count != burst->count)
        return "the leader's burst differs in length";
    if (!lead->ranked)
        return leader_is_unranked;
    return lacking_share(lead, burst) > most_lacking_share ? "the leader's burst is cut short"
                                                           : NULL;
}

static void take_verdicts(const lk_leader_choice *lead, lk_burst *burst)
{
    for (int i = 0; i < burst->count; i++) {
        lk_slot *slot = &burst->slots[i];
        if (slot->rank) {
            slot->verdict = lead->frames[i].good ? LK_GOOD : LK_BAD;
            slot->reason = NULL;
        }
    }
}

/* How sure it is that a lead is the burst's own, from not at all up. */
typedef enum match {
    NO_MATCH,
    OTHER_TIME, /* the id is right, but may be from before it was used again */
    NEAR_TIME,  /* a neighbour of the right one might be as near */
    SAME_ID,    /* and one of the two has no time */
    SAME_TIME,
    SAME_ID_AND_TIME
} match;

typedef struct candidate {
    struct lk_received_choice *held;
    match match;
    double apart_s;
} candidate;

/* One camera's bursts do not overlap, so only one can begin within half of this one's span. */
static match match_of(bool same_id, bool fresh, double apart_s, double span_s)
{
    const double sure_s = span_s > 0 ? span_s / 2 : trigger_jitter_s;
    if (apart_s <= same_time_s)
        return same_id ? SAME_ID_AND_TIME : apart_s <= sure_s ? SAME_TIME : NEAR_TIME;
    if (!same_id || !fresh)
        return NO_MATCH;
    return isnan(apart_s) ? SAME_ID : OTHER_TIME;
}

/* A burst that was paused comes again with more frames, and is known by those that it had. */
static bool is_free_for(const struct lk_received_choice *held, const lk_burst *burst)
{
    return !held->used || (held->used_index < burst->count &&
                           lk_digest_equal(burst->slots[held->used_index].digest, held->used_by));
}

/* Of equal ones the oldest, unless the later is the same burst ranked again. */
static bool is_better(const candidate *later, const candidate *earlier)
{
    if (later->match != earlier->match)
        return later->match > earlier->match;
    return later->match != NO_MATCH &&
           (later->apart_s < earlier->apart_s ||
            strcmp(later->held->lead.name, earlier->held->lead.name) == 0);
}

static candidate find_lead(lk_leader_choices *self, const lk_burst *burst, int64_t now_ns)
{
    const double start_s = lk_time_seconds(lk_burst_time(burst));
    const double span_s = lk_time_seconds(lk_burst_end_time(burst)) - start_s;
    candidate best = {0};
    for (int64_t i = LK_MAX(self->count - LK_LEADER_CHOICES_KEPT, 0); i < self->count; i++) {
        candidate each = {.held = &self->at[i % LK_LEADER_CHOICES_KEPT]};
        const lk_leader_choice *lead = &each.held->lead;
        if (!is_free_for(each.held, burst))
            continue;
        each.apart_s = fabs(lk_time_seconds(lead->time) - start_s);
        each.match = match_of(strcmp(lead->id, burst->id) == 0,
                              each.held->used || now_ns - each.held->came_ns <= fresh_ns,
                              each.apart_s, span_s);
        if (is_better(&each, &best))
            best = each;
    }
    return best;
}

/* With its earlier rankings, which no other burst may take either. */
static void mark_used(lk_leader_choices *self, const struct lk_received_choice *chosen,
                      const lk_burst *burst)
{
    const lk_slot *mark = first_ranked(burst);
    for (struct lk_received_choice *held = self->at;
         held < self->at + LK_MIN(self->count, LK_LEADER_CHOICES_KEPT); held++) {
        if (strcmp(held->lead.name, chosen->lead.name) != 0 || held->came_ns > chosen->came_ns ||
            (held->used && held != chosen))
            continue;
        held->used = true;
        held->used_index = (int)(mark - burst->slots);
        held->used_by = mark->digest;
    }
}

bool lk_leader_choices_apply(lk_leader_choices *self, lk_burst *burst, int64_t now_ns,
                             bool last_chance)
{
    const candidate found = find_lead(self, burst, now_ns);
    if (found.match == OTHER_TIME)
        burst->not_followed = "the leader's burst differs in time";
    if (found.match < NEAR_TIME)
        return false;

    /* If the cameras paused, the leader may be about to rank the rest of its burst too. */
    const lk_leader_choice *lead = &found.held->lead;
    const double lacking = lacking_share(lead, burst);
    const bool may_grow = lacking > (found.held->used ? 0 : most_lacking_share);
    if (!last_chance && (found.match == NEAR_TIME || may_grow))
        return false;

    mark_used(self, found.held, burst);
    burst->not_followed = find_fault(lead, burst);
    if (!burst->not_followed) {
        take_verdicts(lead, burst);
        lk_follow_shifts(lead, burst);
    }
    return true;
}

bool lk_burst_failed_to_follow(const lk_burst *burst)
{
    return lk_burst_would_follow(burst) && burst->not_followed &&
           burst->not_followed != leader_is_unranked;
}
