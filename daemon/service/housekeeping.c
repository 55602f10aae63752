#include "daemon/service/housekeeping.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "daemon/archive/delete.h"
#include "daemon/archive/retention_scan.h"
#include "daemon/service/disks.h"
#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/snapshot.h"

static const struct {
    int64_t round_ns; /* how often the disks are sampled, and the longest spell of deleting */
    /* A power cut can lengthen the frames' ages, and `keep_all`, by up to this interval. */
    int64_t clock_save_interval_ns;
    /*
     * A scan of the archive that deleted nothing is repeated only after `scan_backoff` times its
     * cost, so that a large archive is not read all the time. When space is low the factor is
     * `low_space_scan_backoff`. Either way, a round starts at most two scans.
     */
    int scan_backoff, low_space_scan_backoff;
    int64_t min_scan_interval_ns;
} timing = {
    .round_ns = LK_NS_PER_S,
    .clock_save_interval_ns = 300 * LK_NS_PER_S,
    .scan_backoff = 1000,
    .low_space_scan_backoff = 10,
    .min_scan_interval_ns = LK_NS_PER_S / 2,
};

/* The settings that this thread uses. */
typedef struct retention_policy {
    lk_output output;
    lk_retention retentions[LK_MAX_CHANNELS];
} retention_policy;

typedef struct channel_state {
    lk_store *store;
    bool recovered;       /* The latest attempt at crash recovery succeeded. */
    int64_t root_changes; /* the store's `root_changes` at that attempt */
    lk_retention_scan scan;
    int64_t rewound_ns; /* when `scan` last started over */
    int64_t wasted_ns;  /* time that it has since spent without deleting anything */
} channel_state;

struct lk_housekeeping {
    lk_publisher *publisher;
    lk_queue *next_policy;     /* holds the latest `retention_policy`; closing it ends the thread */
    lk_snapshot *shared_disks; /* `disks`, for the main thread */
    pthread_t thread;
    bool started;

    /* While the thread runs, only it changes the members below. */
    retention_policy policy;
    lk_archive_lock archive_lock;
    lk_disks disks;
    lk_clock_history clock;
    int64_t clock_saved_ns;
    lk_log_limit log_limit, clock_log_limit;
    int channel_count;
    channel_state channels[];
};

static void recover(lk_housekeeping *self, channel_state *channel)
{
    const char *name = channel->store->layout.channel;
    lk_error error;
    channel->recovered = lk_store_recover(channel->store, &error);
    channel->root_changes = channel->store->root_changes;
    lk_publisher_set_alarm(self->publisher, name, LK_ALARM_RECOVERY,
                           channel->recovered ? NULL : error.text);
}

/* Whether storing the waiting bursts would take the bad folder's disk under `min_free_mib`. */
static bool is_space_low(const lk_housekeeping *self)
{
    lk_disk_space space;
    int64_t wanted_bytes = (int64_t)(self->policy.output.min_free_mib * LK_MIB);
    for (int i = 0; i < self->channel_count; i++)
        wanted_bytes += self->channels[i].store->wanted_bytes;
    return lk_disk_space_of(self->channels[0].store->layout.folders[LK_BAD_FOLDER].text, &space) &&
           space.free_bytes < wanted_bytes;
}

/* Returns the channel's oldest bad folder that the scan has not passed, or NULL. */
static const lk_bad_folder *oldest_folder(channel_state *channel, bool space_low)
{
    const int64_t start_ns = lk_clock_ns();
    const int64_t backoff_ns =
        channel->wasted_ns * (space_low ? timing.low_space_scan_backoff : timing.scan_backoff);
    const lk_bad_folder *oldest = lk_retention_scan_peek(&channel->scan, &channel->store->layout);
    /* A folder that was stored while the clock was ahead must not block the later ones. */
    const bool is_ahead = oldest && !space_low && oldest->stored_ns > lk_clock_epoch_ns();
    if ((!oldest || is_ahead) &&
        start_ns - channel->rewound_ns > LK_MAX(backoff_ns, timing.min_scan_interval_ns)) {
        lk_retention_scan_rewind(&channel->scan);
        channel->rewound_ns = start_ns;
        channel->wasted_ns = 0;
        oldest = lk_retention_scan_peek(&channel->scan, &channel->store->layout);
    }
    if (channel->rewound_ns == start_ns)
        channel->wasted_ns = lk_clock_ns() - start_ns;
    return oldest;
}

