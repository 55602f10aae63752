/*
 * A channel's thread for `dark = "latest"` and `flat = "latest"`. It reads each stored dark or flat
 * burst back from the archive, so that it holds none of the channel's memory for bursts, builds its
 * masters, and passes the list of masters to the receiving thread.
 */
#pragma once

#include "daemon/formats/master_set.h"
#include "daemon/service/channel_context.h"

typedef struct lk_master_builder lk_master_builder;

/* What the builder passes back. */
typedef struct lk_built_masters {
    lk_master_list list;
    int64_t done; /* the highest ticket from `lk_master_builder_submit` that is finished */
} lk_built_masters;

/* These three are for the main thread. The builder borrows `context`. Stopping accepts NULL. */
lk_master_builder *lk_master_builder_start(const lk_channel_context *context, lk_error *error);
void lk_master_builder_stop(lk_master_builder *self);

/*
 * Applies the channel's `params`. If they begin to use the latest masters, the builder loads those
 * from the archive and builds any that recent bursts lack. This waits up to `timeout_ms` for that.
 */
void lk_master_builder_update(lk_master_builder *self, const lk_channel_params *params,
                              int timeout_ms);

/*
 * The receiving thread calls this for every newly stored burst, and never waits. Returns a ticket,
 * the serial number of the build, or 0 if there is nothing to build. After each build, the builder
 * writes to the context's `receiver_fd`.
 */
int64_t lk_master_builder_submit(lk_master_builder *self, const lk_manifest *manifest,
                                 int64_t now_ns);

/* Works like `lk_snapshot_refresh`. The caller ends with `lk_master_list_release`. */
bool lk_master_builder_refresh(lk_master_builder *self, lk_built_masters *copy, int64_t *version);
