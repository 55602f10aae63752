#include "daemon/pipeline/groups.h"

#include <stdlib.h>

#include "daemon/pipeline/statistics.h"

static bool has_arrived(const lk_burst *burst, int index)
{
    return burst->slots[index].verdict != LK_MISSING;
}

/*
 * Returns whether the groups of the frames that arrived repeat every `cycle` frames. If so,
 * `pattern` holds one cycle.
 */
static bool matches_cycle(const lk_burst *burst, int cycle, int *pattern)
{
    for (int i = 0; i < cycle; i++)
        pattern[i] = LK_NO_GROUP;
    for (int i = 0; i < burst->count; i++) {
        if (!has_arrived(burst, i))
            continue;
        if (pattern[i % cycle] != LK_NO_GROUP && pattern[i % cycle] != burst->slots[i].group)
            return false;
        pattern[i % cycle] = burst->slots[i].group;
    }
    return true;
}

/* In a scan that went through its cycle at least twice, a missing frame's index tells its group. */
static bool assign_missing_by_cycle(lk_burst *burst)
{
    int first = 0, end = burst->count, pattern[LK_MAX_CYCLE_FRAMES];
    while (!has_arrived(burst, first))
        first++;
    while (!has_arrived(burst, end - 1))
        end--;
    for (int cycle = 2; cycle <= LK_MIN((end - first) / 2, LK_MAX_CYCLE_FRAMES); cycle++) {
        if (!matches_cycle(burst, cycle, pattern))
            continue;
        for (int i = 0; i < burst->count; i++)
            burst->slots[i].group = pattern[i % cycle];
        return true;
    }
    return false;
}

/*
 * Visits the frames from `first` in the direction of `step`. A frame without a group joins that of
 * the frame before it, while that group is shorter than `longest`.
 */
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
 * A gap within a group belongs to that group. So does a gap at its edge, until the group is as long
 * as the longest, since a scan's steps are mostly of one length. Any further frames may be of a
 * group that never arrived.
 */
