#include "daemon/core/judge.h"

#include <stdlib.h>

#include "daemon/core/selection.h"

struct lk_judge {
    lk_backend *backend;
    lk_scorer *scorer;
    bool use[LK_MAX_FRAMES];
    double scores[LK_MAX_FRAMES];
};

lk_judge *lk_judge_new(lk_backend *backend)
{
    lk_judge *self = calloc(1, sizeof *self);
    if (!self || !(self->scorer = lk_scorer_new(backend))) {
        free(self);
        return NULL;
    }
    self->backend = backend;
    return self;
}

void lk_judge_free(lk_judge *self)
{
    if (self)
        lk_scorer_free(self->scorer);
    free(self);
}

static void end_job(lk_burst *burst)
{
    lk_job_end(burst->job);
    burst->job = NULL;
}

void lk_judge_begin(lk_judge *self, lk_burst *burst)
{
    burst->backend = self->backend->ops->name;
    if (burst->kind == LK_SCIENCE)
        burst->job = lk_scorer_begin(self->scorer, &burst->rules.recipe, burst->format,
                                     burst->count, &burst->trouble);
}

void lk_judge_frame(lk_judge *self, lk_burst *burst, int index)
{
    (void)self;
    if (!burst->job)
        return;
    lk_slot *slot = &burst->slots[index];
    const void *pixels = lk_burst_pixels(burst, index);

    slot->reason = burst->rules.screen ? lk_screen_frame(pixels, burst->format) : NULL;
    if (slot->reason)
        slot->verdict = LK_INVALID;
    else if (!lk_job_measure(burst->job, index, pixels, &burst->trouble))
        end_job(burst);
}

void lk_judge_finish(lk_judge *self, lk_burst *burst)
{
    for (int i = 0; i < burst->count; i++)
        self->use[i] = burst->slots[i].verdict == LK_UNRANKED;

    if (burst->kind != LK_SCIENCE)
        lk_select_none(burst, lk_kind_names[burst->kind]);
    else if (burst->job && lk_job_score(burst->job, self->use, self->scores, &burst->trouble))
        lk_select(burst, self->scores);
    else
        lk_select_none(burst, burst->trouble.text);
    end_job(burst);
}

bool lk_judge_rehearse(lk_judge *self, const lk_rules *rules, lk_shape shape, const void *pixels,
                       lk_error *error)
{
    const lk_format format = {shape, LK_UINT16};
    for (int i = 0; i < rules->frames; i++)
        self->use[i] = i == 0;

    lk_job *job = lk_scorer_begin(self->scorer, &rules->recipe, format, rules->frames, error);
    const bool ok = job && lk_job_measure(job, 0, pixels, error) &&
                    lk_job_score(job, self->use, self->scores, error);
    lk_job_end(job);
    return ok;
}
