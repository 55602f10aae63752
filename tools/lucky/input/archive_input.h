/*
 * Finds the stored bursts that a command's operands name, and for each burst of a following channel
 * the leader's burst of the same moment. Failures are logged. Only the main thread uses this.
 */
#pragma once

#include "daemon/archive/stored_bursts.h"
#include "tools/lucky/command.h"

#define LK_ARCHIVE_HELP                                                                   \
    "An archive is an output root, a channel's or a day's folder in it, or a manifest.\n" \
    "It is never changed."

/* clang-format off */
#define LK_ARCHIVE_OPTIONS                                                                        \
    {"channel", "NAME", "take only this channel's bursts from an archive"},                       \
    {"day", "YYYYMMDD", "take only this day's bursts from an archive"}
#define LK_NO_FOLLOW_OPTION {"no-follow", NULL, "let an archive's followers choose their own frames"}
/* clang-format on */

typedef struct lk_archive_burst {
    const lk_stored_burst *stored;
    const char *follows;           /* the channel whose choice it is to take, or NULL */
    const lk_stored_burst *leader; /* that channel's burst, or NULL if the archive has none */
    bool leader_is_input;          /* `leader` is among the bursts that were asked for */
} lk_archive_burst;

/* A zeroed one is empty. */
typedef struct lk_archive_input {
    lk_archive_burst *at; /* in time order, except that a follower comes just after its leader */
    size_t count;
    bool failed; /* Some of the input could not be read. */
    lk_stored_bursts listed, leaders;
} lk_archive_input;

/* Checks the values of `LK_ARCHIVE_OPTIONS`. On failure it logs the reason. */
bool lk_args_check_filter(const lk_args *args);

/*
 * Whether an operand is to be read as an archive. A folder that has FITS or SER files of its own
 * stands for those files, unless `args` has --channel or --day. `args` may be NULL.
 */
bool lk_is_archive_operand(const char *path, const lk_args *args);

/* Whether that is true of any of the operands in `args`. */
bool lk_args_have_archive(const lk_args *args);

/* Fails if writing to the file or folder `path` would change an archive among the operands. */
bool lk_check_outside_archives(const char *path, const lk_args *args, lk_error *error);

/*
 * Lists the bursts of `count` archives, as narrowed by `args`. A channel of `settings` that has
 * `follow` overrides what the manifests say. `args` and `settings` may be NULL.
 */
void lk_archive_input_open(lk_archive_input *self, char *const *paths, int count,
                           const lk_args *args, const lk_settings *settings);
void lk_archive_input_close(lk_archive_input *self);

/* Returns "CHANNEL/DAY/NAME", which names the burst in messages and below an output folder. */
lk_path lk_stored_burst_label(const lk_stored_burst *burst);
