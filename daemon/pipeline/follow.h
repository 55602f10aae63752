/* A synchronised camera keeps the same indices as its leader's burst of the same id or time. */
#pragma once

#include "daemon/pipeline/burst.h"

enum { LK_LEADER_CHOICES_KEPT = 128 };

typedef struct lk_leader_choice_frame {
    bool good, missing;
    int rank;  /* 0 for none */
    int group; /* from 0, and below the lead's `count` */
    lk_alignment alignment;
} lk_leader_choice_frame;

/* What the leader chose in one burst. */
typedef struct lk_leader_choice {
    char id[LK_ID_SIZE];
    char name[2 * LK_ID_SIZE]; /* in the archive, where only a burst's own revisions share it */
    char time[LK_TIME_SIZE];   /* the burst's earliest, or empty */
    lk_shape shape;
    int count;
    bool ranked;
    lk_leader_choice_frame frames[LK_MAX_FRAMES];
} lk_leader_choice;

/* Copies only the frames that it has, so that the memory of the others is never touched. */
void lk_leader_choice_copy(lk_leader_choice *to, const lk_leader_choice *from);

/* The latest leads. Zeroed, there are none. */
typedef struct lk_leader_choices {
    int64_t count;
    struct lk_received_choice {
        lk_leader_choice lead;
        int64_t came_ns;
        bool used;
        int used_index;    /* of a frame of that burst, which may come again */
        lk_digest used_by; /* that frame's */
    } at[LK_LEADER_CHOICES_KEPT];
} lk_leader_choices;

void lk_leader_choices_add(lk_leader_choices *self, const lk_leader_choice *lead, int64_t now_ns);

/* Whether a judged burst should wait for its leader's. */
bool lk_burst_would_follow(const lk_burst *burst);

/*
 * Gives the burst its leader's verdicts and reference, or else a reason why it keeps its own.
 * Returns whether that is final, and false if a better lead may yet come. With `last_chance` none
 * will, and it takes the best that there is.
 */
bool lk_leader_choices_apply(lk_leader_choices *self, lk_burst *burst, int64_t now_ns,
                             bool last_chance);

/* Whether a closed burst kept its own choice because it could not be paired with a leader's. */
bool lk_burst_failed_to_follow(const lk_burst *burst);
