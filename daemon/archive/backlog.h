/*
 * The backlog lists the bursts that each post-stage still has to process. An entry is an empty file
 * named NUMBER.DAY.NAME in the stage's folder. It is durable before the burst's manifest is, so a
 * crash can leave an entry for a burst that was never stored, but no stored burst without its
 * entries. That makes adding entries a step of storing a burst, which is why the backlog is here
 * and not in daemon/post, whose stage queues work through it.
 *
 * One thread adds entries, and one other thread reads and removes them. Each passes the folders
 * that it has opened with `lk_store_open` as `in`. `stages` is a bit mask of `lk_stage`.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/archive/layout.h"

/* How many entries a cursor gets from one listing of the folder. This bounds its memory. */
enum { LK_BACKLOG_BATCH = 64 };

/* The backlog of one channel. */
typedef struct lk_backlog {
    lk_path folder;
    _Atomic unsigned stages;             /* the stages that get an entry for each new burst */
    _Atomic int64_t latest[LK_STAGES];   /* the number of the last entry that may be read */
    _Atomic int64_t finished[LK_STAGES]; /* how many numbers up to `latest` have no entry */
    atomic_bool is_adding;               /* true from `lk_backlog_begin` to `lk_backlog_end` */
    int64_t adding[LK_STAGES]; /* the numbers of the new entries, private to the adding thread */
} lk_backlog;

typedef struct lk_backlog_entry {
    int64_t number; /* from 1; 0 means no entry */
    lk_burst_address address;
} lk_backlog_entry;

/* Counts the entries that an earlier process left. Until this call a zeroed backlog is empty. */
bool lk_backlog_open(lk_backlog *self, const lk_layout *layout, lk_error *error);

/* Returns the number of entries, without file I/O. Any thread may call this. */
int64_t lk_backlog_length(const lk_backlog *self, lk_stage stage);

/* Counts a stage's entries again, since an operator may delete them or replace the whole root. */
bool lk_backlog_recount(lk_backlog *self, const lk_open_folders *in, lk_stage stage,
                        lk_error *error);

/* Durably adds a burst's entries. `lk_backlog_end` must follow, even after a failure. */
bool lk_backlog_begin(lk_backlog *self, const lk_open_folders *in, unsigned stages,
                      const lk_burst_address *address, lk_error *error);
/* Makes the new entries readable if the burst is now `stored`, and otherwise removes them. */
void lk_backlog_end(lk_backlog *self, const lk_open_folders *in, unsigned stages,
                    const lk_burst_address *address, bool stored);

/* A position among one stage's entries, in order of number. A zeroed cursor is at the start. */
typedef struct lk_backlog_cursor {
    int64_t passed; /* Every entry up to this number has been returned. */
    lk_backlog_entry batch[LK_BACKLOG_BATCH];
    int count, next;
} lk_backlog_cursor;

/* Sets `entry` to the next entry with a number up to `last`. If there is none, its number is 0. */
bool lk_backlog_next(const lk_backlog *self, const lk_open_folders *in, lk_stage stage,
                     lk_backlog_cursor *cursor, int64_t last, lk_backlog_entry *entry,
                     lk_error *error);

/* Removes an entry that the stage has finished with. */
bool lk_backlog_remove(lk_backlog *self, const lk_open_folders *in, lk_stage stage,
                       const lk_backlog_entry *entry, lk_error *error);
