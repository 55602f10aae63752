#include "daemon/pipeline/groups.h"

#include <stdlib.h>

static bool has_come(const lk_burst *burst, int index)
{
    return burst->slots[index].verdict != LK_MISSING;
}

/* Whether the groups of the frames that came repeat every `cycle`. If so, fills in the pattern. */
static bool fits_cycle(const lk_burst *burst, int cycle, int *pattern)
{
    for (int i = 0; i < cycle; i++)
        pattern[i] = LK_NO_GROUP;
    for (int i = 0; i < burst->count; i++) {
        if (!has_come(burst, i))
            continue;
        if (pattern[i % cycle] != LK_NO_GROUP && pattern[i % cycle] != burst->slots[i].group)
            return false;
        pattern[i % cycle] = burst->slots[i].group;
    }
    return true;
}

/* In a scan that went through its cycle at least twice, a missing frame's index tells its group. */
static bool place_missing_by_cycle(lk_burst *burst)
{
    int first = 0, end = burst->count, pattern[LK_LONGEST_CYCLE];
    while (!has_come(burst, first))
        first++;
    while (!has_come(burst, end - 1))
        end--;
    for (int cycle = 2; cycle <= LK_MIN((end - first) / 2, LK_LONGEST_CYCLE); cycle++) {
        if (!fits_cycle(burst, cycle, pattern))
            continue;
        for (int i = 0; i < burst->count; i++)
            burst->slots[i].group = pattern[i % cycle];
        return true;
    }
    return false;
}

/* Visits the frames from `first` by `step`. A missing one joins the group of the one before. */
static void extend_short_groups(lk_burst *burst, int first, int step, int *lengths, int longest)
{
    for (int i = first + step; i >= 0 && i < burst->count; i += step) {
        const int group = burst->slots[i - step].group;
        if (burst->slots[i].group == LK_NO_GROUP && group != LK_NO_GROUP &&
            lengths[group] < longest) {
            burst->slots[i].group = group;
            lengths[group]++;
        }
    }
}

/*
 * A gap within a group is that group's. A gap at its edge is too, as long as it is shorter than the
 * longest group, since a scan's steps are mostly of one length. Any more may be of a group unseen.
 */
static void place_missing_by_neighbours(lk_burst *burst, int *lengths)
{
    lk_slot *slots = burst->slots;
    int longest = 0;
    memset(lengths, 0, burst->group_count * sizeof *lengths);
    for (int i = 0, before = -1; i < burst->count; i++) {
        if (!has_come(burst, i))
            continue;
        const int group = slots[i].group;
        const int first = before >= 0 && slots[before].group == group ? before + 1 : i;
        for (int each = first; each < i; each++)
            slots[each].group = group;
        lengths[group] += i + 1 - first;
        longest = LK_MAX(longest, lengths[group]);
        before = i;
    }
    extend_short_groups(burst, 0, 1, lengths, longest);
    extend_short_groups(burst, burst->count - 1, -1, lengths, longest);
}

bool lk_groups_find(lk_burst *burst)
{
    int scratch[LK_MAX_FRAMES];
    const int count =
        lk_setups_group(burst->setups, burst->count, &burst->params.group_by, scratch);
    if (count <= 1)
        return count == 1;
    if (!(burst->groups = calloc(count, sizeof *burst->groups)))
        return false;
    burst->group_count = count;
    for (int i = 0; i < burst->count; i++)
        burst->slots[i].group = has_come(burst, i) ? scratch[i] : LK_NO_GROUP;
    if (burst->received < burst->count && !place_missing_by_cycle(burst))
        place_missing_by_neighbours(burst, scratch);
    return true;
}

/* A group as a burst of its own, whose frames stay where they lie in the whole. */
typedef struct view {
    lk_burst *whole, *group;
} view;

static bool bring_from_whole(void *context, int index, lk_error *error)
{
    const view *self = context;
    const lk_supply *supply = &self->whole->supply;
    self->whole->failover = self->group->failover; /* it says which back end reads the frames */
    return supply->bring(supply->context, self->group->whole_indices[index], error);
}

/* Its slots borrow their texts, so it is freed with plain `free`. */
static lk_burst *new_group(const lk_burst *whole, const int *indices, int count)
{
    lk_burst *group = malloc(sizeof *group + count * sizeof(lk_slot));
    if (!group)
        return NULL;
    *group = (lk_burst){.format = whole->format,
                        .raster = whole->raster,
                        .kind = whole->kind,
                        .params = whole->params,
                        .quality = NAN,
                        .spread_to_noise = NAN,
                        .pixels = whole->pixels,
                        .room = whole->room,
                        .device_frames = whole->device_frames,
.whole_indices = indices,
                        .group_count = 1,
                        .count = count};
    for (int i = 0; i < count; i++) {
        group->slots[i] = whole->slots[indices[i]];
        group->slots[i].group = 0;
        group->received += has_come(group, i);
    }
    return group;
}

