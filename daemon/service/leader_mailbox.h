/* Where leading channels leave their choices for those that follow them. Any thread. */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/pipeline/follow.h"

typedef struct lk_leader_mailbox lk_leader_mailbox;

/* NULL if out of memory. */
lk_leader_mailbox *lk_leader_mailbox_new(void);
void lk_leader_mailbox_free(lk_leader_mailbox *self);

/*
 * Gives channel `number` the leads of `leader` from now on, writing to the eventfd `wake_fd` when
 * one comes. With no leader, it gets none any more.
 */
bool lk_leader_mailbox_subscribe(lk_leader_mailbox *self, int number, const char *leader,
                                 int wake_fd, lk_error *error);

/* Posts a `ranked` or `stored` event. It never waits: a follower far behind misses the oldest. */
void lk_leader_mailbox_post(lk_leader_mailbox *self, const json_t *event);

bool lk_leader_mailbox_take(lk_leader_mailbox *self, int number, lk_leader_choice *lead);
