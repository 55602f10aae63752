#include "daemon/archive/manifest.h"

#include <stdlib.h>

#include "daemon/util/log.h"
#include "daemon/util/text.h"

/* Shifts are rounded to this fraction of a pixel: finer than their error, and short in decimal. */
enum { SHIFT_STEPS_PER_PIXEL = 256 };

/* The groups follow the frames in the same block. */
lk_manifest *lk_manifest_alloc(int frame_count, int group_count)
{
    lk_manifest *self = calloc(1, sizeof *self + frame_count * sizeof *self->frames +
                                      group_count * sizeof *self->groups);
    if (!self)
        return NULL;
    self->references = 1;
    self->strings = json_array();
    self->frame_count = frame_count;
    self->group_count = group_count;
    self->groups = (lk_manifest_group *)(self->frames + frame_count);
    return self;
}

lk_manifest *lk_manifest_ref(lk_manifest *self)
{
    if (self)
        self->references++;
    return self;
}

void lk_manifest_unref(lk_manifest *self)
{
    if (!self || --self->references > 0)
        return;
    json_decref(self->strings);
    json_decref(self->parsed);
    json_decref(self->warnings);
    json_decref(self->settings);
    free(self);
}

bool lk_manifest_set_string(lk_manifest *self, const char **member, const char *text)
{
    json_t *copy = text ? json_string_nocheck(text) : NULL;
    const bool ok = !text || json_array_append_new(self->strings, copy) == 0;
    *member = ok ? json_string_value(copy) : NULL;
    return ok;
}

lk_verdict_counts lk_manifest_count_verdicts(const lk_manifest *self)
{
    lk_verdict_counts counts = {.expected = self->frame_count};
    for (int i = 0; i < self->frame_count; i++)
        counts.of[self->frames[i].verdict]++;
    return counts;
}

void lk_manifest_recount(lk_manifest *self)
{
    self->counts = lk_manifest_count_verdicts(self);
}

bool lk_manifest_has_good_frames(const lk_manifest *self)
{
    return lk_manifest_count_verdicts(self).of[LK_GOOD] > 0;
}

lk_seeing lk_manifest_seeing_of(const lk_manifest *self, const lk_manifest_frame *frame)
{
    const bool has_group = frame->group >= 0 && frame->group < self->group_count;
    return has_group ? self->groups[frame->group].seeing : self->seeing;
}

const lk_calibration_record *lk_manifest_calibration_of(const lk_manifest *self,
                                                        const lk_manifest_frame *frame)
{
    const bool has_group = frame->group >= 0 && frame->group < self->group_count;
    return has_group ? &self->groups[frame->group].ranking.calibration : &self->ranking.calibration;
}

bool lk_manifest_frame_is_bad(const lk_manifest_frame *frame)
{
    return frame->verdict == LK_BAD || frame->verdict == LK_INVALID;
}

static const char *null_if_empty(const char *text)
{
    return text && *text ? text : NULL;
}

/* From a burst */

static double round_shift(double pixels)
{
    return round(SHIFT_STEPS_PER_PIXEL * pixels) / SHIFT_STEPS_PER_PIXEL;
}

static bool copy_frame(lk_manifest *self, const lk_slot *slot, int index)
{
    lk_manifest_frame *frame = &self->frames[index];
    *frame = (lk_manifest_frame){
        .index = index,
        .verdict = slot->verdict,
        .score = slot->rank ? slot->score : NAN,
        .rank = slot->rank,
        .group = self->group_count ? slot->group : LK_NO_GROUP,
        .registered = true,
        .placed = slot->rank && slot->alignment.placed,
        .reference = slot->is_relative_to_leader ? slot->reference : LK_NO_REFERENCE,
        .has_digest = slot->verdict != LK_MISSING,
        .digest = slot->digest,
        .plane = LK_NO_PLANE,
    };
    if (frame->placed)
        frame->shift =
            (lk_shift){round_shift(slot->alignment.rows), round_shift(slot->alignment.cols)};
    return lk_manifest_set_string(self, &frame->reason, slot->reason) &&
           lk_manifest_set_string(self, &frame->source, slot->source);
}

static lk_ranking_summary ranking_summary_of(lk_rect region, double quality, double spread_to_noise)
{
    const bool within_noise = spread_to_noise < LK_MIN_SPREAD_TO_NOISE || quality == 0;
    return (lk_ranking_summary){region, quality, spread_to_noise, within_noise, .reason = NULL};
}

/* A calibration was not used on frames that were not scored. */
static bool record_calibration(lk_manifest *self, lk_ranking_summary *ranking,
                               const lk_calibration *used)
{
    if (!used || ranking->region.rows == 0)
        return true;
    lk_calibration_record *record = &ranking->calibration;
    bool ok = lk_manifest_set_string(self, &record->digest, null_if_empty(used->digest));
    for (int i = 0; ok && i < LK_CALIBRATION_PARTS; i++)
        ok = lk_manifest_set_string(self, &record->files[i], used->files[i]);
    return ok;
}

