/*
 * Passes rankings between the threads of different channels. A channel with the `follow` setting, a
 * follower, keeps the same frames as the channel that it names, its leader (see
 * pipeline/follower_selection.h). The leader posts the manifest of each ranked burst here, and each
 * follower takes it from a queue of its own. Any thread may post and take.
 */
#pragma once

#include "daemon/archive/manifest.h"
#include "daemon/config/settings.h"
#include "daemon/pipeline/follower_selection.h"
#include "kernels/base/queue.h"

/* A zeroed mailbox has no followers. */
typedef struct lk_leader_mailbox {
    struct lk_follower {
        char leader[LK_ID_SIZE];
        lk_queue *manifests; /* of `lk_manifest *`; NULL if the channel follows no other */
    } channels[LK_MAX_CHANNELS];
} lk_leader_mailbox;

/*
 * Makes channel `number` a follower of `leader`, unless that is empty. The borrowed eventfd
 * `wake_fd` is written when a ranking comes for it. Call this before any thread posts.
 */
bool lk_leader_mailbox_follow(lk_leader_mailbox *self, int number, const char *leader, int wake_fd,
                              lk_error *error);
void lk_leader_mailbox_close(lk_leader_mailbox *self);

/*
 * Gives each follower of the manifest's channel a reference to `manifest`, which must not change
 * afterwards. This never waits: a follower that is far behind loses its oldest ranking.
 */
void lk_leader_mailbox_post(lk_leader_mailbox *self, lk_manifest *manifest);

/* Fills in `choice` from the oldest ranking for channel `number`. Returns false if none waits. */
bool lk_leader_mailbox_take(lk_leader_mailbox *self, int number, lk_leader_choice *choice);
