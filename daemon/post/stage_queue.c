#include "daemon/post/stage_queue.h"

#include "daemon/post/products.h"
#include "daemon/protocol/event.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

enum { LONGEST_PAUSE_S = 64 };

static bool is_retry_due(const lk_stage_queue *self, int64_t now_ns)
{
    return self->failure.text[0] && now_ns >= self->retry_ns;
}

bool lk_stage_queue_is_ready(const lk_stage_queue *self, int64_t now_ns)
{
    return now_ns >= self->look_again_ns &&
           (self->pass || is_retry_due(self, now_ns) ||
            self->root_changes != self->store->root_changes ||
            self->fresh.passed < self->store->backlog.latest[self->order.stage]);
}

static void put_down(lk_stage_queue *self)
{
    lk_post_job_close(self->pass);
    self->pass = NULL;
    lk_store_close(&self->layout);
}

static void note_failure(lk_stage_queue *self, int64_t now_ns, const lk_error *error)
{
    /* New bursts that fail do not put off the next try, which they might do for ever. */
    if (self->retrying || !self->failure.text[0]) {
        self->pause_s = LK_MIN(LK_MAX(2 * self->pause_s, 1), LONGEST_PAUSE_S);
        self->retry_ns = now_ns + self->pause_s * LK_NS_PER_S;
    }
    lk_error_set(&self->failure, "burst %s: %s", self->backlog_entry.address.name, error->text);
    put_down(self);
}

void lk_stage_queue_settle(lk_stage_queue *self, int64_t now_ns)
{
    lk_error error;
    if (!lk_backlog_settle(&self->store->backlog, &self->layout.opened, self->order.stage,
                           &self->backlog_entry, &error))
        note_failure(self, now_ns, &error);
    else if (self->retrying)
        self->pause_s = 0;
    put_down(self);
}

static bool next_failed(lk_stage_queue *self, lk_error *error)
{
    lk_backlog *backlog = &self->store->backlog;
    const lk_stage stage = self->order.stage;
    for (int round = 0; round < 2; round++) {
        if (!lk_backlog_next(backlog, &self->layout.opened, stage, &self->failed,
                             self->fresh.passed, &self->backlog_entry, error))
            return false;
        if (self->backlog_entry.number)
            return true;
        self->failed = (lk_backlog_cursor){0};
    }
    self->failure.text[0] = '\0';
    self->pause_s = 0;
    return true;
}

static bool next_backlog_entry(lk_stage_queue *self, int64_t now_ns, lk_error *error)
{
    lk_backlog *backlog = &self->store->backlog;
    const lk_stage stage = self->order.stage;
    self->retrying = is_retry_due(self, now_ns);
    const bool ok = self->retrying
                        ? next_failed(self, error)
                        : lk_backlog_next(backlog, &self->layout.opened, stage, &self->fresh,
                                          backlog->latest[stage], &self->backlog_entry, error);
    /* To find none where one was expected means that somebody has removed it. */
    return ok && (self->backlog_entry.number ||
                  lk_backlog_recount(backlog, &self->layout.opened, stage, error));
}

static bool is_sound(const json_t *manifest, const char *name)
{
    return strcmp(lk_json_string_at(manifest, "name"), name) == 0 &&
           lk_event_format(manifest, &(lk_format){0}) && lk_event_has_good_frames(manifest);
}

/*
 * A pass over an earlier ranking may have gone on after that was replaced. Each ranking leaves a
 * debt, so several in a row may find the same manifest, and only the first must start afresh.
 */
static void remove_earlier_products(lk_stage_queue *self, const json_t *manifest)
{
    const lk_address *address = &self->backlog_entry.address;
    if (self->cleared_rankings == self->rankings && lk_address_equal(&self->cleared, address))
        return;
    lk_products_remove(&self->layout, self->order.stage, address,
                       (int)json_array_size(json_object_get(manifest, "frames")));
    self->cleared = *address;
    self->cleared_rankings = self->rankings;
}

/* Opens a pass for the debt, unless there is nothing to work from. */
static bool take_up(lk_stage_queue *self, lk_error *loss, lk_error *error)
{
    lk_post_job_options order = self->order;
    order.layout = &self->layout;
    order.address = self->backlog_entry.address;
    const char *name = order.address.name, *stage = lk_stage_names[order.stage];
    const lk_path path = lk_layout_manifest(&self->store->layout, &order.address, 1);
    lk_placement latest = {.address = order.address};
    if (!lk_index_latest(&self->layout, &latest, error)) {
        lk_manifest_unref(latest.earlier);
        return false;
    }
    order.manifest = latest.earlier ? lk_manifest_stored_event(latest.earlier) : NULL;
    lk_manifest_unref(latest.earlier);
    self->rankings = lk_event_rankings(order.manifest);
    if (self->rankings > 1)
        remove_earlier_products(self, order.manifest);

    bool ok = true;
    if (is_sound(order.manifest, name))
        ok = (self->pass = lk_post_job_open(&order, error)) != NULL;
    else if (lk_exists_in(&self->layout.opened, path.text))
        lk_error_set(loss, "%s passed over burst %s: %s is damaged", stage, name, path.text);
    else
        lk_log(LK_WARNING, "%s: no %s for burst %s, which was never committed or has been removed",
               self->store->layout.channel, stage, name);
    json_decref(order.manifest);
    return ok;
}

