/*
 * A burst whose frames differ in setup is judged group by group. Each group is made a burst of its
 * own for that, so that nothing which screens, scores or selects needs to know of groups.
 */
#pragma once

#include "daemon/pipeline/burst.h"

/* Judges a burst whose frames have all come, but are not yet measured. */
typedef void lk_group_rank(void *context, lk_burst *group);

/* Sets each slot's `group`, and the burst's `group_count`. False if out of memory. */
bool lk_groups_find(lk_burst *burst);

/* Judges each group that was found, and gives the burst the results. False if out of memory. */
bool lk_groups_rank(lk_burst *burst, lk_group_rank *judge, void *context);
