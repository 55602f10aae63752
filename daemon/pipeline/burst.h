/*
 * A burst: its frames' pixels, and what was decided about each frame. It is the one object that
 * ranking, storing and the post-stages all work on.
 *
 * While a burst is open, only the thread that ranks it may use it. Once it is closed its results no
 * longer change, and any thread that holds a reference may read them and the pixels.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/device/device_pool.h"
#include "daemon/device/failover.h"
#include "daemon/pipeline/frame.h"
#include "kernels/metric/scorer.h"

enum { LK_MAX_SENDERS = 8, LK_NO_GROUP = -1 };

/* Limits the header cards that a channel holds, since they lie outside the arena. */
#define LK_MAX_CARDS_BYTES (128 * LK_MIB)

typedef enum lk_verdict {
    LK_MISSING,  /* the frame has not arrived */
    LK_GOOD,     /* it was selected */
    LK_BAD,      /* it was ranked, and not selected */
    LK_INVALID,  /* screening rejected it, or it could not be scored */
    LK_UNRANKED, /* it has arrived, but its burst has no ranking, or none yet */
    LK_VERDICTS
} lk_verdict;

extern const char *const lk_verdict_names[LK_VERDICTS];

/* All that a burst knows about one of its frames, except the pixels. */
typedef struct lk_slot {
    lk_verdict verdict;
    double score;       /* valid if `rank` is not 0 */
    int rank;           /* from 1, within the frame's group; 0 for none */
    const char *reason; /* for the verdict, or NULL; it lasts as long as the burst */
    int group;          /* from 0; LK_NO_GROUP for a missing frame whose group is unknown */

    /* Valid if `rank` is not 0. The shift is in frame pixels, and comparable within the group. */
    lk_alignment alignment;
    /* the shift counts from a leading channel's reference frame (follower_selection.h) */
    bool is_relative_to_leader;
    int reference;    /* with `is_relative_to_leader`, the index of that frame */
    lk_cutout cutout; /* where the burst's `tracked` rectangle lies in this frame */

    lk_digest digest;
    char time[LK_TIME_SIZE];
    char *cards, *source; /* copies of lk_frame's */
    int connection;       /* on which the frame arrived */
    bool cards_dropped;   /* the frame had cards, but the memory for cards was full */
    bool repeated;        /* the frame arrived again, with the same pixels */
} lk_slot;

/* The results of ranking one group (groups.h). Each member is the group's version of lk_burst's. */
typedef struct lk_group {
    int count;
    lk_rect area;
    double quality, spread_to_noise;
    char *error;                 /* or NULL */
    lk_calibration *calibration; /* with a reference held; or NULL */
} lk_group;

typedef struct lk_frame_loader {
    /* Reads frame `index` from its file into lk_burst_pixels, unless it is there already. */
    bool (*load)(void *context, int index, lk_error *error);
    void *context;
    /* If not NULL, it is told of loaded frames just before a back end starts to read them. */
    bool (*before_measuring)(void *context, int first, int count, lk_error *error);
} lk_frame_loader;

typedef struct lk_burst {
    atomic_int references;

    /* What the burst is. */
    char id[LK_ID_SIZE];
    char *run; /* or NULL */
    lk_format format;
    lk_pixel_layout pixel_layout;
    lk_kind kind;
    lk_channel_params params;            /* the settings that held when its first frame arrived */
    int64_t arrival_s, latest_arrival_s; /* of its first and last frames, in Unix time */
    bool count_given;                    /* the sender stated `count` */
    bool keep_all;                     /* an operator asked to keep all frames while it was open */
    lk_sender senders[LK_MAX_SENDERS]; /* whom to answer: each once, the latest first */
    int *arrivals;                     /* the `received` indices, in the order of arrival */
    lk_setup *setups;                  /* by frame index */
    size_t cards_bytes;                /* of all its slots' `cards` */
    uint64_t spool;                    /* the number of its spool file (archive/spool.h), or 0 */

    /* Where its pixels are. */
    char *pixels;           /* in host memory; borrowed, usually from an arena */
    int capacity;           /* the frames that `pixels` holds; frame i uses place i % `capacity` */
    lk_frame_loader loader; /* may be zeroed, unless `capacity` is less than `count` */
    lk_device_frames *device_frames; /* a GPU copy of the frames as they are scored, or NULL */
    lk_device_frames_weak_ref device_copy; /* the same, even after the burst has given it back */
    const int *whole_indices; /* if this is one group of a burst, its frames' indices there */

    /* The results of ranking. */
    const char *backend;          /* the name of the back end that scored it */
    lk_failover_attempt failover; /* its `reason` says why the CPU replaced the GPU, if it did */
    lk_error error; /* why a science burst has no ranking, or none to trust; else empty */
    bool refused;   /* `error` is that the calibration or colour pattern does not fit */
    lk_rect area;   /* that was scored; no rows if none was */
    double quality, spread_to_noise; /* as in lk_scores */
    const char *not_followed;        /* why it did not take its leader's choice, or NULL */
    int group_count;                 /* 1 until it is closed */
    lk_group *groups;                /* if it was ranked group by group; else NULL */

    /* The ranker's working state. */
    lk_score_job *job;
    struct {
        int first, count;
    } pending;        /* consecutive frames that `job` has yet to measure (pending_frames.h) */
    lk_rect region;   /* that `job` measures or probes; no rows for the metric's default area */
    bool is_screened; /* screening is done, and `region` is final */
    lk_calibration *stray_mask; /* with a reference held, or NULL (stray_pixels.h) */
    lk_calibration *hit_mask;   /* with a reference held, or NULL (tracking/cosmic_rays.h) */
    bool cutouts_are_final;     /* the next three members are final (tracking/cutouts.h) */
    lk_rect tracked;   /* what a second measurement covers in one frame; no rows if there is none */
    bool cutouts_move; /* `tracked` follows the scene, so no sensor pattern is fitted */
    lk_rect inside_edges;             /* the area inside a small field stop; no rows without one */
    lk_calibration *self_calibration; /* learnt from the frames, with a reference held; or NULL */
    int first_index;                  /* of the frame that arrived first */
    bool has_mixed_setups;  /* its frames differ in setup, so measuring awaits the groups */
    int dark_mismatches;    /* frames that failed lk_dark_check, less those that passed */
    lk_error dark_mismatch; /* why the latest of those failed */

    /* The pipeline's working state. */
    struct lk_burst *next; /* in an lk_burst_list */
    int64_t deadline_ns;   /* when it times out, or stops waiting for its leader */
    int64_t first_number;  /* the running number of frame 0, or -1 if its frames have indices */
    int stream;            /* of its sender (sender_streams.h) */
    bool paused;           /* it has timed out, but stays open since its camera often pauses */
    bool spooling;         /* the caller is writing frames of it to its spool */
    int spooled;           /* how many `arrivals` were handed out to be spooled */
    bool evicted;          /* it has been removed from the burst cache, to reuse its memory */

    int received, count; /* the frames that have arrived, and those that make it complete */
    lk_slot slots[];     /* by frame index */
} lk_burst;

