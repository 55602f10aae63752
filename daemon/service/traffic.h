/* What the channels' writers tell the post-stages, which give way to them. It takes no lock. */
#pragma once

#include <stdatomic.h>

#include "daemon/config/settings.h"

typedef struct lk_traffic {
    atomic_int storing;              /* bursts of all channels that are ranked and not yet stored */
    int stored_fds[LK_MAX_CHANNELS]; /* an eventfd each, which rings when a burst is */
} lk_traffic;
