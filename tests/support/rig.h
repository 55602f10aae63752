/* A pipeline on the CPU back end, with an invented clock and an invented camera. */
#pragma once

#include "daemon/pipeline/pipeline.h"
#include "tests/support/check.h"

enum {
    RIG_SIDE = 64,
    RIG_FRAMES = 4, /* in a burst, of which half are kept */
    RIG_TIMEOUT_MS = 1000,
};

typedef struct rig_options {
    lk_metric metric;
    int room; /* for this many bursts; 0 for plenty */
    bool senders_can_retry;
} rig_options;

typedef struct rig {
    lk_backend *backend;
    lk_pipeline *pipeline;
    int64_t now_ns;
    lk_error reason; /* of the latest refusal */
    uint16_t pixels[RIG_SIDE * RIG_SIDE];
} rig;

lk_backend *open_cpu_backend(void);

rig *rig_new(rig_options options);
void rig_free(rig *self);

/*
 * A frame of one fixed scene, which gradient scores higher for more `contrast`, up to 1000. At
 * 0 it is blank. Its pixels last until the next frame is made.
 */
lk_frame rig_frame(rig *self, const char *burst, int index, int contrast);

lk_outcome rig_offer(rig *self, lk_frame frame);

/* Offers a frame that must be taken. */
void rig_send(rig *self, const char *burst, int index, int contrast);
/* Likewise a whole burst, whose contrast rises by one from frame to frame. */
void rig_send_burst(rig *self, const char *burst, int first_contrast);

/* Lets time pass, and returns what lk_pipeline_tick does. */
int64_t rig_wait(rig *self, int ms);

/* The next closed burst, which must be there. */
lk_burst *rig_take(rig *self);

/* Takes and releases the next closed burst, which must have this id and these verdicts. */
#define assert_closed(self, id, verdicts) rig_check_closed(self, id, verdicts, __FILE__, __LINE__)
#define assert_none_closed(self) assert_null(lk_pipeline_take((self)->pipeline))

void rig_check_closed(rig *self, const char *id, const char *verdicts, const char *file, int line);

lk_pipeline_stats rig_stats(const rig *self);

/* A letter a frame: Good, Bad, Invalid, Unranked, or - for missing. Lasts until the next call. */
const char *verdicts_of(const lk_burst *burst);
