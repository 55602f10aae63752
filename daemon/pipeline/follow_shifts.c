#include "daemon/pipeline/follow_shifts.h"

#include <stdlib.h>

#include "daemon/pipeline/orientation.h"
#include "daemon/pipeline/screening/frame_summary.h"

/* Rms; two cameras whose shifts differ by more do not see the image move alike. */
static const double like_motion_pixels = 1;

/* Motion of less than about this tells nothing of how the cameras are turned, and they are not. */
static const double telling_motion_pixels = 0.5;

/* One group of the follower, and its frames that both cameras have placed. */
typedef struct pairing {
    const lk_leader_choice *lead;
    lk_burst *burst;
    const int *indices; /* of its frames that have a rank */
    int count;
    int reference; /* the leader's */

    int pairs;
    double led[2], own[2];               /* the means of their shifts, in rows and columns */
    double led_led[2][2], own_led[2][2]; /* the sums of products, about those means */
    double mismatch;                     /* and of the squares of own less led */
} pairing;

/* Whether the leader's shift of that frame can be held against that of its reference. */
static bool is_led(const pairing *self, int index)
{
    const lk_leader_choice_frame *frames = self->lead->frames;
    return frames[index].alignment.placed && frames[index].group == frames[self->reference].group;
}

static bool read_pair(const pairing *self, int index, double led[2], double own[2])
{
    const lk_alignment a = self->lead->frames[index].alignment,
                       b = self->burst->slots[index].alignment;
    led[0] = a.rows, led[1] = a.cols;
    own[0] = b.rows, own[1] = b.cols;
    return is_led(self, index) && b.placed;
}

static void sum_pairs(pairing *self)
{
    double led[2], own[2];
    for (int k = 0; k < self->count; k++) {
        if (!read_pair(self, self->indices[k], led, own))
            continue;
        self->pairs++;
        for (int i = 0; i < 2; i++) {
            self->led[i] += (led[i] - self->led[i]) / self->pairs;
            self->own[i] += (own[i] - self->own[i]) / self->pairs;
        }
    }
    for (int k = 0; k < self->count; k++) {
        if (!read_pair(self, self->indices[k], led, own))
            continue;
        for (int i = 0; i < 2; i++) {
            self->mismatch += pow(own[i] - self->own[i] - (led[i] - self->led[i]), 2);
            for (int j = 0; j < 2; j++) {
                self->led_led[i][j] += (led[i] - self->led[i]) * (led[j] - self->led[j]);
                self->own_led[i][j] += (own[i] - self->own[i]) * (led[j] - self->led[j]);
            }
        }
    }
}

/*
 * Where the follower's scene lay at the leader's reference, by the linear map that best takes the
 * one's shifts to the other's: the cameras may be mirrored, turned, or of other scales.
 */
static lk_alignment infer_origin(const pairing *self)
{
    const lk_alignment target = self->lead->frames[self->reference].alignment;
    const double prior = telling_motion_pixels * telling_motion_pixels;
    const double a = self->led_led[0][0] + prior, b = self->led_led[0][1],
                 d = self->led_led[1][1] + prior;
    const double down = target.rows - self->led[0], across = target.cols - self->led[1];
    const double solved[2] = {(d * down - b * across) / (a * d - b * b),
                              (a * across - b * down) / (a * d - b * b)};
    double origin[2];
    for (int i = 0; i < 2; i++)
        origin[i] = self->own[i] + self->own_led[i][0] * solved[0] +
                    self->own_led[i][1] * solved[1] + prior * solved[i];
    return (lk_alignment){.placed = true, .rows = (float)origin[0], .cols = (float)origin[1]};
}

