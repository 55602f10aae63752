/*
 * A burst whose frames differ in setup, such as filter or exposure (see instrument_setup.h), is
 * ranked group by group. Each group is presented as a burst of its own, so screening, scoring and
 * selection know nothing of groups. The functions run on the thread that ranks the burst.
 */
#pragma once

#include "daemon/pipeline/burst.h"

/*
 * A callback that ranks one group. Its frames have all arrived, but none has been measured. `group`
 * is valid only during the call.
 */
typedef void lk_rank_group_callback(void *context, lk_burst *group);

/*
 * Sets each slot's `group` and the burst's `group_count`. A missing frame gets the group that its
 * index implies, or `LK_NO_GROUP`. Returns false if out of memory.
 */
bool lk_groups_find(lk_burst *burst);

/*
 * Calls `rank_group` for each group that `lk_groups_find` found, and copies the results into
 * `burst`. Unless `chooser` is NULL, it gives each group its calibration. Returns false if out of
 * memory.
 */
bool lk_groups_rank(lk_burst *burst, const lk_calibration_chooser *chooser,
                    lk_rank_group_callback *rank_group, void *context);
