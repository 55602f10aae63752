#include "daemon/service/housekeeping.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/archive/delete.h"
#include "daemon/archive/retention_scan.h"
#include "daemon/service/disks.h"
#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/thread.h"

enum { ROUND_MS = 1000 };

/* How often the running clock is noted. A power cut can lengthen ages and `keep_all` by as much. */
enum { CLOCK_NOTE_S = 300 };

/* A walk through the archive that found nothing to do is followed by this many times its cost. */
enum { REST_WHEN_LOW = 10, REST = 1000 };

typedef struct policy {
    lk_output output;
    lk_retention retentions[LK_MAX_CHANNELS];
} policy;

/* What is kept for one channel. */
typedef struct ward {
    lk_store *store;
    bool recovered;
    int64_t root_changes; /* the store's, at that time */
    lk_retention_scan sweep;
    int64_t rewound_ns, wasted_ns; /* since then */
} ward;

struct lk_housekeeping {
    lk_publisher *publisher;
    pthread_t thread;
    bool started;

    pthread_cond_t changed;
    pthread_mutex_t lock; /* guards the next three */
    bool stopping;
    policy next_policy;
    json_t *status;

    /* The thread's own. */
    policy policy;
    lk_archive_lock claim;
    lk_disks disks;
    lk_clock_history clock;
    int64_t clock_noted_ns;
    lk_log_limit log_limit, clock_log_limit;
    int count;
    ward wards[];
};

static void recover(lk_housekeeping *self, ward *channel)
{
    const char *name = channel->store->layout.channel;
    lk_error error;
    lk_reports reports = {0};
    channel->recovered = lk_store_recover(channel->store, &reports, &error);
    channel->root_changes = channel->store->root_changes;
    lk_publisher_tell(self->publisher, &reports);
    lk_publisher_set(self->publisher, name, LK_ALARM_RECOVERY,
                     channel->recovered ? NULL : error.text);
}

/* Whether the disk of the bad frames would be under its limit once the held bursts are on it. */
static bool is_low(const lk_housekeeping *self)
{
    lk_space space;
    int64_t wanted_bytes = (int64_t)(self->policy.output.min_free_mib * LK_MIB);
    for (int i = 0; i < self->count; i++)
        wanted_bytes += self->wards[i].store->wanted_bytes;
    return lk_space_of(self->wards[0].store->layout.folders[LK_BAD_FOLDER].text, &space) &&
           space.free_bytes < wanted_bytes;
}

static const lk_bad_folder *oldest_of(ward *channel, bool low)
{
    const int64_t start_ns = lk_clock_ns();
    const int64_t rest_ns = channel->wasted_ns * (low ? REST_WHEN_LOW : REST);
    const lk_bad_folder *oldest = lk_retention_scan_peek(&channel->sweep, &channel->store->layout);
    /* One that was stored while the clock was ahead must not hold up those that came after it. */
    const bool is_ahead = oldest && !low && oldest->stored_ns > lk_clock_epoch_ns();
    if ((!oldest || is_ahead) &&
        start_ns - channel->rewound_ns > LK_MAX(rest_ns, ROUND_MS * LK_NS_PER_MS / 2)) {
        lk_retention_scan_rewind(&channel->sweep);
        channel->rewound_ns = start_ns;
        channel->wasted_ns = 0;
        oldest = lk_retention_scan_peek(&channel->sweep, &channel->store->layout);
    }
    if (channel->rewound_ns == start_ns)
        channel->wasted_ns = lk_clock_ns() - start_ns;
    return oldest;
}

/* Why a folder is due for deletion, or -1. */
static int cause_for(const lk_housekeeping *self, const lk_bad_folder *folder,
                     lk_retention retention, bool low)
{
    const int64_t age_ns = (int64_t)(retention.max_age_hours * 3600 * LK_NS_PER_S);
    if (folder->cause >= 0)
        return folder->cause;
    if (retention.max_age_hours > 0 &&
        folder->stored_ns < lk_clock_history_earliest_ns(&self->clock, age_ns))
        return LK_FOR_AGE;
    return retention.reclaim && low ? LK_FOR_SPACE : -1;
}

static void delete_folder(lk_housekeeping *self, ward *channel, lk_address address, lk_cause cause)
{
    const char *name = channel->store->layout.channel;
    const int64_t start_ns = lk_clock_ns();
    lk_error error;
    lk_reports reports = {0};
    if (!lk_store_delete_bad(channel->store, &address, cause, &reports, &error) &&
        lk_log_allows(&self->log_limit, name)) {
        lk_error_prefix(&error, "deleting the bad frames of burst %s", address.name);
        lk_log(LK_WARNING, "%s: %s", name, error.text);
        lk_publisher_alert(self->publisher, name, "deleting", error.text);
    }
    if (!reports.first)
        channel->wasted_ns += lk_clock_ns() - start_ns;
    lk_publisher_tell(self->publisher, &reports);
    lk_retention_scan_advance(&channel->sweep);
}

static void note_clock(lk_housekeeping *self)
{
    lk_clock_history_save(&self->clock, self->wards[0].store);
    self->clock_noted_ns = lk_clock_ns();
}

static void watch_clock(lk_housekeeping *self)
{
    const int64_t step_ns = lk_clock_history_update(&self->clock);
    if (step_ns || lk_clock_ns() - self->clock_noted_ns > CLOCK_NOTE_S * LK_NS_PER_S)
        note_clock(self);
    if (!step_ns || !lk_log_allows(&self->clock_log_limit, "clock"))
        return;
    lk_error reason;
    lk_error_set(&reason, "the time of day stepped %s by %.0f s; that makes no frame older",
                 step_ns > 0 ? "forward" : "back", fabs((double)step_ns / LK_NS_PER_S));
    lk_log(LK_WARNING, "%s", reason.text);
    lk_publisher_alert(self->publisher, NULL, "clock", reason.text);
}

