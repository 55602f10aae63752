/*
 * Frame selection for a channel with the `follow` setting. Such a channel, the follower, has a
 * camera that is synchronised with another channel's, the leader's. It selects the frame indices
 * that the leader selected in the burst of the same id or time. Its shifts also count from the
 * leader's reference frame, so that the two stacks are aligned.
 *
 * An `lk_leader_choices` belongs to the following channel's receiving thread.
 */
#pragma once

#include "daemon/pipeline/burst.h"

/* A follower remembers this many of its leader's latest choices. */
enum { LK_LEADER_CHOICES_KEPT = 128 };

typedef struct lk_leader_choice_frame {
    bool good, missing;
    int rank;  /* From 1, or 0 if the frame has no rank. */
    int group; /* From 0, and less than the choice's `count`. */
    lk_alignment alignment;
} lk_leader_choice_frame;

/* What the leader chose in one burst. */
typedef struct lk_leader_choice {
    char id[LK_ID_SIZE];
    /* The burst's name in the archive, which only its own revisions share. */
    char name[2 * LK_ID_SIZE];
    char time[LK_TIME_SIZE]; /* The earliest time of its frames, or empty. */
    lk_shape shape;
    int count;
    bool ranked; /* False if the leader could not rank the burst. */
    lk_leader_choice_frame frames[LK_MAX_FRAMES];
} lk_leader_choice;

/* The leader's latest choices, in a ring. A zeroed one is empty. */
typedef struct lk_leader_choices {
    int64_t count; /* How many were ever added. */
    struct lk_received_choice {
        lk_leader_choice choice;
        int64_t received_ns;
        bool used; /* A burst has followed it. */
        /* The index and digest of a frame of that burst, to recognise it if it is ranked again. */
        int used_index;
        lk_digest used_digest;
    } at[LK_LEADER_CHOICES_KEPT];
} lk_leader_choices;

/* Stores a copy of `choice`, in place of the oldest if the ring is full. */
void lk_leader_choices_add(lk_leader_choices *self, const lk_leader_choice *choice, int64_t now_ns);

/* Returns whether a burst that has been ranked should wait for its leader's choice. */
bool lk_burst_would_follow(const lk_burst *burst);

/*
 * Gives a ranked burst the verdicts and the reference frame of `choice`. If they do not fit, it
 * sets `not_followed` instead.
 */
void lk_burst_follow(lk_burst *burst, const lk_leader_choice *choice);

/* Returns the reason to put in `not_followed` while a ranked burst has no leader's choice. */
const char *lk_burst_why_not_followed(const lk_burst *burst);

/*
 * Looks for the leader's choice for `burst`. If one fits, the burst takes its verdicts and its
 * reference frame; if one is found but does not fit, `not_followed` says why. Returns true if that
 * is final, and false if a better match may still arrive. With `last_chance`, it uses the best
 * match so far, and returns false only if there is none.
 */
bool lk_leader_choices_apply(lk_leader_choices *self, lk_burst *burst, int64_t now_ns,
                             bool last_chance);

/*
 * Returns whether a closed burst kept its own choice because no choice of the leader's fitted it.
 * An unranked leader's burst is not such a failure.
 */
bool lk_burst_failed_to_follow(const lk_burst *burst);
