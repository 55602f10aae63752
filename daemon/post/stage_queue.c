#include "daemon/post/stage_queue.h"

#include "daemon/post/products.h"
#include "daemon/util/log.h"

static const struct {
    int min_backoff_s;       /* A passing fault costs little time. */
    int max_backoff_s;       /* A lasting fault costs little work, yet its repair soon shows. */
    int64_t blocked_poll_ns; /* between checks of a disk that is full or away, which are cheap */
} retry = {.min_backoff_s = 1, .max_backoff_s = 64, .blocked_poll_ns = LK_NS_PER_S};

static bool is_retry_due(const lk_stage_queue *self, int64_t now_ns)
{
    return self->failure.text[0] && now_ns >= self->retry_ns;
}

bool lk_stage_queue_is_ready(const lk_stage_queue *self, int64_t now_ns)
{
    return now_ns >= self->blocked_until_ns &&
           (self->job || is_retry_due(self, now_ns) ||
            self->root_changes != self->store->root_changes ||
            self->new_cursor.passed < self->store->backlog.latest[self->request.stage]);
}

static void close_job(lk_stage_queue *self)
{
    lk_post_job_close(self->job);
    self->job = NULL;
    lk_store_close(&self->layout);
}

static void record_failure(lk_stage_queue *self, int64_t now_ns, const lk_error *error)
{
    /* New bursts that fail do not postpone the next retry, or they might do so for ever. */
    if (self->is_retry || !self->failure.text[0]) {
        self->backoff_s =
            LK_MIN(LK_MAX(2 * self->backoff_s, retry.min_backoff_s), retry.max_backoff_s);
        self->retry_ns = now_ns + self->backoff_s * LK_NS_PER_S;
    }
    lk_error_set(&self->failure, "burst %s: %s", self->entry.address.name, error->text);
    close_job(self);
}

void lk_stage_queue_acknowledge(lk_stage_queue *self, int64_t now_ns)
{
    const lk_post_request *request = &self->request;
    const unsigned stages_off = ~request->post_params->stages;
    lk_burst_cache_release(request->cache, self->entry.address.name,
                           1U << request->stage | stages_off);
    lk_error error;
    if (!lk_backlog_remove(&self->store->backlog, &self->layout.opened, request->stage,
                           &self->entry, &error))
        record_failure(self, now_ns, &error);
    else if (self->is_retry)
        self->backoff_s = 0;
    close_job(self);
}

/* Sets `entry` to the next burst that has failed. If none is left, the failure is forgotten. */
static bool next_failed_entry(lk_stage_queue *self, lk_error *error)
{
    for (int round = 0; round < 2; round++) { /* The second starts from the oldest entry. */
        if (!lk_backlog_next(&self->store->backlog, &self->layout.opened, self->request.stage,
                             &self->retry_cursor, self->new_cursor.passed, &self->entry, error))
            return false;
        if (self->entry.number)
            return true;
        self->retry_cursor = (lk_backlog_cursor){0};
    }
    self->failure.text[0] = '\0';
    self->backoff_s = 0;
    return true;
}

static bool next_entry(lk_stage_queue *self, int64_t now_ns, lk_error *error)
{
    lk_backlog *backlog = &self->store->backlog;
    const lk_stage stage = self->request.stage;
    self->is_retry = is_retry_due(self, now_ns);
    const bool ok = self->is_retry
                        ? next_failed_entry(self, error)
                        : lk_backlog_next(backlog, &self->layout.opened, stage, &self->new_cursor,
                                          backlog->latest[stage], &self->entry, error);
    /* If the expected entry is not there, somebody has removed it, and the count is wrong. */
    return ok &&
           (self->entry.number || lk_backlog_recount(backlog, &self->layout.opened, stage, error));
}

/*
 * A job on an earlier ranking may have written products after that ranking was replaced. Each
 * ranking adds a backlog entry, so several entries in a row may find the same manifest, and only
 * the first of them must remove the products.
 */
static void remove_outdated_products(lk_stage_queue *self, const lk_manifest *manifest)
{
    const lk_burst_address *address = &self->entry.address;
    if (self->cleared_rankings == manifest->rankings &&
        lk_burst_address_equal(&self->cleared, address))
        return;
    lk_products_remove(&self->layout, self->request.stage, address, manifest->frame_count);
    self->cleared = *address;
    self->cleared_rankings = manifest->rankings;
}

static void report_unusable_manifest(const lk_stage_queue *self, lk_error *loss)
{
    const char *name = self->entry.address.name, *stage = lk_stage_names[self->request.stage];
    const lk_path path = lk_layout_manifest(&self->store->layout, &self->entry.address, 1);
    if (lk_exists_in(&self->layout.opened, path.text))
        lk_error_set(loss, "%s passed over burst %s: %s is damaged", stage, name, path.text);
    else
        lk_log(LK_WARNING, "%s: no %s for burst %s, which was never committed or has been removed",
               self->store->layout.channel, stage, name);
}