/* Deals with the oldest folder of any channel that is due. Returns whether there was one. */
static bool delete_oldest(lk_housekeeping *self)
{
    const bool low = is_low(self);
    const lk_bad_folder *oldest = NULL;
    ward *owner = NULL;
    int cause = -1;
    for (int i = 0; i < self->count; i++) {
        const lk_retention retention = self->policy.retentions[i];
        const bool deletes = retention.max_age_hours > 0 || retention.reclaim;
        const lk_bad_folder *folder = deletes ? oldest_of(&self->wards[i], low) : NULL;
        if (folder) /* it may have been stored since the clock last stepped back */
            watch_clock(self);
        const int due = folder ? cause_for(self, folder, retention, low) : -1;
        if (due >= 0 && (!oldest || folder->stored_ns < oldest->stored_ns)) {
            oldest = folder;
            owner = &self->wards[i];
            cause = due;
        }
    }
    if (oldest)
        delete_folder(self, owner, oldest->address, cause);
    return oldest != NULL;
}

/* Through every store, so that each notices a root that was replaced. */
static bool claim_site(lk_housekeeping *self, lk_error *error)
{
    bool ok = true;
    for (int i = 0; ok && i < self->count; i++) {
        lk_layout layout;
        if (!lk_store_open(self->wards[i].store, &layout, error))
            return false;
        ok = lk_archive_lock_acquire(&self->claim, &layout.opened, error);
        lk_store_close(&layout);
    }
    return ok;
}

static void watch_disks(lk_housekeeping *self)
{
    const lk_volumes *site = &self->wards[0].store->site;
    lk_error error;
    lk_disks_sample(&self->disks, site, lk_clock_ns());
    const bool fine =
        claim_site(self, &error) && lk_disks_check(&self->disks, &self->policy.output, &error);
    json_t *status = lk_disks_to_json(&self->disks);
    pthread_mutex_lock(&self->lock);
    json_decref(self->status);
    self->status = status;
    pthread_mutex_unlock(&self->lock);
    lk_publisher_set(self->publisher, NULL, LK_ALARM_DISK, fine ? NULL : error.text);
}

/* Returns false if it is time to stop. */
static bool rest_until(lk_housekeeping *self, int64_t until_ns)
{
    const struct timespec deadline = lk_timespec_after(lk_clock_ms_until(until_ns));
    pthread_mutex_lock(&self->lock);
    while (!self->stopping && pthread_cond_timedwait(&self->changed, &self->lock, &deadline) == 0)
        continue;
    self->policy = self->next_policy;
    const bool go_on = !self->stopping;
    pthread_mutex_unlock(&self->lock);
    return go_on;
}

static void *run(void *argument)
{
    lk_housekeeping *self = argument;
    pthread_setname_np(pthread_self(), "caretaker");
    for (int64_t next_ns = lk_clock_ns(); rest_until(self, next_ns);) {
        next_ns = lk_clock_ns() + ROUND_MS * LK_NS_PER_MS;
        watch_clock(self);
        /* First, so that a disk which reclaiming keeps at its limit raises no alarm. */
        while (lk_clock_ns() < next_ns && delete_oldest(self))
            continue;
        for (int i = 0; i < self->count; i++)
            if (!self->wards[i].recovered ||
                self->wards[i].root_changes != self->wards[i].store->root_changes)
                recover(self, &self->wards[i]);
        watch_disks(self);
    }
    note_clock(self);
    return NULL;
}

lk_housekeeping *lk_housekeeping_start(lk_store *stores, const lk_settings *settings,
                                       lk_publisher *publisher, lk_error *error)
{
    lk_housekeeping *self = calloc(1, sizeof *self + settings->channel_count * sizeof(ward));
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    pthread_mutex_init(&self->lock, NULL);
    lk_cond_init(&self->changed);
    self->publisher = publisher;
    self->count = settings->channel_count;
    lk_housekeeping_update(self, settings);
    self->policy = self->next_policy;

    for (int i = 0; i < self->count; i++)
        self->wards[i].store = &stores[i];
    if (claim_site(self, error)) {
        lk_clock_history_load(&self->clock, stores, self->count);
        note_clock(self);
        for (int i = 0; i < self->count; i++)
            recover(self, &self->wards[i]);
        watch_disks(self);
        errno = pthread_create(&self->thread, NULL, run, self);
        self->started = errno == 0 || lk_fail_errno(error, "cannot start the caretaker's thread");
    }
    if (self->started)
        return self;
    lk_housekeeping_stop(self);
    return NULL;
}

void lk_housekeeping_stop(lk_housekeeping *self)
{
    if (!self)
        return;
    if (self->started)
        lk_thread_stop(self->thread, &self->lock, &self->changed, &self->stopping);
    lk_archive_lock_release(&self->claim);
    json_decref(self->status);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

void lk_housekeeping_update(lk_housekeeping *self, const lk_settings *settings)
{
    pthread_mutex_lock(&self->lock);
    self->next_policy.output = settings->output;
    for (int i = 0; i < self->count; i++)
        self->next_policy.retentions[i] = settings->channels[i].retention;
    pthread_mutex_unlock(&self->lock);
}

int64_t lk_housekeeping_running_ns(const lk_housekeeping *self)
{
    return lk_clock_history_running_ns(&self->clock);
}

json_t *lk_housekeeping_status(lk_housekeeping *self)
{
    pthread_mutex_lock(&self->lock);
    json_t *status = json_deep_copy(self->status);
    pthread_mutex_unlock(&self->lock);
    return status;
}
