/* Reports the daemon's health from the main thread: the `status` event and systemd's watchdog. */
#include <systemd/sd-daemon.h>

#include "daemon/protocol/event.h"
#include "daemon/service/service.h"
#include "daemon/util/clock.h"

enum {
    /*
     * The watchdog is notified only while every heartbeat is more recent than this. A slow step
     * just skips a few notifications; WatchdogSec decides how long a gap is fatal.
     */
    ALIVE_WITHIN_S = 1,
    STALLED_AFTER_S = 20, /* No step on a working disk takes this long. */
};

json_t *lk_service_status(lk_service *self)
{
    char time[LK_TIME_SIZE];
    json_t *channels = json_array(), *status = lk_event_new("status", NULL);
    lk_clock_utc(time);
    for (int i = 0; i < self->channel_count; i++) {
        json_t *channel = lk_receiver_status(self->receivers[i]);
        json_object_update_new(channel, lk_post_scheduler_status(self->post_schedulers[i]));
        json_array_append_new(channels, channel);
    }

    /* clang-format off */
    json_object_update_new(status, json_pack("{s:s, s:s, s:I, s:b, s:s, s:o, s:o}",
        "version", LK_VERSION,
        "time", time,
        "uptime_s", (json_int_t)((lk_clock_ns() - self->started_ns) / LK_NS_PER_S),
        "stopping", self->stopping,
        "manifests", self->stores[0].layout.folders[LK_MANIFESTS].text,
        "channels", channels,
        "alarms", lk_publisher_alarms(self->publisher)));
    /* clang-format on */
    json_object_update_new(status, lk_housekeeping_status(self->housekeeping));
    return status;
}

void lk_service_publish_status(lk_service *self)
{
    lk_publisher_publish(self->publisher, lk_service_status(self));
    lk_publisher_repeat_alarms(self->publisher);
    lk_log_report_dropped(&self->zap_auth.log_limit, "access", lk_clock_ns());
}

void lk_service_check_heartbeats(lk_service *self)
{
    const int64_t now_ns = lk_clock_ns();
    bool all_alive = true;
    for (int i = 0; i < self->channel_count; i++) {
        const int64_t silent_s =
            (now_ns - lk_receiver_heartbeat_ns(self->receivers[i], now_ns)) / LK_NS_PER_S;
        lk_error reason;
        lk_error_set(&reason, "stuck for %d s, as on a disk that does not answer", (int)silent_s);
        lk_publisher_set_alarm(self->publisher, self->settings->channels[i].name, LK_ALARM_STALLED,
                               silent_s >= STALLED_AFTER_S ? reason.text : NULL);
        all_alive &= silent_s < ALIVE_WITHIN_S;
    }
    if (all_alive && sd_watchdog_enabled(false, NULL) > 0)
        sd_notify(false, "WATCHDOG=1");
}