/* Returns the `lk_deletion_cause` for which a folder is due for deletion, or -1. */
static int deletion_cause(const lk_housekeeping *self, const lk_bad_folder *folder,
                          lk_retention retention, bool space_low)
{
    const int64_t age_ns = (int64_t)(retention.max_age_hours * 3600 * LK_NS_PER_S);
    if (folder->cause >= 0)
        return folder->cause;
    if (retention.max_age_hours > 0 &&
        folder->stored_ns < lk_clock_history_earliest_ns(&self->clock, age_ns))
        return LK_DELETE_FOR_AGE;
    return retention.reclaim && space_low ? LK_DELETE_FOR_SPACE : -1;
}

static void delete_folder(lk_housekeeping *self, channel_state *channel, lk_burst_address address,
                          lk_deletion_cause cause)
{
    const char *name = channel->store->layout.channel;
    const int64_t start_ns = lk_clock_ns(), deleted = channel->store->sink.deleted_frames;
    lk_error error;
    if (!lk_store_delete_bad(channel->store, &address, cause, &error) &&
        lk_log_allows(&self->log_limit, name)) {
        lk_error_prefix(&error, "deleting the bad frames of burst %s", address.name);
        lk_log(LK_WARNING, "%s: %s", name, error.text);
        lk_publisher_alarm_once(self->publisher, name, "deleting", error.text);
    }
    if (channel->store->sink.deleted_frames == deleted)
        channel->wasted_ns += lk_clock_ns() - start_ns;
    lk_retention_scan_advance(&channel->scan);
}

static void save_clock(lk_housekeeping *self)
{
    lk_clock_history_save(&self->clock, self->channels[0].store);
    self->clock_saved_ns = lk_clock_ns();
}

static void check_clock(lk_housekeeping *self)
{
    const int64_t step_ns = lk_clock_history_update(&self->clock);
    if (step_ns || lk_clock_ns() - self->clock_saved_ns > timing.clock_save_interval_ns)
        save_clock(self);
    if (!step_ns || !lk_log_allows(&self->clock_log_limit, "clock"))
        return;
    lk_error reason;
    lk_error_set(&reason, "the time of day stepped %s by %.0f s; that makes no frame older",
                 step_ns > 0 ? "forward" : "back", fabs((double)step_ns / LK_NS_PER_S));
    lk_log(LK_WARNING, "%s", reason.text);
    lk_publisher_alarm_once(self->publisher, NULL, "clock", reason.text);
}

/* Deletes the oldest folder that is due, of any channel. Returns whether there was one. */
static bool delete_oldest(lk_housekeeping *self)
{
    const bool space_low = is_space_low(self);
    const lk_bad_folder *oldest = NULL;
    channel_state *owner = NULL;
    int cause = -1;
    for (int i = 0; i < self->channel_count; i++) {
        const lk_retention retention = self->policy.retentions[i];
        const bool deletes = retention.max_age_hours > 0 || retention.reclaim;
        const lk_bad_folder *folder = deletes ? oldest_folder(&self->channels[i], space_low) : NULL;
        if (folder) /* The clock may have stepped back since it was last checked. */
            check_clock(self);
        const int due = folder ? deletion_cause(self, folder, retention, space_low) : -1;
        if (due >= 0 && (!oldest || folder->stored_ns < oldest->stored_ns)) {
            oldest = folder;
            owner = &self->channels[i];
            cause = due;
        }
    }
    if (oldest)
        delete_folder(self, owner, oldest->address, cause);
    return oldest != NULL;
}

