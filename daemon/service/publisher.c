#include "daemon/service/publisher.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "daemon/protocol/event.h"
#include "daemon/protocol/preview.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

/* Enough for an event's kind or an alarm's code, a dot, and a channel's name. */
enum { KEY_SIZE = LK_ID_SIZE + 32 };

static const char *const alarm_codes[LK_ALARMS] = {
    [LK_ALARM_STORE] = "store",       [LK_ALARM_DISK] = "disk",
    [LK_ALARM_RECOVERY] = "recovery", [LK_ALARM_GPU] = "gpu",
    [LK_ALARM_SETTINGS] = "settings", [LK_ALARM_RESTART] = "restart",
    [LK_ALARM_STALLED] = "stalled",   [LK_ALARM_POST] = "post",
    [LK_ALARM_POST_GPU] = "post_gpu", [LK_ALARM_DRY_RUN] = "dry_run",
    [LK_ALARM_FOLLOW] = "follow",
};

struct lk_publisher {
    pthread_mutex_t lock; /* guards all the members below */
    lk_socket socket;
    int64_t seq;            /* of the latest event */
    json_t *alarms;         /* the active alarms' events, keyed by code and channel */
    int64_t subscriptions;  /* to previews, so far */
    json_t *preview_topics; /* for each that has a subscriber, its latest subscription's number */
};

lk_publisher *lk_publisher_new(lk_socket socket, lk_error *error)
{
    lk_publisher *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self) {
        lk_socket_close(&socket);
        return NULL;
    }
    pthread_mutex_init(&self->lock, NULL);
    self->socket = socket;
    if (socket.zmq)
        zmq_setsockopt(socket.zmq, ZMQ_XPUB_VERBOSE, &(int){1}, sizeof(int));
    self->alarms = json_object();
    self->preview_topics = json_object();
    return self;
}

void lk_publisher_free(lk_publisher *self)
{
    if (!self)
        return;
    json_decref(self->alarms);
    json_decref(self->preview_topics);
    lk_socket_close(&self->socket);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

/* Writes and returns "WORD.CHANNEL", or "WORD" without a channel: a topic, or an alarm's key. */
static const char *make_key(char key[KEY_SIZE], const char *word, const char *channel)
{
    const bool named = channel && *channel;
    snprintf(key, KEY_SIZE, "%s%s%s", word, named ? "." : "", named ? channel : "");
    return key;
}

static bool is_preview_topic(const char *topic, size_t length)
{
    for (const char *const *kind = lk_preview_kinds; *kind; kind++)
        if (length >= strlen(*kind) && memcmp(topic, *kind, strlen(*kind)) == 0)
            return true;
    return false;
}

/* XPUB sends a byte and a topic: 1 when any subscriber comes, and 0 when its last one leaves. */
static void read_subscriptions(lk_publisher *self)
{
    char message[1 + KEY_SIZE];
    const char *topic = message + 1;
    for (int size; self->socket.zmq && (size = zmq_recv(self->socket.zmq, message, sizeof message,
                                                        ZMQ_DONTWAIT)) >= 0;) {
        if (size < 1 || size > (int)sizeof message || !is_preview_topic(topic, size - 1))
            continue;
        if (message[0] == 1)
            json_object_setn_new(self->preview_topics, topic, size - 1,
                                 json_integer(++self->subscriptions));
        else if (message[0] == 0)
            json_object_deln(self->preview_topics, topic, size - 1);
    }
}

int64_t lk_publisher_latest_subscription(lk_publisher *self, const char *kind, const char *channel)
{
    char topic[KEY_SIZE];
    int64_t latest = 0;
    make_key(topic, kind, channel);
    pthread_mutex_lock(&self->lock);
    read_subscriptions(self);
    for (size_t length = strlen(topic); length > 0; length--) {
        const json_t *number = json_object_getn(self->preview_topics, topic, length);
        latest = LK_MAX(latest, json_integer_value(number));
    }
    pthread_mutex_unlock(&self->lock);
    return latest;
}

/* Returns the event as new text. It leaves out `seq`, which is only known under the lock. */
static char *serialize(json_t *event)
{
    json_object_del(event, "seq");
    return lk_json_dump(event);
}

static void send_locked(lk_publisher *self, json_t *event, const char *serialized)
{
    char topic[KEY_SIZE], *text;
    if (!serialized || json_object_set_new(event, "seq", json_integer(self->seq + 1)) != 0)
        return;
    self->seq++;
    make_key(topic, lk_json_string_at(event, "event"), lk_json_string_at(event, "channel"));
    if (self->socket.zmq && asprintf(&text, "%.*s, \"seq\": %" PRId64 "}",
                                     (int)strlen(serialized) - 1, serialized, self->seq) >= 0) {
        lk_socket_publish(&self->socket, topic, text);
        free(text);
    }
}

static void publish_locked(lk_publisher *self, json_t *event)
{
    char *serialized = serialize(event);
    send_locked(self, event, serialized);
    free(serialized);
}

/* A large event takes milliseconds to serialize, so that is done outside the lock. */
void lk_publisher_publish(lk_publisher *self, json_t *event)
{
    char *serialized = serialize(event);
    pthread_mutex_lock(&self->lock);
    read_subscriptions(self); /* Otherwise they would pile up while no burst comes. */
    send_locked(self, event, serialized);
    pthread_mutex_unlock(&self->lock);
    free(serialized);
    json_decref(event);
}

static json_t *alarm_event(const char *channel, const char *code, const char *reason)
{
    return lk_event_extend(lk_event_new("alarm", channel),
                           json_pack("{s:s, s:o}", "code", code, "reason", lk_json_text(reason)));
}

void lk_publisher_set_alarm(lk_publisher *self, const char *channel, lk_alarm alarm,
                            const char *reason)
{
    char key[KEY_SIZE];
    make_key(key, alarm_codes[alarm], channel);
    json_t *event = reason ? alarm_event(channel, alarm_codes[alarm], reason) : NULL;

    pthread_mutex_lock(&self->lock);
    const bool was_active = json_object_get(self->alarms, key) != NULL;
    if (reason && !was_active)
        publish_locked(self, event);
    if (reason)
        json_object_set_new(self->alarms, key, event);
    else
        json_object_del(self->alarms, key);
    pthread_mutex_unlock(&self->lock);

    if (reason && !was_active)
        lk_log(LK_ERROR, "alarm %s: %s", key, reason);
    else if (!reason && was_active)
        lk_log(LK_INFO, "alarm %s is over", key);
}

void lk_publisher_alarm_once(lk_publisher *self, const char *channel, const char *code,
                             const char *reason)
{
    lk_publisher_publish(self, alarm_event(channel, code, reason));
}

void lk_publisher_repeat_alarms(lk_publisher *self)
{
    const char *key;
    json_t *event;
    pthread_mutex_lock(&self->lock);
    read_subscriptions(self); /* They would otherwise pile up while no burst comes. */
    json_object_foreach (self->alarms, key, event)
        publish_locked(self, event);
    pthread_mutex_unlock(&self->lock);
}

json_t *lk_publisher_alarms(lk_publisher *self)
{
    const char *key;
    json_t *event, *alarms = json_array();
    pthread_mutex_lock(&self->lock);
    json_object_foreach (self->alarms, key, event)
        json_array_append_new(alarms, json_deep_copy(event));
    pthread_mutex_unlock(&self->lock);
    return alarms;
}
