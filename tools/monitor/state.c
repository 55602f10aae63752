#include "tools/monitor/state.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "daemon/config/settings.h"
#include "daemon/protocol/preview.h"
#include "daemon/util/clock.h"
#include "daemon/util/text.h"
#include "tools/monitor/history.h"

enum {
    STATUSES_KEPT = 61,   /* one comes each second, so rates are averaged over a minute */
    NOTICES_KEPT = 16,    /* as many past alarms as the page can usefully list */
    NOTICE_LIFE_S = 3600, /* after this a past alarm is no longer listed */
};

typedef struct channel {
    char name[LK_ID_SIZE];
    json_t *burst, *preview, *reconstruction; /* the latest event of each, or NULL */
    int64_t stored_ns;                        /* of that burst, since 1970 */
    int64_t version;                          /* changes whenever another member does */
    lk_history quality, r0_cm, lambda_over_r0_px;
} channel;

typedef struct sample {
    json_t *status;
    int64_t received_ns;
} sample;

struct lk_monitor_state {
    pthread_mutex_t lock; /* guards the rest */
    json_t *endpoint, *errors[LK_MONITOR_ERRORS];
    int64_t missed_events, version;
    sample samples[STATUSES_KEPT]; /* the last minute's, newest first */
    json_t *notices;               /* the latest alarm of each kind and channel, newest first */
    channel *channels[LK_MAX_CHANNELS];
};

static double to_seconds(int64_t ns)
{
    return (double)ns / LK_NS_PER_S;
}

static bool members_equal(const json_t *a, const json_t *b, const char *member)
{
    return strcmp(lk_json_string_at(a, member), lk_json_string_at(b, member)) == 0;
}

static void replace(json_t **held, json_t *value)
{
    json_decref(*held);
    *held = value;
}

lk_monitor_state *lk_monitor_state_new(const char *endpoint)
{
    lk_monitor_state *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    pthread_mutex_init(&self->lock, NULL);
    self->endpoint = lk_json_text(endpoint);
    self->notices = json_array();
    self->version = lk_clock_epoch_ns() / LK_NS_PER_MS; /* differs from any earlier process's */
    return self;
}

static void drop_channel(channel **slot)
{
    if (*slot) {
        json_decref((*slot)->burst);
        json_decref((*slot)->preview);
        json_decref((*slot)->reconstruction);
    }
    free(*slot);
    *slot = NULL;
}

static void drop_samples(lk_monitor_state *self)
{
    for (int i = 0; i < STATUSES_KEPT; i++)
        replace(&self->samples[i].status, NULL);
}

