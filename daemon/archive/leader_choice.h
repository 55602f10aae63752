/*
 * Copies each frame's verdict, rank and shift from a leading channel's manifest, for the channels
 * that follow it (pipeline/follower_selection.h). Any thread may call it.
 */
#pragma once

#include "daemon/archive/manifest.h"
#include "daemon/pipeline/follower_selection.h"

void lk_leader_choice_of(const lk_manifest *manifest, lk_leader_choice *choice);