/* A reason may lie in the group's own memory, which is about to be freed. */
static bool take_results(lk_burst *whole, const lk_burst *group, int number)
{
    const char *trouble = group->trouble.text;
    lk_group *result = &whole->groups[number];
    *result = (lk_group){group->count, group->area, group->quality, group->spread_to_noise,
                         trouble[0] ? strdup(trouble) : NULL};
    for (int i = 0; i < group->count; i++) {
        lk_slot *slot = &whole->slots[group->whole_indices[i]];
        *slot = group->slots[i];
        slot->group = number;
        if (slot->reason == trouble)
            slot->reason = result->trouble;
    }
    return result->trouble || !trouble[0];
}

/* Lists the indices group after group. Returns that list, followed by where each group ends. */
static int *list_by_group(const lk_burst *burst)
{
    int *indices = calloc(burst->count + burst->group_count + 1, sizeof *indices);
    if (!indices)
        return NULL;
    int *next = indices + burst->count;
    for (int i = 0; i < burst->count; i++)
        if (burst->slots[i].group != LK_NO_GROUP)
            next[burst->slots[i].group + 1]++;
    for (int group = 1; group < burst->group_count; group++)
        next[group] += next[group - 1];
    for (int i = 0; i < burst->count; i++)
        if (burst->slots[i].group != LK_NO_GROUP)
            indices[next[burst->slots[i].group]++] = i;
    return indices;
}

/* A stale buffer bears the cards of the next step, so its own group holds no copy to know it by. */
static void find_frozen_across_groups(lk_burst *burst)
{
    const lk_slot *before = NULL;
    for (lk_slot *slot = burst->slots; slot < burst->slots + burst->count; slot++) {
        if (slot->verdict == LK_MISSING)
            continue;
        if (before && lk_digest_equal(slot->digest, before->digest) &&
            (slot->group != before->group || before->verdict == LK_INVALID)) {
            slot->verdict = LK_INVALID;
            slot->reason = "frozen";
        }
        before = slot;
    }
}

/* A copy of a frame that proved blank or saturated is that too, rather than frozen. */
static void name_faults_of_copies(lk_burst *burst)
{
    for (lk_slot *slot = burst->slots + 1; slot < burst->slots + burst->count; slot++)
        if (slot->verdict == LK_INVALID && slot[-1].verdict == LK_INVALID &&
            lk_digest_equal(slot->digest, slot[-1].digest))
            slot->reason = slot[-1].reason;
}

static int by_value(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The burst's figures are those of the group of median quality. Its trouble is that of them all. */
static void sum_up(lk_burst *burst)
{
    double qualities[LK_MAX_FRAMES];
    int known = 0, troubled = 0;
    const lk_group *groups = burst->groups, *end = groups + burst->group_count, *median = groups;
    for (const lk_group *group = groups; group < end; group++) {
        troubled += group->trouble != NULL;
        if (isfinite(group->quality))
            qualities[known++] = group->quality;
    }
    qsort(qualities, known, sizeof *qualities, by_value);
    while (known > 0 && median->quality != qualities[known / 2])
        median++;
    burst->area = median->area;
    burst->quality = median->quality;
    burst->spread_to_noise = median->spread_to_noise;
    lk_error_set(&burst->trouble, "%s", troubled == burst->group_count ? median->trouble : "");
}

bool lk_groups_rank(lk_burst *burst, lk_group_rank *judge, void *context)
{
    if (!burst->groups && !(burst->groups = calloc(1, sizeof *burst->groups)))
        return false;
    int *indices = list_by_group(burst);
    if (!indices)
        return false;
    if (burst->params.screen)
        find_frozen_across_groups(burst);

    const int *ends = indices + burst->count;
    lk_error failover = burst->failover;
    bool ok = true;
    for (int number = 0, start = 0; ok && number < burst->group_count; start = ends[number++]) {
        lk_burst *group = new_group(burst, indices + start, ends[number] - start);
        if (!(ok = group != NULL))
            break;
        view both = {burst, group};
        if (burst->supply.bring)
            group->supply = (lk_supply){bring_from_whole, &both};
        judge(context, group);
        if (group->failover.text[0]) {
            failover = group->failover;
            burst->backend = group->backend;
        }
        ok = take_results(burst, group, number);
        free(group);
    }
    free(indices);
    burst->failover = failover;
    if (!ok)
        return false;
    name_faults_of_copies(burst);
    sum_up(burst);
    return true;
}