void lk_monitor_state_free(lk_monitor_state *self)
{
    for (int i = 0; i < LK_MAX_CHANNELS; i++)
        drop_channel(&self->channels[i]);
    for (int i = 0; i < LK_MONITOR_ERRORS; i++)
        json_decref(self->errors[i]);
    drop_samples(self);
    json_decref(self->notices);
    json_decref(self->endpoint);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static channel *find_channel(const lk_monitor_state *self, const char *name)
{
    for (int i = 0; i < LK_MAX_CHANNELS; i++)
        if (self->channels[i] && strcmp(self->channels[i]->name, name) == 0)
            return self->channels[i];
    return NULL;
}

/* Finds or makes the channel of `event`, with a new `version`. Returns NULL if too many. */
static channel *channel_to_update(lk_monitor_state *self, const json_t *event)
{
    const char *name = lk_json_string_at(event, "channel");
    channel *found = find_channel(self, name);
    for (int i = 0; !found && lk_is_id(name) && i < LK_MAX_CHANNELS; i++)
        if (!self->channels[i] && (found = self->channels[i] = calloc(1, sizeof *found)))
            snprintf(found->name, sizeof found->name, "%s", name);
    if (found)
        found->version = ++self->version;
    return found;
}

static bool lists_channel(const json_t *status, const char *name)
{
    const json_t *channels = json_object_get(status, "channels");
    for (size_t i = 0; i < json_array_size(channels); i++)
        if (strcmp(lk_json_string_at(json_array_get(channels, i), "name"), name) == 0)
            return true;
    return false;
}

static void add_status(lk_monitor_state *self, const json_t *status)
{
    /* Rates must span neither a silence nor a new process, whose counters start again. */
    const sample *last = &self->samples[0];
    const int64_t now_ns = lk_clock_ns();
    if (now_ns - last->received_ns > LK_STATUS_TIMEOUT_S * LK_NS_PER_S ||
        lk_json_integer_at(status, "seq") <= lk_json_integer_at(last->status, "seq") ||
        lk_json_integer_at(status, "uptime_s") < lk_json_integer_at(last->status, "uptime_s"))
        drop_samples(self);
    json_decref(self->samples[STATUSES_KEPT - 1].status);
    memmove(self->samples + 1, self->samples, (STATUSES_KEPT - 1) * sizeof(sample));
    self->samples[0] = (sample){json_deep_copy(status), now_ns};

    for (int i = 0; i < LK_MAX_CHANNELS; i++)
        if (self->channels[i] && !lists_channel(status, self->channels[i]->name))
            drop_channel(&self->channels[i]);
}

static void add_alarm(lk_monitor_state *self, const json_t *alarm)
{
    for (size_t i = json_array_size(self->notices); i-- > 0;) {
        const json_t *notice = json_array_get(self->notices, i);
        if (members_equal(notice, alarm, "code") && members_equal(notice, alarm, "channel"))
            json_array_remove(self->notices, i);
    }
    json_t *notice = json_deep_copy(alarm);
    json_object_set_new(notice, "received_s", json_real(to_seconds(lk_clock_epoch_ns())));
    json_array_insert_new(self->notices, 0, notice);
    json_array_remove(self->notices, NOTICES_KEPT);
}

/* Paths and digests are most of a burst's event, and of no use here. */
static json_t *without_paths(const json_t *stored)
{
    json_t *burst = json_deep_copy(stored), *frames = json_object_get(burst, "frames");
    for (size_t i = 0; i < json_array_size(frames); i++) {
        json_object_del(json_array_get(frames, i), "path");
        json_object_del(json_array_get(frames, i), "digest");
    }
    return burst;
}

/* Returns a member of the burst's `seeing`, or NaN if it is unknown. `burst` may be NULL. */
static double seeing_at(const json_t *burst, const char *member)
{
    const json_t *value = json_object_get(json_object_get(burst, "seeing"), member);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static void add_to_histories(channel *to, const json_t *stored, int64_t stored_s)
{
    const json_t *quality = json_object_get(stored, "quality");
    if (json_is_number(quality))
        lk_history_add(&to->quality, stored_s, json_number_value(quality));
    lk_history_add(&to->r0_cm, stored_s, seeing_at(stored, "r0_cm"));
    lk_history_add(&to->lambda_over_r0_px, stored_s, seeing_at(stored, "lambda_over_r0_px"));
}

static void add_burst(lk_monitor_state *self, const json_t *stored, int64_t stored_ns)
{
    channel *to = channel_to_update(self, stored);
    if (!to)
        return;
    add_to_histories(to, stored, stored_ns / LK_NS_PER_S);
    /* The clock may have been set back since the burst that is held. */
    const bool is_latest = stored_ns >= to->stored_ns || to->stored_ns > lk_clock_epoch_ns();
    if (json_is_array(json_object_get(stored, "frames")) && is_latest) {
        replace(&to->burst, without_paths(stored));
        to->stored_ns = stored_ns;
    }
}

/* Late frames make a new revision of a burst that may be long past. */
static void add_revision(lk_monitor_state *self, const json_t *stored)
{
    channel *to = channel_to_update(self, stored);
    if (to && members_equal(to->burst, stored, "name"))
        replace(&to->burst, without_paths(stored));
}

static void add_preview(lk_monitor_state *self, const json_t *preview)
{
    channel *to = channel_to_update(self, preview);
    if (to)
        replace(&to->preview, json_deep_copy(preview));
}

static void add_reconstruction(lk_monitor_state *self, const json_t *preview)
{
    channel *to = channel_to_update(self, preview);
    if (to)
        replace(&to->reconstruction, json_deep_copy(preview));
}

void lk_monitor_add_event(lk_monitor_state *self, const json_t *event)
{
    const char *kind = lk_json_string_at(event, "event");
    pthread_mutex_lock(&self->lock);
    if (strcmp(kind, "status") == 0)
        add_status(self, event);
    else if (strcmp(kind, "alarm") == 0)
        add_alarm(self, event);
    else if (strcmp(kind, LK_PREVIEW) == 0)
        add_preview(self, event);
    else if (strcmp(kind, LK_RECONSTRUCTION_PREVIEW) == 0)
        add_reconstruction(self, event);
    else if (strcmp(kind, "stored") == 0 && lk_json_integer_at(event, "revision") > 1)
        add_revision(self, event);
    else if (strcmp(kind, "stored") == 0)
        add_burst(self, event, lk_clock_epoch_ns());
    pthread_mutex_unlock(&self->lock);
}

void lk_monitor_add_missed_events(lk_monitor_state *self, int64_t events)
{
    pthread_mutex_lock(&self->lock);
    self->missed_events += events;
    pthread_mutex_unlock(&self->lock);
}

void lk_monitor_add_manifest(lk_monitor_state *self, const json_t *manifest, int64_t stored_ns)
{
    pthread_mutex_lock(&self->lock);
    add_burst(self, manifest, stored_ns);
    pthread_mutex_unlock(&self->lock);
}

void lk_monitor_set_error(lk_monitor_state *self, lk_monitor_error which, const char *reason)
{
    pthread_mutex_lock(&self->lock);
    replace(&self->errors[which], lk_json_text(reason));
    pthread_mutex_unlock(&self->lock);
}

static json_t *list_notices(const lk_monitor_state *self, double now_s)
{
    json_t *notices = json_array();
    for (size_t i = 0; i < json_array_size(self->notices); i++) {
        const json_t *notice = json_array_get(self->notices, i);
        if (now_s - json_number_value(json_object_get(notice, "received_s")) < NOTICE_LIFE_S)
            json_array_append_new(notices, json_deep_copy(notice));
    }
    return notices;
}

static json_t *list_channels(const lk_monitor_state *self)
{
    json_t *channels = json_array();
    for (int i = 0; i < LK_MAX_CHANNELS; i++) {
        const channel *each = self->channels[i];
        if (!each)
            continue;
        /* `json_real` makes NULL of NaN, so an unknown figure becomes null. */
        /* clang-format off */
        json_array_append_new(channels, json_pack("{s:s, s:I, s:o?, s:o?, s:o?, s:o?, s:o?}",
            "name", each->name,
            "version", (json_int_t)each->version,
            "stored_s", each->burst ? json_real(to_seconds(each->stored_ns)) : NULL,
            "quality", json_deep_copy(json_object_get(each->burst, "quality")),
            "r0_m", json_real(seeing_at(each->burst, "r0_cm") / 100),
            "d_over_r0", json_real(seeing_at(each->burst, "d_over_r0")),
            "lambda_over_r0_px", json_real(seeing_at(each->burst, "lambda_over_r0_px"))));
        /* clang-format on */
    }
    return channels;
}

json_t *lk_monitor_overview(lk_monitor_state *self)
{
    const double now_s = to_seconds(lk_clock_epoch_ns());
    pthread_mutex_lock(&self->lock);
    const sample *last = self->samples, *first = last;
    while (first + 1 < self->samples + STATUSES_KEPT && first[1].status)
        first++;
    const double silent_s = to_seconds(lk_clock_ns() - last->received_ns);

    /* clang-format off */
    json_t *overview = json_pack(
        "{s:o, s:f, s:b, s:o?, s:o?, s:o?, s:f, s:o, s:o, s:I, s:o?, s:o?}",
        "endpoint", json_deep_copy(self->endpoint),
        "now_s", now_s,
        "up", last->status && silent_s < LK_STATUS_TIMEOUT_S,
        "silent_s", last->status ? json_real(silent_s) : NULL,
        "status", json_deep_copy(last->status),
        "earlier", json_deep_copy(json_object_get(first->status, "channels")),
        "span_s", to_seconds(last->received_ns - first->received_ns),
        "channels", list_channels(self),
        "notices", list_notices(self, now_s),
        "missed_events", (json_int_t)self->missed_events,
        "connection_error", json_deep_copy(self->errors[LK_MONITOR_CONNECTION_ERROR]),
        "manifests_error", json_deep_copy(self->errors[LK_MONITOR_MANIFESTS_ERROR]));
    /* clang-format on */
    pthread_mutex_unlock(&self->lock);
    return overview;
}

static json_t *describe_channel(const channel *self)
{
    const int64_t now_s = lk_clock_epoch_ns() / LK_NS_PER_S;
    /* clang-format off */
    return json_pack("{s:o?, s:o?, s:o?, s:{s:o, s:o, s:o}}",
        "burst", json_deep_copy(self->burst),
        "preview", json_deep_copy(self->preview),
        "reconstruction", json_deep_copy(self->reconstruction),
        "histories",
            "quality", lk_history_to_json(&self->quality, now_s),
            "r0_cm", lk_history_to_json(&self->r0_cm, now_s),
            "lambda_over_r0_px", lk_history_to_json(&self->lambda_over_r0_px, now_s));
    /* clang-format on */
}

json_t *lk_monitor_channel(lk_monitor_state *self, const char *name)
{
    pthread_mutex_lock(&self->lock);
    const channel *found = find_channel(self, name);
    json_t *details = found ? describe_channel(found) : NULL;
    pthread_mutex_unlock(&self->lock);
    return details;
}