static bool copy_strings(lk_manifest *self, const lk_burst *burst)
{
    return lk_manifest_set_string(self, &self->id, burst->id) &&
           lk_manifest_set_string(self, &self->run, burst->run) &&
           lk_manifest_set_string(self, &self->time, lk_burst_time(burst)) &&
           lk_manifest_set_string(self, &self->backend, burst->backend) &&
           lk_manifest_set_string(self, &self->failover,
                                  null_if_empty(burst->failover.reason.text)) &&
           lk_manifest_set_string(self, &self->leader, null_if_empty(burst->params.follow)) &&
           lk_manifest_set_string(self, &self->not_followed,
                                  self->leader ? burst->not_followed : NULL) &&
           lk_manifest_set_string(self, &self->ranking.reason, null_if_empty(burst->error.text));
}

lk_manifest *lk_manifest_new(const lk_burst *burst, const char *channel, const char *name)
{
    lk_manifest *self =
        lk_manifest_alloc(burst->count, burst->group_count > 1 ? burst->group_count : 0);
    if (!self)
        return NULL;
    self->kind = burst->kind;
    self->format = burst->format;
    self->bayer = burst->pixel_layout.bayer;
    self->keep_all = burst->keep_all;
    self->metric = lk_metric_names[burst->params.scoring.metric];
    self->ranking = ranking_summary_of(burst->area, burst->quality, burst->spread_to_noise);
    self->seeing = LK_UNKNOWN_SEEING;
    self->observation = LK_UNKNOWN_OBSERVATION;
    self->revision = self->rankings = 1;
    self->warnings = json_array();

    bool ok = self->warnings && lk_manifest_set_string(self, &self->channel, channel) &&
              lk_manifest_set_string(self, &self->name, name) && copy_strings(self, burst) &&
              record_calibration(self, &self->ranking, burst->params.scoring.calibration);
    for (int i = 0; ok && i < self->group_count; i++) {
        const lk_group *group = &burst->groups[i];
        self->groups[i] = (lk_manifest_group){
            group->count, ranking_summary_of(group->area, group->quality, group->spread_to_noise),
            LK_UNKNOWN_SEEING, LK_UNKNOWN_OBSERVATION};
        ok = lk_manifest_set_string(self, &self->groups[i].ranking.reason, group->error) &&
             record_calibration(self, &self->groups[i].ranking, group->calibration);
    }
    for (int i = 0; ok && i < self->frame_count; i++)
        ok = copy_frame(self, &burst->slots[i], i);
    if (!ok) {
        lk_manifest_unref(self);
        return NULL;
    }
    lk_manifest_recount(self);
    return self;
}

lk_manifest *lk_manifest_new_dry_run(const lk_burst *burst, const char *channel)
{
    lk_manifest *self = lk_manifest_new(burst, channel, burst->id);
    if (!self)
        return NULL;
    self->dry_run = true;
    json_array_append_new(self->warnings, json_string("dry_run is set: no frame was written"));
    for (int i = 0; i < self->frame_count; i++)
        if (self->frames[i].verdict != LK_MISSING)
            self->frames[i].deleted = LK_DISCARDED;
    return self;
}

/* To the log */

void lk_manifest_append_summary(const lk_manifest *self, char *text, size_t size)
{
    static const lk_verdict order[] = {LK_GOOD, LK_BAD, LK_INVALID, LK_UNRANKED, LK_MISSING};
    const char *separator = "";
    for (int i = 0; i < LK_LENGTH(order); i++) {
        const int count = self->counts.of[order[i]];
        if (count > 0) {
            lk_append(text, size, "%s%d %s", separator, count, lk_verdict_names[order[i]]);
            separator = ", ";
        }
    }
    if (self->group_count > 0)
        lk_append(text, size, " in %d groups", self->group_count);
    if (self->ranking.reason)
        lk_append(text, size, " (%s)", self->ranking.reason);
    if (isfinite(self->ranking.quality))
        lk_append(text, size, "; quality %.2f", self->ranking.quality);
    if (isfinite(self->seeing.r0_cm))
        lk_append(text, size, "; r0 %.1f cm", self->seeing.r0_cm);
    else if (isfinite(self->seeing.lambda_over_r0_px))
        lk_append(text, size, "; lambda/r0 %.1f px", self->seeing.lambda_over_r0_px);
    if (self->ranking.within_noise)
        lk_append(text, size, "; the scores differ by no more than noise");
    if (self->not_followed && self->kind == LK_SCIENCE) /* other kinds are never ranked */
        lk_append(text, size, "; ranked for itself, as %s", self->not_followed);
    if (self->dry_run)
        lk_append(text, size, "; a dry run, so NOTHING WAS WRITTEN");
}

void lk_manifest_log_warnings(const lk_manifest *self)
{
    for (size_t i = 0; i < json_array_size(self->warnings); i++)
        if (json_is_string(json_array_get(self->warnings, i)))
            lk_log(LK_WARNING, "%s: burst %s: %s", self->channel, self->name,
                   json_string_value(json_array_get(self->warnings, i)));
}
