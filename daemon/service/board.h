/* Where leading channels leave their choices for those that follow them. Any thread. */
#pragma once

#include "daemon/core/follow.h"
#include "daemon/io/settings/settings.h"

typedef struct lk_board lk_board;

/* NULL if out of memory. */
lk_board *lk_board_new(void);
void lk_board_free(lk_board *self);

/*
 * Gives channel `number` the leads of `leader` from now on, writing to the eventfd `wake_fd` when
 * one comes. With no leader, it gets none any more.
 */
bool lk_board_subscribe(lk_board *self, int number, const char *leader, int wake_fd,
                        lk_error *error);

/* Posts a `ranked` or `stored` event. It never waits: a follower far behind misses the oldest. */
void lk_board_post(lk_board *self, const json_t *event);

bool lk_board_take(lk_board *self, int number, lk_lead *lead);