/*
 * Chooses the calibration of a burst whose `dark` or `flat` is LK_LATEST. `choose` returns a new
 * reference, or NULL for none, for the group whose first frame is `index`. It may be called before
 * the other frames have arrived.
 */
typedef struct lk_calibration_chooser {
    lk_calibration *(*choose)(void *context, const lk_burst *burst, int index);
    void *context;
} lk_calibration_chooser;

/* The size of `pixels` for `count` frames like `frame`, including a Bayer burst's cells. */
size_t lk_burst_bytes(const lk_frame *frame, int count);

/* Returns an empty burst for `count` frames like `frame`, or NULL if out of memory. */
lk_burst *lk_burst_new(const lk_frame *frame, int count, const lk_channel_params *params,
                       void *pixels);

/*
 * A new burst has one reference. Dropping the last frees the burst, but not its `pixels`. Any
 * thread. lk_burst_unref accepts NULL.
 */
lk_burst *lk_burst_ref(lk_burst *self);
void lk_burst_unref(lk_burst *self);

/* Returns the calibration of one group of a ranked burst, or NULL. A burst's only group is 0. */
lk_calibration *lk_burst_calibration(const lk_burst *self, int group);

/* Replaces the calibration in `params`. It takes over the reference, which may be NULL. */
void lk_burst_set_calibration(lk_burst *self, lk_calibration *calibration);

/* Frees every slot's `cards` and `source`. */
void lk_burst_drop_texts(lk_burst *self);

/*
 * Copies a frame into its empty slot. Its cards are dropped if they are longer than
 * `cards_allowance_bytes`. Returns false if out of memory.
 */
bool lk_burst_put(lk_burst *self, const lk_frame *frame, size_t cards_allowance_bytes);

/* For a Bayer burst, computes the cells (bayer.h) of frame `index` from its pixels. */
void lk_burst_make_cells(lk_burst *self, int index);

/* Makes sure that frame `index` is in lk_burst_pixels, by calling the `loader` if there is one. */
bool lk_burst_load_frame(const lk_burst *self, int index, lk_error *error);

/* Returns frame `index`, which has arrived. Its pointers are borrowed from the burst. */
lk_frame lk_burst_get(const lk_burst *self, int index);

/* Returns the frame that arrived last. For an empty burst, only the burst-wide members are set. */
lk_frame lk_burst_latest(const lk_burst *self);

/* Return the earliest and the latest `time` of its frames, or NULL if none has one. */
const char *lk_burst_time(const lk_burst *self);
const char *lk_burst_end_time(const lk_burst *self);

/* Puts `sender` first in `senders`. If they are full, the oldest is dropped. */
void lk_burst_add_sender(lk_burst *self, const lk_sender *sender);

/* Returns a frame's index in the whole burst, which differs only if `self` is one group of that. */
static inline int lk_burst_whole_index(const lk_burst *self, int index)
{
    return self->whole_indices ? self->whole_indices[index] : index;
}

void *lk_burst_pixels(const lk_burst *self, int index);

/*
 * A Bayer burst is scored on its frames' cells, and any other on the frames themselves. `region`
 * and `tracked` are in those pixels.
 */
lk_format lk_burst_scored_format(const lk_burst *self);
void *lk_burst_scored_pixels(const lk_burst *self, int index);

/* The frames that were stored when a burst timed out, read back because late frames have come. */
typedef struct lk_partial_burst {
    int burst_length; /* the stored burst's `count`; at most that of the burst of late frames */
    bool keep_all;
    int count;
    lk_frame *at;     /* `count` frames */
    lk_setup *setups; /* by index, for the late frames too, as a stored header would state them */
} lk_partial_burst;

/* A first-in, first-out list of bursts, which holds no references. A zeroed list is empty. */
typedef struct lk_burst_list {
    lk_burst *first, *last;
    int count;
} lk_burst_list;

void lk_burst_list_append(lk_burst_list *self, lk_burst *burst);
void lk_burst_list_remove(lk_burst_list *self, lk_burst *burst);
/* Removes and returns the first burst, or returns NULL. */
lk_burst *lk_burst_list_pop(lk_burst_list *self);