/* Then frames have moved under the pass, and a later debt is for the new ranking. */
static bool was_ranked_again(const lk_stage_queue *self)
{
    lk_placement latest = {.address = self->backlog_entry.address};
    const bool again = lk_index_latest(&self->layout, &latest, &(lk_error){0}) && latest.earlier &&
                       latest.earlier->rankings > self->rankings;
    lk_manifest_unref(latest.earlier);
    return again;
}

static json_t *advance(lk_stage_queue *self, int64_t now_ns, lk_error *loss)
{
    lk_error error = {"out of memory"};
    const int before = lk_post_job_get_progress(self->pass).computed;
    const bool ok = lk_post_job_step(self->pass, &error);
    const lk_post_job_progress progress = lk_post_job_get_progress(self->pass);
    self->frames += progress.computed - before;
    if (ok && progress.steps_done < progress.steps)
        return NULL;
    json_t *event = ok ? lk_post_job_event(self->pass) : NULL;
    if (!event) {
        note_failure(self, now_ns, &error);
        return NULL;
    }
    if (!lk_event_check_skipped(event, loss) && was_ranked_again(self)) {
        loss->text[0] = '\0';
    } else if (json_array_size(json_object_get(event, "paths")) > 0) {
        self->bursts++;
        return event;
    }
    json_decref(event);
    lk_stage_queue_settle(self, now_ns);
    return NULL;
}

/*
 * A burst in hand waits while its archive is away. If another folder has taken that one's place,
 * the burst stays owed where it is, and this folder's backlog is read from the start.
 */
static bool open_archive(lk_stage_queue *self, lk_error *error)
{
    if (self->pass && !lk_open_folders_check(&self->layout.opened, error))
        lk_stage_queue_reset(self);
    if (self->pass)
        return true;
    if (!lk_products_open(self->store, self->order.stage, &self->layout, error))
        return false;
    const int64_t changes = self->store->root_changes;
    if (self->root_changes == changes)
        return true;
    self->root_changes = changes;
    self->fresh = self->failed = (lk_backlog_cursor){0};
    return lk_backlog_recount(&self->store->backlog, &self->layout.opened, self->order.stage,
                              error);
}

static void begin_burst(lk_stage_queue *self, int64_t now_ns, lk_error *loss)
{
    lk_error error;
    if (!take_up(self, loss, &error))
        note_failure(self, now_ns, &error);
    else if (!self->pass)
        lk_stage_queue_settle(self, now_ns);
}

json_t *lk_stage_queue_step(lk_stage_queue *self, int64_t now_ns, lk_error *loss)
{
    const int64_t bytes = self->pass ? lk_post_job_get_progress(self->pass).product_bytes : 0;
    json_t *event = NULL;
    loss->text[0] = '\0';
    if (!lk_products_check(self->store, self->order.stage, bytes, self->spare_bytes,
                           &self->obstacle) ||
        !open_archive(self, &self->obstacle) ||
        (!self->pass && !next_backlog_entry(self, now_ns, &self->obstacle))) {
        self->look_again_ns = now_ns + LK_NS_PER_S;
    } else {
        self->obstacle.text[0] = '\0';
        if (self->pass)
            event = advance(self, now_ns, loss);
        else if (self->backlog_entry.number)
            begin_burst(self, now_ns, loss);
    }
    if (!self->pass)
        lk_store_close(&self->layout);
    return event;
}

void lk_stage_queue_recount(lk_stage_queue *self)
{
    lk_error ignored;
    lk_layout layout;
    if (!lk_store_open(self->store, &layout, &ignored))
        return;
    lk_backlog_recount(&self->store->backlog, &layout.opened, self->order.stage, &ignored);
    lk_store_close(&layout);
}

void lk_stage_queue_hurry(lk_stage_queue *self)
{
    self->look_again_ns = self->retry_ns = 0;
    self->pause_s = 0;
}

void lk_stage_queue_reset(lk_stage_queue *self)
{
    put_down(self);
    lk_stage_queue_hurry(self);
    self->fresh = self->failed = (lk_backlog_cursor){0};
    self->obstacle.text[0] = self->failure.text[0] = '\0';
}

const char *lk_stage_queue_trouble(const lk_stage_queue *self)
{
    const char *text = self->obstacle.text[0] ? self->obstacle.text : self->failure.text;
    return *text && lk_backlog_length(&self->store->backlog, self->order.stage) > 0 ? text : NULL;
}
