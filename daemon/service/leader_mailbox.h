/*
 * Carries a leading channel's rankings to the channels that `follow` it; see pipeline/follow.h.
 * Each follower has a queue of its own. Any thread may post and take.
 */
#pragma once

#include "daemon/archive/manifest.h"
#include "daemon/config/settings.h"
#include "daemon/pipeline/follow.h"

typedef struct lk_leader_mailbox lk_leader_mailbox;

/*
 * Returns a mailbox for the followers in `settings`, or NULL if out of memory. It borrows
 * `wake_fds`, an eventfd for each channel, and writes to a follower's when a ranking comes for it.
 */
lk_leader_mailbox *lk_leader_mailbox_new(const lk_settings *settings, const int *wake_fds,
                                         lk_error *error);

/* Accepts NULL. */
void lk_leader_mailbox_free(lk_leader_mailbox *self);

/*
 * Gives each follower of the manifest's channel a reference to `manifest`, which must not change
 * afterwards. This never waits: a follower that is far behind loses its oldest ranking.
 */
void lk_leader_mailbox_post(lk_leader_mailbox *self, lk_manifest *manifest);

/*
 * Fills in `choice` from the oldest ranking for channel `number`. Returns false if there is none.
 */
bool lk_leader_mailbox_take(lk_leader_mailbox *self, int number, lk_leader_choice *choice);
