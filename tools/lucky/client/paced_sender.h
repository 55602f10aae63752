/*
 * Sends frames to a daemon at a given rate and prints its replies, for `lucky send` and `lucky
 * simulate`. Only the main thread uses this.
 */
#pragma once

#include "tools/lucky/client/keys.h"

/* clang-format off */
#define LK_PACED_SENDER_OPTIONS                                                                   \
    {"rate", "FPS", "frames a second (default: as fast as the daemon takes them)"},               \
    {"timeout", "SECONDS", "give up when no daemon has been there for this long (default 30)"},   \
    {"json", NULL, "print each burst's `stored` event, one a line"},                              \
    LK_KEY_OPTIONS
/* clang-format on */

/* Identifies a burst. An id is not enough, as files in different folders can give the same one. */
typedef struct lk_burst_name {
    char id[LK_ID_SIZE];
    const char *source; /* its first file, or NULL */
} lk_burst_name;

typedef struct lk_paced_sender {
    luckyd_sender *sender;
    const char *endpoint;
    bool json;
    double rate_fps, timeout_s;
    int64_t due_ns;        /* when the next frame is due */
    int64_t connected_ns;  /* when a daemon was last connected */
    const char *source;    /* the first file of the burst that is being sent */
    lk_burst_name refused; /* the burst that was refused last */
    bool failed;           /* a burst was refused or could not be sent */
    bool gave_up;          /* the daemon is gone, so nothing more is sent */
} lk_paced_sender;

/*
 * Reads `LK_PACED_SENDER_OPTIONS` and connects. On failure it logs the reason. After
 * success the caller must call `lk_paced_sender_close`.
 */
bool lk_paced_sender_open(lk_paced_sender *self, const char *endpoint, const lk_args *args);

/*
 * Waits until another burst may be sent. If the daemon is gone, it logs that and returns false.
 * `source` is the burst's first file, which must stay valid until `lk_paced_sender_close`, or NULL.
 */
bool lk_paced_sender_begin_burst(lk_paced_sender *self, const char *source);

/*
 * Sends a frame when it is due, and takes ownership of `pixels`, which must come from malloc.
 * Returns false if the rest of the burst should not be sent.
 */
bool lk_paced_sender_send(lk_paced_sender *self, const lk_frame *frame, void *pixels);

/* Waits for every reply, and disconnects. Returns whether everything that was sent is stored. */
bool lk_paced_sender_close(lk_paced_sender *self);
