#include "daemon/core/judge.h"

#include <stdlib.h>

#include "daemon/core/selection.h"
#include "kernels/guard.h"

/* A back end that has failed is tried again after 0, 1, 3, 7... bursts, since a try may be slow. */
enum { LONGEST_REST = 63 };

struct lk_judge {
    lk_judge_options options;
    lk_guard *first, *spare;

    int faults;     /* of the first back end, so far */
    lk_error fault; /* the latest, until it has scored a burst again */
    int rest, next_rest;

    bool use[LK_MAX_FRAMES];
    lk_scores scores;
};

lk_judge *lk_judge_new(const lk_judge_options *options, lk_error *error)
{
    lk_judge *self = calloc(1, sizeof *self);
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    self->options = *options;
    if ((self->first = lk_guard_new(options->backend, options->patience_ms, error)) &&
        (!options->spare || (self->spare = lk_guard_new(options->spare, 0, error))))
        return self;
    lk_judge_free(self);
    return NULL;
}

void lk_judge_free(lk_judge *self)
{
    if (!self)
        return;
    lk_guard_free(self->first);
    lk_guard_free(self->spare);
    free(self);
}

static lk_guard *guard_of(const lk_judge *self, const lk_burst *burst)
{
    return burst->failover.text[0] ? self->spare : self->first;
}

static bool begin_job(lk_judge *self, lk_burst *burst)
{
    burst->job = lk_guard_begin(guard_of(self, burst), &burst->rules.recipe, burst->format,
                                burst->count, &burst->trouble);
    return burst->job != NULL;
}

static void end_job(lk_judge *self, lk_burst *burst)
{
    lk_guard_end(guard_of(self, burst), burst->job);
    burst->job = NULL;
}

static bool measure(lk_judge *self, lk_burst *burst, int index)
{
    return lk_guard_measure(guard_of(self, burst), burst->job, index, lk_burst_pixels(burst, index),
                            &burst->trouble);
}

/* Measures on the spare back end all that the burst holds so far. */
static bool move_to_spare(lk_judge *self, lk_burst *burst, lk_error cause)
{
    end_job(self, burst);
    burst->failover = cause;
    burst->trouble.text[0] = '\0';
    bool ok = begin_job(self, burst);
    for (int i = 0; ok && i < burst->count; i++)
        ok = burst->slots[i].verdict != LK_UNRANKED || measure(self, burst, i);
    if (ok) {
        burst->backend = self->options.spare->ops->name;
    } else {
        end_job(self, burst);
        burst->failover.text[0] = '\0';
    }
    return ok;
}

/* After a failure. If the spare back end cannot do the work either, the first is not to blame. */
static bool fall_back(lk_judge *self, lk_burst *burst)
{
    if (!self->spare || guard_of(self, burst) == self->spare) {
        end_job(self, burst);
        return false;
    }
    if (!move_to_spare(self, burst, burst->trouble))
        return false;
    self->faults++;
    self->fault = burst->failover;
    self->rest = self->next_rest;
    self->next_rest = LK_MIN(2 * self->next_rest + 1, LONGEST_REST);
    return true;
}

void lk_judge_begin(lk_judge *self, lk_burst *burst)
{
    burst->backend = self->options.backend->ops->name;
    burst->faults_before = self->faults;
    if (burst->kind != LK_SCIENCE)
        return;
    if (self->rest > 0) {
        self->rest--;
        move_to_spare(self, burst, self->fault);
    } else if (!begin_job(self, burst)) {
        fall_back(self, burst);
    }
}

/* Bursts share the back end's queue, so a fault that one of them met may have spoilt any. */
static bool is_scoring(lk_judge *self, lk_burst *burst)
{
    if (burst->job && guard_of(self, burst) == self->first && burst->faults_before != self->faults)
        move_to_spare(self, burst, (lk_error){"the device failed while this burst was open"});
    return burst->job != NULL;
}

void lk_judge_frame(lk_judge *self, lk_burst *burst, int index)
{
    if (!burst->job)
        return;
    lk_slot *slot = &burst->slots[index];
    slot->reason =
        burst->rules.screen ? lk_screen_frame(lk_burst_pixels(burst, index), burst->format) : NULL;
    if (slot->reason)
        slot->verdict = LK_INVALID;
    else if (!measure(self, burst, index))
        fall_back(self, burst);
}

static bool score(lk_judge *self, lk_burst *burst)
{
    for (int i = 0; i < burst->count; i++)
        self->use[i] = burst->slots[i].verdict == LK_UNRANKED;
    lk_guard *guard = guard_of(self, burst);
    if (!lk_guard_score(guard, burst->job, burst->count, self->use, &self->scores, &burst->trouble))
        return false;
    if (guard == self->first) {
        self->fault.text[0] = '\0';
        self->rest = self->next_rest = 0;
    }
    return true;
}

void lk_judge_finish(lk_judge *self, lk_burst *burst)
{
    if (burst->kind != LK_SCIENCE)
        lk_select_none(burst, lk_kind_names[burst->kind]);
    else if (is_scoring(self, burst) &&
             (score(self, burst) || (fall_back(self, burst) && score(self, burst))))
        lk_select(burst, &self->scores);
    else
        lk_select_none(burst, burst->trouble.text);
    end_job(self, burst);
}

const char *lk_judge_fault(const lk_judge *self)
{
    return self->fault.text[0] ? self->fault.text : NULL;
}

bool lk_judge_rehearse(lk_judge *self, const lk_rules *rules, lk_shape shape, const void *pixels,
                       lk_error *error)
{
    const lk_format format = {shape, LK_UINT16};
    for (int i = 0; i < rules->frames; i++)
        self->use[i] = i == 0;

    lk_job *job = lk_guard_begin(self->first, &rules->recipe, format, rules->frames, error);
    const bool ok =
        job && lk_guard_measure(self->first, job, 0, pixels, error) &&
        lk_guard_score(self->first, job, rules->frames, self->use, &self->scores, error);
    lk_guard_end(self->first, job);
    return ok;
}
