#include "daemon/service/leader_mailbox.h"

#include <stdlib.h>

#include "kernels/base/queue.h"

typedef struct follower {
    char leader[LK_ID_SIZE];
    lk_queue *manifests; /* of `lk_manifest *`; NULL if the channel follows no other */
} follower;

struct lk_leader_mailbox {
    follower channels[LK_MAX_CHANNELS];
};

lk_leader_mailbox *lk_leader_mailbox_new(const lk_settings *settings, const int *wake_fds,
                                         lk_error *error)
{
    lk_leader_mailbox *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    for (int i = 0; i < settings->channel_count; i++) {
        follower *channel = &self->channels[i];
        memcpy(channel->leader, settings->channels[i].params.follow, sizeof channel->leader);
        if (channel->leader[0] &&
            !(channel->manifests = lk_queue_new(LK_LEADER_CHOICES_KEPT, sizeof(lk_manifest *),
                                                wake_fds[i], error))) {
            lk_leader_mailbox_free(self);
            return NULL;
        }
    }
    return self;
}

void lk_leader_mailbox_free(lk_leader_mailbox *self)
{
    for (int i = 0; self && i < LK_MAX_CHANNELS; i++) {
        lk_queue *manifests = self->channels[i].manifests;
        for (lk_manifest *unread; manifests && lk_queue_pop(manifests, &unread, LK_NO_WAIT);)
            lk_manifest_unref(unread);
        lk_queue_free(manifests);
    }
    free(self);
}

void lk_leader_mailbox_post(lk_leader_mailbox *self, lk_manifest *manifest)
{
    for (int i = 0; i < LK_MAX_CHANNELS; i++) {
        const follower *channel = &self->channels[i];
        if (!channel->manifests || strcmp(channel->leader, manifest->channel) != 0)
            continue;
        lk_manifest *reference = lk_manifest_ref(manifest), *dropped;
        if (lk_queue_push_or_drop(channel->manifests, &reference, &dropped))
            lk_manifest_unref(dropped);
    }
}

static void fill_choice(lk_leader_choice *choice, const lk_manifest *manifest)
{
    snprintf(choice->id, sizeof choice->id, "%s", manifest->id);
    snprintf(choice->name, sizeof choice->name, "%s", manifest->name);
    snprintf(choice->time, sizeof choice->time, "%s", manifest->time ? manifest->time : "");
    choice->shape = manifest->format.shape;
    choice->count = LK_MIN(manifest->frame_count, LK_MAX_FRAMES);
    choice->ranked = false;
    for (int i = 0; i < choice->count; i++) {
        const lk_manifest_frame *frame = &manifest->frames[i];
        choice->frames[i] = (lk_leader_choice_frame){
            .good = frame->verdict == LK_GOOD,
            .missing = frame->verdict == LK_MISSING,
            .rank = frame->rank,
            .group = frame->group > 0 && frame->group < choice->count ? frame->group : 0,
            .alignment = {.placed = frame->placed,
                          .rows = (float)frame->shift.rows,
                          .cols = (float)frame->shift.cols},
        };
        choice->ranked |= frame->rank > 0;
    }
}

bool lk_leader_mailbox_take(lk_leader_mailbox *self, int number, lk_leader_choice *choice)
{
    lk_queue *manifests = self->channels[number].manifests;
    lk_manifest *manifest;
    if (!manifests || !lk_queue_pop(manifests, &manifest, LK_NO_WAIT))
        return false;
    fill_choice(choice, manifest);
    lk_manifest_unref(manifest);
    return true;
}
