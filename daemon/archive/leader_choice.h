/* Turns a leading channel's manifest into what its followers need. Any thread may do so. */
#pragma once

#include "daemon/archive/manifest.h"
#include "daemon/pipeline/follower_selection.h"

void lk_leader_choice_of(const lk_manifest *manifest, lk_leader_choice *choice);