static void assign_missing_by_neighbours(lk_burst *burst, int *lengths)
{
    lk_slot *slots = burst->slots;
    int longest = 0;
    memset(lengths, 0, burst->group_count * sizeof *lengths);
    for (int i = 0, before = -1; i < burst->count; i++) {
        if (!has_arrived(burst, i))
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
        burst->slots[i].group = has_arrived(burst, i) ? scratch[i] : LK_NO_GROUP;
    if (burst->received < burst->count && !assign_missing_by_cycle(burst))
        assign_missing_by_neighbours(burst, scratch);
    return true;
}

/* The context for loading a group's frames, which stay in the whole burst's memory. */
typedef struct group_context {
    lk_burst *whole, *group;
} group_context;

static bool load_from_whole(void *context, int index, lk_error *error)
{
    const group_context *self = context;
    const lk_frame_loader *loader = &self->whole->loader;
    self->whole->failover = self->group->failover; /* This tells which back end reads the frames. */
    return loader->load(loader->context, self->group->whole_indices[index], error);
}

/* The frames of a run are consecutive in the whole burst too. */
static bool before_measuring_in_whole(void *context, int first, int count, lk_error *error)
{
    const group_context *self = context;
    const lk_frame_loader *loader = &self->whole->loader;
    return !loader->before_measuring ||
           loader->before_measuring(loader->context, self->group->whole_indices[first], count,
                                    error);
}

/*
 * Makes a burst of the frames at `indices`. Its slots borrow their texts from `whole`, so the
 * caller frees it with plain `free`.
 */
static lk_burst *new_group(const lk_burst *whole, const int *indices, int count)
{
    lk_burst *group = malloc(sizeof *group + count * sizeof(lk_slot));
    if (!group)
        return NULL;
    *group = (lk_burst){.format = whole->format,
                        .pixel_layout = whole->pixel_layout,
                        .kind = whole->kind,
                        .params = whole->params,
                        .quality = NAN,
                        .spread_to_noise = NAN,
                        .pixels = whole->pixels,
                        .capacity = whole->capacity,
                        .device_frames = whole->device_frames,
                        .whole_indices = indices,
                        .group_count = 1,
                        .count = count};
    for (int i = 0; i < count; i++) {
        group->slots[i] = whole->slots[indices[i]];
        group->slots[i].group = 0;
        group->received += has_arrived(group, i);
    }
    return group;
}

/*
 * Copies a group's results into `whole`, which takes over its calibration. A slot's `reason` may
 * point into `group`, which is about to be freed, so that text is duplicated. Returns false if out
 * of memory.
 */
static bool copy_results(lk_burst *whole, const lk_burst *group, int number)
{
    const char *error_text = group->error.text;
    lk_group *result = &whole->groups[number];
    *result = (lk_group){group->count,
                         group->area,
                         group->quality,
                         group->spread_to_noise,
                         error_text[0] ? strdup(error_text) : NULL,
                         group->params.scoring.calibration};
    for (int i = 0; i < group->count; i++) {
        lk_slot *slot = &whole->slots[group->whole_indices[i]];
        *slot = group->slots[i];
        slot->group = number;
        if (slot->reason == error_text)
            slot->reason = result->error;
    }
    return result->error || !error_text[0];
}

/*
 * Returns an array of the frames' indices, group after group. From element `burst->count` on, it
 * holds where each group ends. The caller frees it. Returns NULL if out of memory.
 */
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

/* A stale buffer carries the next step's cards, so screening finds no copy in its own group. */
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

/* A copy of a blank or saturated frame gets the same reason, and not "frozen". */
static void copy_reasons_to_repeats(lk_burst *burst)
{
    for (lk_slot *slot = burst->slots + 1; slot < burst->slots + burst->count; slot++)
        if (slot->verdict == LK_INVALID && slot[-1].verdict == LK_INVALID &&
            lk_digest_equal(slot->digest, slot[-1].digest))
            slot->reason = slot[-1].reason;
}

/*
 * The burst takes its `area`, `quality`, `spread_to_noise` and calibration from the group of median
 * quality. It takes that group's error only if every group has one.
 */
static void summarise_groups(lk_burst *burst)
{
    double qualities[LK_MAX_FRAMES];
    int known = 0, failed = 0;
    const lk_group *groups = burst->groups, *end = groups + burst->group_count, *median = groups;
    for (const lk_group *group = groups; group < end; group++) {
        failed += group->error != NULL;
        if (isfinite(group->quality))
            qualities[known++] = group->quality;
    }
    const double quality = known > 0 ? lk_quantile_of_doubles(qualities, known, 0.5) : NAN;
    while (known > 0 && median->quality != quality)
        median++;
    lk_burst_set_calibration(burst, lk_calibration_ref(median->calibration));
    burst->area = median->area;
    burst->quality = median->quality;
    burst->spread_to_noise = median->spread_to_noise;
    lk_error_set(&burst->error, "%s", failed == burst->group_count ? median->error : "");
}

/* Returns a new reference, or NULL for no calibration. */
static lk_calibration *choose_calibration(const lk_burst *whole, const lk_burst *group,
                                          const lk_calibration_chooser *chooser)
{
    if (!chooser)
        return lk_calibration_ref(whole->params.scoring.calibration);
    int first = 0;
    while (first < group->count - 1 && !has_arrived(group, first))
        first++;
    return chooser->choose(chooser->context, whole, group->whole_indices[first]);
}

bool lk_groups_rank(lk_burst *burst, const lk_calibration_chooser *chooser,
                    lk_rank_group_callback *rank_group, void *context)
{
    if (!burst->groups && !(burst->groups = calloc(1, sizeof *burst->groups)))
        return false;
    int *indices = list_by_group(burst);
    if (!indices)
        return false;
    if (burst->params.screen)
        find_frozen_across_groups(burst);

    const int *ends = indices + burst->count;
    lk_failover_attempt failover = burst->failover;
    bool ok = true;
    for (int number = 0, start = 0; ok && number < burst->group_count; start = ends[number++]) {
        lk_burst *group = new_group(burst, indices + start, ends[number] - start);
        if (!(ok = group != NULL))
            break;
        group_context load_context = {burst, group};
        if (burst->loader.load)
            group->loader =
                (lk_frame_loader){load_from_whole, &load_context, before_measuring_in_whole};
        group->params.scoring.calibration = choose_calibration(burst, group, chooser);
        rank_group(context, group);
        burst->refused |= group->refused;
        if (group->failover.reason.text[0]) {
            failover = group->failover;
            burst->backend = group->backend;
        }
        ok = copy_results(burst, group, number);
        free(group);
    }
    free(indices);
    burst->failover = failover;
    if (!ok)
        return false;
    copy_reasons_to_repeats(burst);
    summarise_groups(burst);
    return true;
}
