/* Takes frames to a daemon at a given rate and shows its answers, for `send` and `simulate`. */
#pragma once

#include "tools/lucky/client/keys.h"

/* clang-format off */
#define LK_PACED_SENDER_OPTIONS                                                                        \
    {"rate", "FPS", "frames a second (default: as fast as the daemon takes them)"},               \
    {"timeout", "SECONDS", "give up when no daemon has been there for this long (default 30)"},     \
    {"json", NULL, "print each burst's `stored` event, one a line"},                             \
    LK_KEY_OPTIONS
/* clang-format on */

/* Files in different folders give their bursts the same id, so an id alone names no burst. */
typedef struct lk_burst_name {
    char id[LK_ID_SIZE];
    const char *source; /* its first file, or NULL */
} lk_burst_name;

typedef struct lk_paced_sender {
    luckyd_sender *sender;
    const char *endpoint;
    bool json;
    double rate_fps, timeout_s;
    int64_t due_ns;        /* of the next frame */
    int64_t connected_ns;  /* when a daemon was last there */
    const char *source;    /* of the burst that is being sent */
    lk_burst_name refused; /* the latest that was */
    bool failed, gave_up;
} lk_paced_sender;

/* Returns an exit status, and logs what is wrong. After success, lk_paced_sender_close must follow.
 */
int lk_paced_sender_open(lk_paced_sender *self, const char *endpoint, const lk_args *args);

/*
 * Waits until the daemon has room for another burst. False if it is gone, which is logged. `source`
 * is the burst's first file, which must last until lk_paced_sender_close, or NULL.
 */
bool lk_paced_sender_begin_burst(lk_paced_sender *self, const char *source);

/* Sends a frame when it is due, and frees its pixels later. False if its burst cannot go on. */
bool lk_paced_sender_send(lk_paced_sender *self, const lk_frame *frame, void *pixels);

/* Waits for every answer. Returns whether all that was sent is stored. */
bool lk_paced_sender_close(lk_paced_sender *self);
