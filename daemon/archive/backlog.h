/*
 * The bursts that each post-stage still owes: an empty file apiece, named NUMBER.DAY.NAME. It is
 * durable before the burst's manifest is, so a crash can leave a debt for a burst that was never
 * stored, but no stored burst without its debts.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/archive/layout.h"

enum { LK_BACKLOG_BATCH = 64 };

/* One channel's. One thread enters debts, and one other reads and settles them, each `in` its own
 * open archive. */
typedef struct lk_backlog {
    lk_path folder;
    _Atomic unsigned stages;            /* those that a burst is owed if it is stored now */
    _Atomic int64_t latest[LK_STAGES];  /* the number of the last debt that may be read */
    _Atomic int64_t settled[LK_STAGES]; /* how many numbers up to that have no debt */
    atomic_bool is_entering;            /* from lk_backlog_begin to lk_backlog_end */
    int64_t entered[LK_STAGES]; /* the numbers that were given then; the entering thread's */
} lk_backlog;

typedef struct lk_backlog_entry {
    int64_t number; /* from 1; 0 for none */
    lk_address address;
} lk_backlog_entry;

/* Finds what an earlier process left. Until then a zeroed backlog is empty, and stays so. */
bool lk_backlog_open(lk_backlog *self, const lk_layout *layout, lk_error *error);

/* Any thread. */
int64_t lk_backlog_length(const lk_backlog *self, lk_stage stage);

/* Counts a stage's debts again, since an operator may delete them, or replace the whole root. */
bool lk_backlog_recount(lk_backlog *self, const lk_open_folders *in, lk_stage stage,
                        lk_error *error);

/* Durably notes a burst's debts. lk_backlog_end must follow, even after a failure. */
bool lk_backlog_begin(lk_backlog *self, const lk_open_folders *in, unsigned stages,
                      const lk_address *address, lk_error *error);
/* Lets those debts be read if the burst now has its manifest, and otherwise takes them back. */
void lk_backlog_end(lk_backlog *self, const lk_open_folders *in, unsigned stages,
                    const lk_address *address, bool stored);

/* A place in one stage's debts, which it goes through in order. Zeroed, it is at the start. */
typedef struct lk_backlog_cursor {
    int64_t passed; /* the number of the last debt that it gave */
    lk_backlog_entry batch[LK_BACKLOG_BATCH];
    int count, next;
} lk_backlog_cursor;

/* Gives the next debt with a number up to `last`, or none. */
bool lk_backlog_next(const lk_backlog *self, const lk_open_folders *in, lk_stage stage,
                     lk_backlog_cursor *cursor, int64_t last, lk_backlog_entry *backlog_entry,
                     lk_error *error);

bool lk_backlog_settle(lk_backlog *self, const lk_open_folders *in, lk_stage stage,
                       const lk_backlog_entry *backlog_entry, lk_error *error);
