/* A synchronised camera keeps the same indices as its leader's burst of the same id. */
#pragma once

#include "daemon/core/burst.h"

enum { LK_LEADS_KEPT = 128 };

/* What the leader chose in one burst. */
typedef struct lk_lead {
    char id[LK_ID_SIZE];
    char time[LK_TIME_SIZE]; /* the burst's earliest, or empty */
    int count;
    bool ranked;
    uint8_t good[LK_MAX_FRAMES / 8]; /* a bit for each index */
} lk_lead;

/* The latest leads. Zeroed, there are none. */
typedef struct lk_leads {
    int64_t count;
    struct lk_held_lead {
        lk_lead lead;
        int64_t came_ns;
        bool used;
        lk_digest used_by; /* a frame of that burst, which may come again */
    } at[LK_LEADS_KEPT];
} lk_leads;

void lk_leads_add(lk_leads *self, const lk_lead *lead, int64_t now_ns);

/* Whether a judged burst should wait for its leader's. */
bool lk_burst_would_follow(const lk_burst *burst);

/*
 * Gives the burst its leader's verdicts, or else a reason why it keeps its own. Returns whether
 * that is final, and false if the right lead may yet come.
 */
bool lk_leads_apply(lk_leads *self, lk_burst *burst, int64_t now_ns);
