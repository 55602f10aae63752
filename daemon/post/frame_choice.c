#include "daemon/post/frame_choice.h"

#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/post/product_cards.h"
#include "daemon/util/text.h"

static int compare_times(const void *left, const void *right)
{
    const lk_post_frame *const *a = left, *const *b = right;
    return (*a)->entry->index - (*b)->entry->index;
}

static lk_load_result read_for_registration(void *choice, int number, void *raw, lk_error *error)
{
    const lk_frame_choice *self = choice;
    const lk_burst *burst = self->context->burst;
    lk_post_frame *frame = self->by_time[number];
    const lk_load_result result = lk_stage_read(self->context, frame, NULL, error);
    if (result == LK_LOADED)
        memcpy(raw, lk_burst_pixels(burst, frame->entry->index), lk_format_bytes(burst->format));
    return result;
}

static bool start_registration(lk_frame_choice *self, lk_error *error)
{
    const lk_stage_context *context = self->context;
    const lk_registration_options options = {
        .backend = lk_engine_backend(context->request.devices->cpu, error),
        .calibration = context->unscaled_calibration,
        .format = context->burst->format,
        .bayer = context->bayer,
        .count = context->frame_count,
        .read = read_for_registration,
        .context = self,
    };
    return options.backend && (self->registration = lk_registration_new(&options, error));
}

static bool start(lk_frame_choice *self, lk_stage_context *context, lk_error *error)
{
    self->context = context;
    if (!(self->by_time = calloc(context->frame_count, sizeof(lk_post_frame *))))
        return lk_fail_memory(error);
    bool has_shifts = true;
    for (int i = 0; i < context->frame_count; i++) {
        lk_post_frame *frame = self->by_time[i] = &context->frames[i];
        frame->is_placed = frame->entry->placed;
        frame->shift = frame->entry->shift;
        has_shifts &= frame->entry->registered;
    }
    qsort(self->by_time, context->frame_count, sizeof(lk_post_frame *), compare_times);
    return has_shifts || context->frame_count == 1 || start_registration(self, error);
}

static bool register_next_frame(lk_frame_choice *self, lk_error *error)
{
    if (!lk_registration_step(self->registration, error))
        return false;
    if (!lk_registration_is_done(self->registration))
        return true;
    for (int i = 0; i < self->context->frame_count; i++) {
        const lk_alignment found = lk_registration_result(self->registration, i);
        self->by_time[i]->is_placed = found.placed;
        self->by_time[i]->shift = (lk_shift){found.rows, found.cols};
    }
    lk_registration_free(self->registration);
    self->registration = NULL;
    return true;
}

/*
 * Returns the frame to try as the reference: the one that a leading channel chose, or else the best
 * that is placed, or else the best. Returns NULL if every frame was skipped.
 */
static lk_post_frame *reference_candidate(const lk_stage_context *context)
{
    lk_post_frame *best = NULL;
    for (int i = 0; i < context->frame_count; i++) {
        lk_post_frame *frame = &context->frames[i];
        if (frame->skip_reason)
            continue;
        if (frame->is_placed && frame->entry->reference == frame->entry->index)
            return frame;
        if (!best || (frame->is_placed && !best->is_placed))
            best = frame;
    }
    return best;
}

/* Returns why a frame at `shift` from the product is left out of it, or NULL if it goes in. */
static const char *reason_to_reject(const lk_stage_context *context, lk_shift shift)
{
    const lk_post_request *request = &context->request;
    const lk_shape shape = context->burst->format.shape;
    const int max_shift = request->stage == LK_STACK ? request->post_params->stack.max_shift : 0;
    if (!(fabs(shift.rows) < shape.rows && fabs(shift.cols) < shape.cols))
        return "it shows no part of the reference's scene";
    return max_shift && fmax(fabs(shift.rows), fabs(shift.cols)) > max_shift
               ? "it lies further from the reference than stack.max_shift"
               : NULL;
}

bool lk_frame_choice_leave_out(lk_post_frame *frame, const char *reason, lk_error *error)
{
    frame->is_used = false;
    frame->is_intact = true;
    return lk_post_frame_skip(frame, reason, error);
}

/*
 * Makes the shifts count from the product, and skips the frames whose shift is unusable. A
 * following channel keeps its leader's origin, so that the two channels' products line up.
 */
