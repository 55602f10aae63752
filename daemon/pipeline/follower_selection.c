#include "daemon/pipeline/follower_selection.h"

#include <stdlib.h>

#include "daemon/pipeline/follower_orientation.h"
#include "daemon/pipeline/statistics.h"

static const struct {
    /* Two hosts' clocks, and the first frames that two cameras deliver, may be this far apart. */
    double same_time_s;
    /*
     * If all frames of a burst bear the same time, its span is unknown, and starts this close are
     * surely the same.
     */
    double trigger_jitter_s;
    /* Cameras reuse their ids, so an older choice is matched only by its time. */
    int64_t max_id_age_ns;
    /* A leader that lacks over this share of the follower's frames has paused or was aborted. */
    double max_missing_share;
    /* Two cameras whose shifts differ by more than this rms are taken to see other motion. */
    double max_mismatch_pixels;
    /* With less motion than this, the cameras are assumed to be oriented alike. */
    double prior_motion_pixels;
} limits = {
    .same_time_s = 1,
    .trigger_jitter_s = 0.05,
    .max_id_age_ns = 60 * LK_NS_PER_S,
    .max_missing_share = 0.25,
    .max_mismatch_pixels = 1,
    .prior_motion_pixels = 0.5,
};

static const char leader_is_unranked[] = "the leader's burst is unranked";