static lk_orientation find_orientation(const pairing *self)
{
    int led[LK_MAX_FRAMES], count = 0, indices[LK_MOST_ORIENTING_FRAMES];
    lk_alignment shifts[LK_MOST_ORIENTING_FRAMES];
    for (int k = 0; k < self->count; k++)
        if (is_led(self, self->indices[k]))
            led[count++] = self->indices[k];
    count = lk_sample(count, LK_MOST_ORIENTING_FRAMES, indices);
    for (int k = 0; k < count; k++) {
        indices[k] = led[indices[k]];
        shifts[k] = self->lead->frames[indices[k]].alignment;
    }
    return lk_find_orientation(self->burst, indices, shifts, count);
}

/* If so, gives their orientation. Where none shows, nothing may speak against the cameras' being
 * alike. */
static bool borrows_shifts(const pairing *self, lk_orientation *orientation)
{
    int placed = 0;
    for (int k = 0; k < self->count; k++)
        placed += self->burst->slots[self->indices[k]].alignment.placed;
    if (2 * placed >= self->count)
        return false;
    *orientation = find_orientation(self);
    return orientation->is_measured ||
           (lk_shape_equal(self->lead->shape, self->burst->format.shape) &&
            self->mismatch <= pow(like_motion_pixels, 2) * LK_MAX(self->pairs - 1, 1));
}

static void follow_group(pairing *self)
{
    const lk_leader_choice_frame *led = self->lead->frames;
    lk_slot *slots = self->burst->slots;
    sum_pairs(self);
    lk_orientation orientation;
    const bool borrows = borrows_shifts(self, &orientation);
    const lk_slot *twin = &slots[self->reference];
    const bool has_twin =
        twin->rank && twin->alignment.placed && twin->group == slots[self->indices[0]].group;
    if (!borrows && !has_twin && self->pairs == 0)
        return;
    const lk_alignment origin = borrows    ? lk_orient(&orientation, led[self->reference].alignment)
                                : has_twin ? twin->alignment
                                           : infer_origin(self);
    for (const int *index = self->indices; index < self->indices + self->count; index++) {
        lk_slot *slot = &slots[*index];
        if (borrows) {
            slot->alignment = lk_orient(&orientation, led[*index].alignment);
            slot->alignment.placed = is_led(self, *index);
        }
        slot->alignment.rows -= origin.rows;
        slot->alignment.cols -= origin.cols;
        slot->is_led = true;
        slot->reference = self->reference;
    }
}

/* For each of the leader's groups, the index of its best good frame that is placed, or -1. */
static void find_references(const lk_leader_choice *lead, int *references)
{
    for (int group = 0; group < lead->count; group++)
        references[group] = -1;
    for (int i = 0; i < lead->count; i++) {
        const lk_leader_choice_frame *frame = &lead->frames[i];
        int *best = &references[frame->group];
        if (frame->good && frame->alignment.placed &&
            (*best < 0 || frame->rank < lead->frames[*best].rank))
            *best = i;
    }
}

static int by_group(const void *left, const void *right, void *burst)
{
    const lk_slot *slots = ((const lk_burst *)burst)->slots;
    const int i = *(const int *)left, j = *(const int *)right;
    return slots[i].group != slots[j].group ? slots[i].group - slots[j].group : i - j;
}

void lk_follow_shifts(const lk_leader_choice *lead, lk_burst *burst)
{
    int references[LK_MAX_FRAMES], indices[LK_MAX_FRAMES], ranked = 0;
    find_references(lead, references);
    for (int i = 0; i < burst->count; i++)
        if (burst->slots[i].rank)
            indices[ranked++] = i;
    qsort_r(indices, ranked, sizeof *indices, by_group, burst);

    /* A group that spans several of the leader's goes by the first of them that has a reference. */
    for (int first = 0, end = 0; first < ranked; first = end) {
        const int group = burst->slots[indices[first]].group;
        int reference = -1;
        for (; end < ranked && burst->slots[indices[end]].group == group; end++)
            if (reference < 0 && lead->frames[indices[end]].rank)
                reference = references[lead->frames[indices[end]].group];
        if (reference >= 0)
            follow_group(
                &(pairing){lead, burst, indices + first, end - first, .reference = reference});
    }
}
