#include "daemon/service/latest_masters.h"

#include "daemon/util/clock.h"

enum {
    MAX_HOLD_S = 60,    /* A reply waits no longer, in case the disk hangs. */
    MAX_REPORTED = 256, /* different lacks, so that a card which never repeats causes no flood */
};

void lk_latest_masters_close(lk_latest_masters *self)
{
    lk_master_list_release(&self->built.list);
    lk_calibration_unref(self->choice.previous);
    json_decref(self->reported);
    json_decref(self->held_reply);
}

static void refresh(lk_latest_masters *self)
{
    if (!lk_master_builder_refresh(self->builder, &self->built, &self->built_version))
        return;
    self->extra_bytes = lk_master_list_extra_bytes(&self->built.list);
    json_object_clear(self->reported);
    lk_calibration_unref(self->choice.previous);
    self->choice.previous = NULL;
}

/* Raises each alarm once, until the masters change. */
static void report_lack(lk_latest_masters *self, const lk_burst *burst)
{
    lk_error reason = self->choice.missing;
    if (!self->reported)
        self->reported = json_object();
    if (!reason.text[0] || json_object_get(self->reported, reason.text) ||
        json_object_size(self->reported) >= MAX_REPORTED)
        return;
    json_object_set_new(self->reported, reason.text, json_true());
    lk_error_prefix(&reason, "burst %s and later ones like it lack a master", burst->id);
    lk_publisher_alarm_once(self->alarms->publisher, self->alarms->channel, "calibration",
                            reason.text);
    lk_log(LK_WARNING, "%s: %s", self->alarms->channel, reason.text);
}

lk_calibration *lk_latest_masters_choose(lk_latest_masters *self, const lk_channel_params *params,
                                         const lk_burst *burst, int index)
{
    refresh(self);
    /* A burst that is open when a reload ends `latest` keeps what it has. */
    if (!lk_uses_latest_masters(params))
        return lk_calibration_ref(burst->params.scoring.calibration);
    const lk_master_setup setup = lk_master_setup_of_frame(burst, index);
    lk_calibration *chosen =
        lk_master_list_choose(&self->built.list, params, &setup, &self->choice);
    if (burst->received > 1) /* The choice at the first frame is not final. */
        report_lack(self, burst);
    return chosen;
}

bool lk_latest_masters_hold_reply(lk_latest_masters *self, const lk_writer_message *message,
                                  int64_t now_ns)
{
    lk_latest_masters_send_reply(self, false, now_ns);
    if (!message->manifest || message->manifest->repeat ||
        !(self->held_ticket = lk_master_builder_submit(self->builder, message->manifest, now_ns)))
        return false;
    self->held_reply = json_incref(message->reply);
    self->held_until_ns = now_ns + MAX_HOLD_S * LK_NS_PER_S;
    memcpy(self->held_senders, message->burst->senders, sizeof self->held_senders);
    return true;
}

void lk_latest_masters_send_reply(lk_latest_masters *self, bool is_idle, int64_t now_ns)
{
    refresh(self);
    if (!self->held_reply ||
        (is_idle && self->built.done < self->held_ticket && now_ns < self->held_until_ns))
        return;
    for (int i = 0; i < LK_MAX_SENDERS; i++)
        lk_socket_reply(self->socket, &self->held_senders[i], self->held_reply);
    json_decref(self->held_reply);
    self->held_reply = NULL;
}
