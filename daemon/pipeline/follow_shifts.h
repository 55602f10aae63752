/* Makes a follower's stack lie on its leader's. */
#pragma once

#include "daemon/pipeline/follow.h"

/*
 * Has the shifts of each group count from where its scene lay at the moment of the leader's
 * reference frame. A group that is too faint to place its own frames may get the leader's shifts,
 * mirrored, turned and scaled as its frames show.
 * The burst has the lead's length, and its verdicts.
 */
void lk_follow_shifts(const lk_leader_choice *lead, lk_burst *burst);
