/* Where a change of setup ends a sequence of single-frame files. */
#pragma once

#include "daemon/pipeline/instrument_setup.h"

/*
 * Given the setups of files that could otherwise be one sequence, sets `starts` for each file at
 * which a new one begins. Setups that take turns stay in one sequence. False if out of memory.
 */
bool lk_sequences_cut(const lk_setup *setups, int count, const lk_card_names *names, bool *starts);
