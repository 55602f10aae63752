/*
 * A burst: its frames, and what was decided about each. The pipeline fills it while it is open.
 * Once it is closed nothing changes it, so any thread may read it until it is released.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/device/device_pool.h"
#include "daemon/device/failover.h"
#include "daemon/pipeline/frame.h"
#include "kernels/metric/scorer.h"

enum { LK_MAX_SENDERS = 8, LK_NO_GROUP = -1 };

/* Header cards live outside the arena, so they need a bound of their own. */
#define LK_MOST_CARDS_BYTES (128 * LK_MIB)

typedef enum lk_verdict {
    LK_MISSING,
    LK_GOOD,
    LK_BAD,
    LK_INVALID,
    LK_UNRANKED,
    LK_VERDICTS
} lk_verdict;

extern const char *const lk_verdict_names[LK_VERDICTS];

/* The place of one frame. It is LK_MISSING until the frame comes, then LK_UNRANKED until judged. */
typedef struct lk_slot {
    lk_verdict verdict;
    double score;       /* if it has a rank */
    int rank;           /* from 1; 0 for none */
    const char *reason; /* or NULL; lives as long as the burst */
    int group;          /* from 0; or LK_NO_GROUP, if it is missing and nothing tells */
    /* If it has a rank; in the frame's own pixels, and comparable within its group. */
    lk_alignment alignment;
    bool is_led;      /* then `alignment` counts from the moment of the leader's reference frame */
    int reference;    /* which has this index */
    lk_cutout cutout; /* where the burst's `tracked` rectangle lies in this frame */

    lk_digest digest;
    char time[LK_TIME_SIZE];
    char *cards, *source;
    int connection;     /* that it came by */
    bool cards_dropped; /* they came, but too many were held already */
    bool repeated;      /* it came again, unchanged */
} lk_slot;

/* What a group of like frames came to. The members mean what a burst's do. */
typedef struct lk_group {
    int count;
    lk_rect area;
    double quality, spread_to_noise;
    char *trouble; /* or NULL */
} lk_group;

/* Sees to it that a frame lies in its place, just before it is measured. */
typedef struct lk_supply {
    bool (*bring)(void *context, int index, lk_error *error);
    void *context;
} lk_supply;

typedef struct lk_burst {
    atomic_int references;
    char id[LK_ID_SIZE];
    char *run; /* or NULL */
    lk_format format;
    lk_raster raster;
    lk_kind kind;
    lk_channel_params params;
    int64_t arrival_s, latest_arrival_s; /* of its first frame and its last, since 1970 */
    const char *backend;                 /* the name of the one that scored it */
    lk_error trouble;                    /* why a science burst has no ranking, or none to trust */
    union {
        lk_failover_attempt attempt;
        lk_error failover; /* why the spare back end scored it; else empty */
    };
    lk_rect area;                        /* that was scored; no rows if none was */
    double quality, spread_to_noise;     /* see lk_scores */
    const char *not_followed; /* why it ranked for itself though it has a leader; else NULL */
    bool keep_all;            /* an operator asked for that while it was open */
    bool refused;             /* the calibration or the mosaic is wrong, as `trouble` says */
    bool count_given;         /* by the sender */

    int *arrivals;    /* the indices that were `received`, in the order in which they came */
    lk_setup *setups; /* by index */
    int group_count;  /* 1 until it is closed */
    lk_group *groups; /* if it was judged group by group; else NULL */

    lk_sender senders[LK_MAX_SENDERS]; /* the latest ones, each once; the first is the newest */
    char *pixels;                      /* borrowed from the arena */
    lk_device_frames *device_frames; /* a copy on the GPU of the frames as they are scored; or NULL */
    size_t cards_bytes;

    /* The frames that `pixels` has places for. With fewer than `count` they take turns. */
    int room;
    lk_supply supply; /* which it then needs */

    /* If this is one group of a burst (see groups.h), its frames' indices there; else NULL. */
    const int *whole_indices;

    /* The file that holds its frames until it is stored, or 0; see store/spool.h. */
    uint64_t spool;

    /* Whoever holds the burst may link it into a list. */
    struct lk_burst *next;

    /* The pipeline's own, while it is open. */
    lk_score_job *job;
    lk_rect region;  /* that the job measures or probes; no rows for the metric's own area */
    bool surveyed;   /* it is screened, and its region is settled */
    bool cut_out;    /* the next three are settled; see cutouts.h */
    lk_rect tracked; /* what clarity measures again, as it lies in one frame; else no rows */
    bool follows;    /* it lies elsewhere in others */
    lk_calibration *self_calibration; /* learnt from the frames, held; or NULL */
    int first_index;                  /* of the frame that came first */
    bool mixed;        /* its frames plainly differ in setup, so measuring waits for the groups */
    int dark_misfits;  /* of the frames held against the dark, those that failed less the rest */
    lk_error misfit;   /* why the latest did */
    int64_t deadline_ns;
    int64_t first_number; /* if running numbers formed it; else -1 */
    int stream;           /* see senders.h */
    bool evicted; /* the pipeline has taken it out of the burst cache */
    bool paused;          /* it has timed out, and is kept open for a camera that often pauses */
    bool spooling;        /* the caller is saving frames of it */
    int spooled;          /* how many of its `arrivals` the caller was given to save */

    int received, count;
    lk_slot slots[];
} lk_burst;