static bool place_frames(lk_stage_context *context, const lk_post_frame *reference, lk_error *error)
{
    const bool follows = reference->is_placed && reference->entry->reference != LK_NO_REFERENCE &&
                         !reason_to_reject(context, reference->shift);
    const lk_shift origin = follows ? (lk_shift){0} : reference->shift;
    for (int i = 0; i < context->frame_count; i++) {
        lk_post_frame *frame = &context->frames[i];
        frame->shift = (lk_shift){frame->shift.rows - origin.rows, frame->shift.cols - origin.cols};
        const char *reason = frame->is_placed              ? reason_to_reject(context, frame->shift)
                             : context->ops->places_frames ? NULL
                                                           : LK_NOT_PLACED;
        if (reason && frame != reference && !frame->skip_reason &&
            !lk_frame_choice_leave_out(frame, reason, error))
            return false;
    }
    return true;
}

static bool try_reference(lk_frame_choice *self, lk_error *error)
{
    lk_stage_context *context = self->context;
    lk_post_frame *frame = reference_candidate(context);
    const lk_load_result result = frame ? lk_stage_read(context, frame, NULL, error) : LK_LOADED;
    if (result != LK_LOADED)
        return result == LK_LOAD_CORRUPT;
    if (frame && !((self->reference_cards = lk_stage_cards(context, frame, error)) &&
                   place_frames(context, frame, error)))
        return false;
    self->reference = frame;
    for (int i = 0; i < context->frame_count; i++)
        if (!self->by_time[i]->skip_reason)
            self->by_time[self->count++] = self->by_time[i];
    self->is_done = true;
    return true;
}

bool lk_frame_choice_step(lk_frame_choice *self, lk_stage_context *context, lk_error *error)
{
    if (!self->by_time)
        return start(self, context, error);
    return self->registration ? register_next_frame(self, error) : try_reference(self, error);
}

void lk_frame_choice_release(lk_frame_choice *self)
{
    lk_registration_free(self->registration);
    json_decref(self->reference_cards);
    free(self->by_time);
}

static void warn_of_frames_left_out(const lk_stage_context *context)
{
    int count = 0;
    const char *first_reason = NULL;
    for (int i = 0; i < context->frame_count; i++)
        if (context->frames[i].is_intact && count++ == 0)
            first_reason = context->frames[i].skip_reason;
    if (count > 0)
        lk_warn(context->result.warnings, "the %s leaves out %d of %d %s frames: %s",
                context->ops->product_name, count, context->frame_count,
                context->ops->takes_bad_frames ? "valid" : "good", first_reason);
}

static void add_calibration_cards(json_t *cards, const lk_calibration *maps, json_t *warnings)
{
    static const char *const names[LK_CALIBRATION_PARTS] = {"STKDARK", "STKFLAT", "STKMASK"};
    lk_cards_add(cards, "STKCALIB", json_boolean(maps), "whether frames were calibrated first");

    json_t *named = json_object();
    for (int i = 0; i < LK_CALIBRATION_PARTS; i++) {
        json_object_del(cards, names[i]);
        if (maps && maps->files[i])
            json_object_set_new(named, names[i], lk_json_text(maps->files[i]));
    }
    json_object_update_new(cards, lk_cards_clean(named, warnings));
    json_decref(named);
}

json_t *lk_frame_choice_finish(lk_frame_choice *self, const char *step)
{
    const lk_stage_context *context = self->context;
    const lk_post_request *request = &context->request;
    const lk_calibration *maps = context->unscaled_calibration;
    json_t *source = self->reference_cards, *warnings = context->result.warnings;
    self->reference->is_reference = true;
    warn_of_frames_left_out(context);
    /* The frame's last step is its selection, which a stage that takes bad frames ignores. */
    if (context->ops->takes_bad_frames)
        lk_solarnet_remove_step(source);
    if (maps && maps->files[LK_PART_DARK])
        lk_solarnet_add_step(source, "DARK-SUBTRACTION", NULL, NULL);
    if (maps && maps->files[LK_PART_FLAT])
        lk_solarnet_add_step(source, "FLATFIELDING", NULL, NULL);

    const lk_manifest_frame *reference = self->reference->entry;
    json_t *cards = lk_product_cards(source, request->stage, step, request->post_params, warnings);
    lk_product_cards_add_source(cards, request->manifest, reference, true);
    lk_exposures_describe(&self->exposures, cards);
    lk_cards_add(cards, "NCOMBINE", json_integer(self->exposures.frames), "frames in this image");
    lk_cards_add(cards, LK_STACK_REFERENCE, json_integer(reference->index),
                 "the frame that the others were moved to");
    if (reference->group != LK_NO_GROUP)
        lk_cards_add(cards, "SELGROUP", json_integer(reference->group),
                     "group of like frames in the burst, from 0");
    add_calibration_cards(cards, maps, warnings);
    return cards;
}