/* Takes or renews the lock. It opens every store, so that each notices a root that was replaced. */
static bool lock_archive(lk_housekeeping *self, lk_error *error)
{
    bool ok = true;
    for (int i = 0; ok && i < self->channel_count; i++) {
        lk_layout layout;
        ok = lk_store_open(self->channels[i].store, &layout, error) &&
             lk_archive_lock_acquire(&self->archive_lock, &layout.opened, error);
        lk_store_close(&layout);
    }
    return ok;
}

static void check_disks(lk_housekeeping *self)
{
    const lk_volumes *volumes = &self->channels[0].store->volumes;
    lk_error error;
    lk_disks_sample(&self->disks, volumes, lk_clock_ns());
    const bool ok =
        lock_archive(self, &error) && lk_disks_check(&self->disks, &self->policy.output, &error);
    lk_snapshot_publish(self->shared_disks, &self->disks);
    lk_publisher_set_alarm(self->publisher, NULL, LK_ALARM_DISK, ok ? NULL : error.text);
}

static void *run(void *argument)
{
    lk_housekeeping *self = argument;
    pthread_setname_np(pthread_self(), "housekeeping");
    int64_t next_ns = lk_clock_ns();
    while (!lk_queue_wait_closed(self->next_policy, lk_clock_ms_until(next_ns))) {
        lk_queue_pop(self->next_policy, &self->policy, LK_NO_WAIT);
        next_ns = lk_clock_ns() + timing.round_ns;
        check_clock(self);
        /* Deleting comes first, so that a disk which it keeps at its limit raises no alarm. */
        while (lk_clock_ns() < next_ns && delete_oldest(self))
            continue;
        for (int i = 0; i < self->channel_count; i++)
            if (!self->channels[i].recovered ||
                self->channels[i].root_changes != self->channels[i].store->root_changes)
                recover(self, &self->channels[i]);
        check_disks(self);
    }
    save_clock(self);
    return NULL;
}

static retention_policy policy_of(const lk_settings *settings)
{
    retention_policy policy = {.output = settings->output};
    for (int i = 0; i < settings->channel_count; i++)
        policy.retentions[i] = settings->channels[i].retention;
    return policy;
}

lk_housekeeping *lk_housekeeping_start(lk_store *stores, const lk_settings *settings,
                                       lk_publisher *publisher, lk_error *error)
{
    lk_housekeeping *self =
        lk_alloc_zeroed(sizeof *self + settings->channel_count * sizeof(channel_state), error);
    if (!self)
        return NULL;
    self->publisher = publisher;
    self->channel_count = settings->channel_count;
    self->policy = policy_of(settings);
    for (int i = 0; i < self->channel_count; i++)
        self->channels[i].store = &stores[i];

    const lk_snapshot_type disks_type = {.bytes = sizeof self->disks};
    if ((self->next_policy = lk_queue_new(1, sizeof self->policy, LK_NO_WAKE_FD, error)) &&
        (self->shared_disks = lk_snapshot_new(disks_type, LK_NO_WAKE_FD, error)) &&
        lock_archive(self, error)) {
        lk_clock_history_load(&self->clock, stores, self->channel_count);
        save_clock(self);
        for (int i = 0; i < self->channel_count; i++)
            recover(self, &self->channels[i]);
        check_disks(self);
        errno = pthread_create(&self->thread, NULL, run, self);
        self->started = errno == 0 || lk_fail_errno(error, "cannot start the housekeeping thread");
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
    if (self->started) {
        lk_queue_close(self->next_policy);
        pthread_join(self->thread, NULL);
    }
    lk_archive_lock_release(&self->archive_lock);
    lk_snapshot_free(self->shared_disks);
    lk_queue_free(self->next_policy);
    free(self);
}

void lk_housekeeping_update(lk_housekeeping *self, const lk_settings *settings)
{
    retention_policy policy = policy_of(settings), superseded;
    lk_queue_push_or_drop(self->next_policy, &policy, &superseded);
}

int64_t lk_housekeeping_running_ns(const lk_housekeeping *self)
{
    return lk_clock_history_running_ns(&self->clock);
}

json_t *lk_housekeeping_status(lk_housekeeping *self)
{
    lk_disks disks;
    lk_snapshot_read(self->shared_disks, &disks);
    return lk_disks_to_json(&disks);
}