void lk_leader_choices_add(lk_leader_choices *self, const lk_leader_choice *choice, int64_t now_ns)
{
    struct lk_received_choice *entry = &self->at[self->count++ % LK_LEADER_CHOICES_KEPT];
    /* Only `count` frames are copied, so the rest of `frames` is never paged in. */
    memcpy(&entry->choice, choice,
           offsetof(lk_leader_choice, frames) + choice->count * sizeof *choice->frames);
    entry->received_ns = now_ns;
    entry->used = false;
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

/* Returns the share of the burst's ranked frames that the leader is missing. */
static double missing_share(const lk_leader_choice *choice, const lk_burst *burst)
{
    int ranked = 0, missing = 0;
    for (int i = 0; i < LK_MIN(burst->count, choice->count); i++) {
        ranked += burst->slots[i].rank > 0;
        missing += burst->slots[i].rank > 0 && choice->frames[i].missing;
    }
    return (double)missing / LK_MAX(ranked, 1);
}

/* Returns why `burst` cannot follow `choice`, or NULL if it can. */
static const char *find_mismatch(const lk_leader_choice *choice, const lk_burst *burst)
{
    if (choice->count != burst->count)
        return "the leader's burst differs in length";
    if (!choice->ranked)
        return leader_is_unranked;
    return missing_share(choice, burst) > limits.max_missing_share
               ? "the leader's burst is cut short"
               : NULL;
}

static void copy_verdicts(const lk_leader_choice *choice, lk_burst *burst)
{
    for (int i = 0; i < burst->count; i++) {
        lk_slot *slot = &burst->slots[i];
        if (slot->rank) {
            slot->verdict = choice->frames[i].good ? LK_GOOD : LK_BAD;
            slot->reason = NULL;
        }
    }
}

/* One group of the follower. A pair is a frame that both cameras have placed. */
typedef struct pairing {
    const lk_leader_choice *choice;
    lk_burst *burst;
    const int *indices; /* The indices of the group's ranked frames. */
    int count;
    int reference; /* The index of the leader's reference frame. */

    int pairs;
    /* The pairs' mean shifts in each camera, and the sums of products of the centred shifts. */
    double leader[2], own[2];
    double leader_leader[2][2], own_leader[2][2];
    double mismatch; /* The sum of squared differences between the two cameras' centred shifts. */
} pairing;

/*
 * Returns whether the leader's shift for the frame at `index` can be compared with that of its
 * reference frame.
 */
static bool has_leader_shift(const pairing *self, int index)
{
    const lk_leader_choice_frame *frames = self->choice->frames;
    return frames[index].alignment.placed && frames[index].group == frames[self->reference].group;
}

static bool read_pair(const pairing *self, int index, double leader[2], double own[2])
{
    const lk_alignment a = self->choice->frames[index].alignment,
                       b = self->burst->slots[index].alignment;
    leader[0] = a.rows, leader[1] = a.cols;
    own[0] = b.rows, own[1] = b.cols;
    return has_leader_shift(self, index) && b.placed;
}

static void sum_pairs(pairing *self)
{
    double leader[2], own[2];
    for (int k = 0; k < self->count; k++) {
        if (!read_pair(self, self->indices[k], leader, own))
            continue;
        self->pairs++;
        for (int i = 0; i < 2; i++) {
            self->leader[i] += (leader[i] - self->leader[i]) / self->pairs;
            self->own[i] += (own[i] - self->own[i]) / self->pairs;
        }
    }
    for (int k = 0; k < self->count; k++) {
        if (!read_pair(self, self->indices[k], leader, own))
            continue;
        for (int i = 0; i < 2; i++) {
            self->mismatch += pow(own[i] - self->own[i] - (leader[i] - self->leader[i]), 2);
            for (int j = 0; j < 2; j++) {
                self->leader_leader[i][j] +=
                    (leader[i] - self->leader[i]) * (leader[j] - self->leader[j]);
                self->own_leader[i][j] += (own[i] - self->own[i]) * (leader[j] - self->leader[j]);
            }
        }
    }
}

/*
 * Estimates where the follower's scene lay at the moment of the leader's reference frame. It fits a
 * linear map from the leader's shifts to the follower's, since the cameras may be mirrored, rotated
 * or of different scales.
 */
static lk_alignment infer_origin(const pairing *self)
{
    const lk_alignment target = self->choice->frames[self->reference].alignment;
    const double prior = limits.prior_motion_pixels * limits.prior_motion_pixels;
    const double a = self->leader_leader[0][0] + prior, b = self->leader_leader[0][1],
                 d = self->leader_leader[1][1] + prior;
    const double down = target.rows - self->leader[0], across = target.cols - self->leader[1];
    const double solved[2] = {(d * down - b * across) / (a * d - b * b),
                              (a * across - b * down) / (a * d - b * b)};
    double origin[2];
    for (int i = 0; i < 2; i++)
        origin[i] = self->own[i] + self->own_leader[i][0] * solved[0] +
                    self->own_leader[i][1] * solved[1] + prior * solved[i];
    return (lk_alignment){.placed = true, .rows = (float)origin[0], .cols = (float)origin[1]};
}

static lk_orientation find_orientation(const pairing *self)
{
    int candidates[LK_MAX_FRAMES], count = 0, indices[LK_ORIENTATION_MAX_FRAMES];
    lk_alignment shifts[LK_ORIENTATION_MAX_FRAMES];
    for (int k = 0; k < self->count; k++)
        if (has_leader_shift(self, self->indices[k]))
            candidates[count++] = self->indices[k];
    count = lk_sample_from(candidates, count, LK_ORIENTATION_MAX_FRAMES, indices);
    for (int k = 0; k < count; k++)
        shifts[k] = self->choice->frames[indices[k]].alignment;
    return lk_find_orientation(self->burst, indices, shifts, count);
}

/*
 * Returns whether the group should use the leader's shifts, because it placed under half of its own
 * frames, and then sets `orientation`. If the frames show no orientation, the cameras must agree in
 * shape and in the motion that both measured.
 */
static bool uses_leader_shifts(const pairing *self, lk_orientation *orientation)
{
    int placed = 0;
    for (int k = 0; k < self->count; k++)
        placed += self->burst->slots[self->indices[k]].alignment.placed;
    if (2 * placed >= self->count)
        return false;
    *orientation = find_orientation(self);
    return orientation->is_measured ||
           (lk_shape_equal(self->choice->shape, self->burst->format.shape) &&
            self->mismatch <= pow(limits.max_mismatch_pixels, 2) * LK_MAX(self->pairs - 1, 1));
}

static void rebase_group(pairing *self)
{
    const lk_leader_choice_frame *leader = self->choice->frames;
    lk_slot *slots = self->burst->slots;
    sum_pairs(self);
    lk_orientation orientation;
    const bool uses_leader = uses_leader_shifts(self, &orientation);
    const lk_slot *own_reference = &slots[self->reference];
    const bool has_own_reference = own_reference->rank && own_reference->alignment.placed &&
                                   own_reference->group == slots[self->indices[0]].group;
    if (!uses_leader && !has_own_reference && self->pairs == 0)
        return;
    const lk_alignment origin = uses_leader
                                    ? lk_orient(&orientation, leader[self->reference].alignment)
                                : has_own_reference ? own_reference->alignment
                                                    : infer_origin(self);
    for (const int *index = self->indices; index < self->indices + self->count; index++) {
        lk_slot *slot = &slots[*index];
        if (uses_leader) {
            slot->alignment = lk_orient(&orientation, leader[*index].alignment);
            slot->alignment.placed = has_leader_shift(self, *index);
        }
        slot->alignment.rows -= origin.rows;
        slot->alignment.cols -= origin.cols;
        slot->is_relative_to_leader = true;
        slot->reference = self->reference;
    }
}

/* Writes the index of the best placed good frame in each of the leader's groups, or -1. */
static void find_references(const lk_leader_choice *choice, int *references)
{
    for (int group = 0; group < choice->count; group++)
        references[group] = -1;
    for (int i = 0; i < choice->count; i++) {
        const lk_leader_choice_frame *frame = &choice->frames[i];
        int *best = &references[frame->group];
        if (frame->good && frame->alignment.placed &&
            (*best < 0 || frame->rank < choice->frames[*best].rank))
            *best = i;
    }
}

static int by_group(const void *left, const void *right, void *burst)
{
    const lk_slot *slots = ((const lk_burst *)burst)->slots;
    const int i = *(const int *)left, j = *(const int *)right;
    return slots[i].group != slots[j].group ? slots[i].group - slots[j].group : i - j;
}

/*
 * Makes the shifts of each group count from where its scene lay at the moment of the leader's
 * reference frame. A group that is too faint to place its own frames may get the leader's shifts,
 * mirrored, rotated and scaled as its frames show. `burst` must have the length of `choice`.
 */
static void rebase_shifts(const lk_leader_choice *choice, lk_burst *burst)
{
    int references[LK_MAX_FRAMES], indices[LK_MAX_FRAMES], ranked = 0;
    find_references(choice, references);
    for (int i = 0; i < burst->count; i++)
        if (burst->slots[i].rank)
            indices[ranked++] = i;
    qsort_r(indices, ranked, sizeof *indices, by_group, burst);

    /* A group that spans several of the leader's uses the first of them that has a reference. */
    for (int first = 0, end = 0; first < ranked; first = end) {
        const int group = burst->slots[indices[first]].group;
        int reference = -1;
        for (; end < ranked && burst->slots[indices[end]].group == group; end++)
            if (reference < 0 && choice->frames[indices[end]].rank)
                reference = references[choice->frames[indices[end]].group];
        if (reference >= 0)
            rebase_group(
                &(pairing){choice, burst, indices + first, end - first, .reference = reference});
    }
}

void lk_burst_follow(lk_burst *burst, const lk_leader_choice *choice)
{
    burst->not_followed = find_mismatch(choice, burst);
    if (!burst->not_followed) {
        copy_verdicts(choice, burst);
        rebase_shifts(choice, burst);
    }
}

const char *lk_burst_why_not_followed(const lk_burst *burst)
{
    return lk_burst_would_follow(burst) ? "the leader's burst never came"
           : burst->keep_all            ? "every frame is being kept"
                                        : "none of its own frames has a rank";
}

/* How well a choice matches a burst, from worst to best. */
typedef enum match {
    NO_MATCH,
    OTHER_TIME, /* Only the id matches, and it may have been reused. */
    NEAR_TIME,  /* The time is near, but that of the next burst might be as near. */
    SAME_ID,    /* The id matches, and one of the two has no time. */
    SAME_TIME,
    SAME_ID_AND_TIME
} match;

typedef struct candidate {
    struct lk_received_choice *entry;
    match match;
    double apart_s;
} candidate;

/* One camera's bursts do not overlap, so only one can begin within half of this burst's span. */
static match match_of(bool same_id, bool is_recent, double apart_s, double span_s)
{
    const double sure_s = span_s > 0 ? span_s / 2 : limits.trigger_jitter_s;
    if (apart_s <= limits.same_time_s)
        return same_id ? SAME_ID_AND_TIME : apart_s <= sure_s ? SAME_TIME : NEAR_TIME;
    if (!same_id || !is_recent)
        return NO_MATCH;
    return isnan(apart_s) ? SAME_ID : OTHER_TIME;
}

/*
 * A choice serves one burst. But a paused burst comes again with more frames, and is recognised by
 * a frame that it already had.
 */
static bool is_free_for(const struct lk_received_choice *entry, const lk_burst *burst)
{
    return !entry->used ||
           (entry->used_index < burst->count &&
            lk_digest_equal(burst->slots[entry->used_index].digest, entry->used_digest));
}

/* Of two equal matches the older wins, unless the later one is the same burst ranked again. */
static bool is_better(const candidate *later, const candidate *earlier)
{
    if (later->match != earlier->match)
        return later->match > earlier->match;
    return later->match != NO_MATCH &&
           (later->apart_s < earlier->apart_s ||
            strcmp(later->entry->choice.name, earlier->entry->choice.name) == 0);
}

static candidate find_choice(lk_leader_choices *self, const lk_burst *burst, int64_t now_ns)
{
    const double start_s = lk_time_seconds(lk_burst_time(burst));
    const double span_s = lk_time_seconds(lk_burst_end_time(burst)) - start_s;
    candidate best = {0};
    for (int64_t i = LK_MAX(self->count - LK_LEADER_CHOICES_KEPT, 0); i < self->count; i++) {
        candidate each = {.entry = &self->at[i % LK_LEADER_CHOICES_KEPT]};
        const lk_leader_choice *choice = &each.entry->choice;
        if (!is_free_for(each.entry, burst))
            continue;
        each.apart_s = fabs(lk_time_seconds(choice->time) - start_s);
        each.match =
            match_of(strcmp(choice->id, burst->id) == 0,
                     each.entry->used || now_ns - each.entry->received_ns <= limits.max_id_age_ns,
                     each.apart_s, span_s);
        if (is_better(&each, &best))
            best = each;
    }
    return best;
}

/*
 * Marks `chosen` as used, along with earlier rankings of the same burst, which no other burst may
 * take either.
 */
static void mark_used(lk_leader_choices *self, const struct lk_received_choice *chosen,
                      const lk_burst *burst)
{
    const lk_slot *mark = first_ranked(burst);
    for (struct lk_received_choice *entry = self->at;
         entry < self->at + LK_MIN(self->count, LK_LEADER_CHOICES_KEPT); entry++) {
        if (strcmp(entry->choice.name, chosen->choice.name) != 0 ||
            entry->received_ns > chosen->received_ns || (entry->used && entry != chosen))
            continue;
        entry->used = true;
        entry->used_index = (int)(mark - burst->slots);
        entry->used_digest = mark->digest;
    }
}

bool lk_leader_choices_apply(lk_leader_choices *self, lk_burst *burst, int64_t now_ns,
                             bool last_chance)
{
    const candidate found = find_choice(self, burst, now_ns);
    if (found.match == OTHER_TIME)
        burst->not_followed = "the leader's burst differs in time";
    if (found.match < NEAR_TIME)
        return false;

    /* If the cameras paused, the leader may be about to rank the rest of its burst too. */
    const lk_leader_choice *choice = &found.entry->choice;
    const double missing = missing_share(choice, burst);
    const bool may_grow = missing > (found.entry->used ? 0 : limits.max_missing_share);
    if (!last_chance && (found.match == NEAR_TIME || may_grow))
        return false;

    mark_used(self, found.entry, burst);
    lk_burst_follow(burst, choice);
    return true;
}

bool lk_burst_failed_to_follow(const lk_burst *burst)
{
    return lk_burst_would_follow(burst) && burst->not_followed &&
           burst->not_followed != leader_is_unranked;
}