/* Opens a job for `entry`. If the burst has no usable manifest, the entry is dropped instead. */
static void open_job(lk_stage_queue *self, int64_t now_ns, lk_error *loss)
{
    lk_error error;
    lk_placement latest = {.address = self->entry.address};
    const bool is_readable = lk_index_latest(&self->layout, &latest, &error);
    lk_post_request request = self->request;
    request.layout = &self->layout;
    request.address = self->entry.address;
    request.manifest = latest.earlier;
    if (is_readable && request.manifest && request.manifest->rankings > 1)
        remove_outdated_products(self, request.manifest);

    if (is_readable && !(request.manifest && lk_manifest_has_good_frames(request.manifest))) {
        report_unusable_manifest(self, loss);
        lk_stage_queue_acknowledge(self, now_ns);
    } else if (!is_readable || !(self->job = lk_post_job_open(&request, &error))) {
        record_failure(self, now_ns, &error);
    }
    lk_manifest_unref(latest.earlier);
}

static bool was_ranked_again(const lk_stage_queue *self, const lk_manifest *manifest)
{
    lk_placement latest = {.address = self->entry.address};
    const bool again = lk_index_latest(&self->layout, &latest, &(lk_error){0}) && latest.earlier &&
                       latest.earlier->rankings > manifest->rankings;
    lk_manifest_unref(latest.earlier);
    return again;
}

static const lk_post_result *step_job(lk_stage_queue *self, int64_t now_ns, lk_error *loss)
{
    lk_error error;
    const lk_post_result *result = lk_post_job_result(self->job);
    const int computed = result->frames_computed;
    const bool ok = lk_post_job_step(self->job, &error);
    self->frames += result->frames_computed - computed;
    if (!ok)
        record_failure(self, now_ns, &error);
    if (!ok || !lk_post_job_is_done(self->job))
        return NULL;

    /* A new ranking moves files under the job. That is no loss: the ranking has its own entry. */
    if (!lk_post_result_check_skipped(result, loss) && was_ranked_again(self, result->manifest)) {
        loss->text[0] = '\0';
    } else if (lk_post_result_product_count(result) > 0) {
        self->bursts++;
        return result;
    }
    lk_stage_queue_acknowledge(self, now_ns);
    return NULL;
}

/*
 * Opens `layout`, unless a job has it open. A job whose folders have been moved is closed, and its
 * burst stays pending in those folders. If another folder has replaced the root, the new root's
 * backlog is read from the start.
 */
static bool open_archive(lk_stage_queue *self, lk_error *error)
{
    if (self->job && !lk_open_folders_check(&self->layout.opened, error))
        lk_stage_queue_reset(self);
    if (self->job)
        return true;
    if (!lk_products_open(self->store, self->request.stage, &self->layout, error))
        return false;
    const int64_t changes = self->store->root_changes;
    if (self->root_changes == changes)
        return true;
    self->root_changes = changes;
    self->new_cursor = self->retry_cursor = (lk_backlog_cursor){0};
    return lk_backlog_recount(&self->store->backlog, &self->layout.opened, self->request.stage,
                              error);
}

const lk_post_result *lk_stage_queue_step(lk_stage_queue *self, int64_t now_ns, lk_error *loss)
{
    const int64_t bytes =
        self->job ? lk_product_bytes(lk_post_job_result(self->job)->manifest->format.shape) : 0;
    lk_error *blocked = &self->blocked_reason;
    const lk_post_result *result = NULL;
    loss->text[0] = '\0';
    if (!lk_products_check(self->store, self->request.stage, bytes, self->min_free_bytes,
                           blocked) ||
        !open_archive(self, blocked) || (!self->job && !next_entry(self, now_ns, blocked))) {
        self->blocked_until_ns = now_ns + retry.blocked_poll_ns;
    } else {
        blocked->text[0] = '\0';
        if (self->job)
            result = step_job(self, now_ns, loss);
        else if (self->entry.number)
            open_job(self, now_ns, loss);
    }
    if (!self->job)
        lk_store_close(&self->layout);
    return result;
}

void lk_stage_queue_recount(lk_stage_queue *self)
{
    lk_error ignored;
    lk_layout layout;
    if (lk_store_open(self->store, &layout, &ignored))
        lk_backlog_recount(&self->store->backlog, &layout.opened, self->request.stage, &ignored);
    lk_store_close(&layout);
}

void lk_stage_queue_retry_now(lk_stage_queue *self)
{
    self->blocked_until_ns = self->retry_ns = 0;
    self->backoff_s = 0;
}

void lk_stage_queue_reset(lk_stage_queue *self)
{
    close_job(self);
    lk_stage_queue_retry_now(self);
    self->new_cursor = self->retry_cursor = (lk_backlog_cursor){0};
    self->blocked_reason.text[0] = self->failure.text[0] = '\0';
}

const char *lk_stage_queue_error(const lk_stage_queue *self)
{
    const char *text =
        self->blocked_reason.text[0] ? self->blocked_reason.text : self->failure.text;
    return *text && lk_backlog_length(&self->store->backlog, self->request.stage) > 0 ? text : NULL;
}
