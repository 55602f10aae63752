#include "daemon/service/leader_mailbox.h"

#include "daemon/archive/leader_choice.h"

bool lk_leader_mailbox_follow(lk_leader_mailbox *self, int number, const char *leader, int wake_fd,
                              lk_error *error)
{
    struct lk_follower *channel = &self->channels[number];
    snprintf(channel->leader, sizeof channel->leader, "%s", leader);
    return !leader[0] || (channel->manifests = lk_queue_new(LK_LEADER_CHOICES_KEPT,
                                                            sizeof(lk_manifest *), wake_fd, error));
}

void lk_leader_mailbox_close(lk_leader_mailbox *self)
{
    for (int i = 0; i < LK_MAX_CHANNELS; i++) {
        lk_queue *manifests = self->channels[i].manifests;
        for (lk_manifest *unread; manifests && lk_queue_pop(manifests, &unread, LK_NO_WAIT);)
            lk_manifest_unref(unread);
        lk_queue_free(manifests);
    }
}

void lk_leader_mailbox_post(lk_leader_mailbox *self, lk_manifest *manifest)
{
    for (int i = 0; i < LK_MAX_CHANNELS; i++) {
        const struct lk_follower *channel = &self->channels[i];
        if (!channel->manifests || strcmp(channel->leader, manifest->channel) != 0)
            continue;
        lk_manifest *reference = lk_manifest_ref(manifest), *dropped;
        if (lk_queue_push_or_drop(channel->manifests, &reference, &dropped))
            lk_manifest_unref(dropped);
    }
}

bool lk_leader_mailbox_take(lk_leader_mailbox *self, int number, lk_leader_choice *choice)
{
    lk_queue *manifests = self->channels[number].manifests;
    lk_manifest *manifest;
    if (!manifests || !lk_queue_pop(manifests, &manifest, LK_NO_WAIT))
        return false;
    lk_leader_choice_of(manifest, choice);
    lk_manifest_unref(manifest);
    return true;
}