/* The memory that `count` frames like this one need, with a mosaic's cells. */
size_t lk_burst_bytes(const lk_frame *frame, int count);

/* An empty burst of `count` frames like this one. NULL if out of memory. */
lk_burst *lk_burst_new(const lk_frame *frame, int count, const lk_channel_params *params,
                       void *pixels);

/*
 * A new burst has one reference. Dropping the last frees the burst, but not its `pixels`. Any
 * thread. lk_burst_unref accepts NULL.
 */
lk_burst *lk_burst_ref(lk_burst *self);
void lk_burst_unref(lk_burst *self);
#define lk_burst_free lk_burst_unref

/* Frees the frames' cards and sources. */
void lk_burst_drop_texts(lk_burst *self);

/* Copies a frame into its empty slot, with its cards only if they are within the allowance. */
bool lk_burst_put(lk_burst *self, const lk_frame *frame, size_t cards_allowance_bytes);

/* Makes a mosaic's cells from the frame that lies in its place. Any other frame needs none. */
void lk_burst_make_cells(lk_burst *self, int index);

/* Sees to it that a frame lies in its place, if the burst has a supply. */
bool lk_burst_bring(const lk_burst *self, int index, lk_error *error);

/* The frame in a filled slot, borrowing from the burst. */
lk_frame lk_burst_get(const lk_burst *self, int index);

/* The frame that came last. Of an empty burst, what its frames have in common. */
lk_frame lk_burst_latest(const lk_burst *self);

/* The earliest `time` of its frames and the latest, or NULL. */
const char *lk_burst_time(const lk_burst *self);
const char *lk_burst_end_time(const lk_burst *self);

/* Frames of a burst that were stored before the rest of it came. */
typedef struct lk_earlier_frames {
    int burst_length; /* as it was stored; no more than the rest has room for */
    bool keep_all;
    int count;
    lk_frame *at;
    lk_setup *setups; /* by index, also the rest's, all as a stored header states them */
} lk_earlier_frames;

void lk_burst_add_sender(lk_burst *self, const lk_sender *sender);
void *lk_burst_pixels(const lk_burst *self, int index);

/* A frame as it is scored: itself, or a mosaic's cells. The burst's `region` is in its pixels. */
lk_format lk_burst_scored_format(const lk_burst *self);
void *lk_burst_scored_pixels(const lk_burst *self, int index);

/* A first-in, first-out list of bursts. Zeroed, it is empty. */
typedef struct lk_burst_list {
    lk_burst *first, *last;
    int count;
} lk_burst_list;

void lk_burst_list_append(lk_burst_list *self, lk_burst *burst);
void lk_burst_list_remove(lk_burst_list *self, lk_burst *burst);
/* Removes and returns the first, or NULL. */
lk_burst *lk_burst_list_pop(lk_burst_list *self);
