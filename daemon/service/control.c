/*
 * Changes the running daemon from the main thread: reloads the settings, and carries out the
 * control socket's requests, which docs/reference/protocol.md defines.
 */
#include <stdlib.h>

#include "daemon/archive/keep_all.h"
#include "daemon/formats/calibration_files.h"
#include "daemon/protocol/event.h"
#include "daemon/service/service.h"
#include "daemon/util/clock.h"
#include "daemon/util/text.h"

static const double ns_per_minute = 60.0 * LK_NS_PER_S;

/* One week, so that a mistyped request cannot turn selection off for good. */
static const double max_keep_all_minutes = 7 * 24 * 60;

void lk_service_drop_calibrations(lk_settings *settings)
{
    for (int i = 0; i < settings->channel_count; i++) {
        lk_calibration_unref(settings->channels[i].params.scoring.calibration);
        settings->channels[i].params.scoring.calibration = NULL;
    }
}

bool lk_service_load_calibrations(lk_settings *settings, lk_error *error)
{
    for (int i = 0; i < settings->channel_count; i++) {
        lk_channel_params *params = &settings->channels[i].params;
        if (!lk_settings_load_calibration(&settings->channels[i], &params->scoring.calibration,
                                          NULL, error)) {
            lk_service_drop_calibrations(settings);
            return false;
        }
    }
    return true;
}

static void propagate_settings(lk_service *self)
{
    for (int i = 0; i < self->channel_count; i++)
        lk_receiver_update(self->receivers[i]);
    lk_housekeeping_update(self->housekeeping, self->settings);
}

static void apply_reloaded(lk_service *self, lk_settings *reloaded, lk_error *outcome)
{
    lk_error unapplied = {""};
    lk_settings_apply_reload(self->settings, reloaded, unapplied.text, sizeof unapplied.text);
    lk_service_drop_calibrations(reloaded);
    for (int i = 0; i < self->channel_count; i++)
        lk_receiver_update_masters(self->receivers[i]);
    propagate_settings(self);
    for (int i = 0; i < self->channel_count; i++)
        lk_post_scheduler_update(self->post_schedulers[i]);
    lk_error_set(outcome, "reloaded %s", self->settings_path);
    lk_log(LK_INFO, "%s", outcome->text);

    const bool needs_restart = unapplied.text[0] != '\0';
    if (needs_restart) {
        lk_error_prefix(&unapplied, "these changes need a restart");
        lk_append(outcome->text, sizeof outcome->text, ", but %s", unapplied.text);
    }
    lk_publisher_set_alarm(self->publisher, NULL, LK_ALARM_RESTART,
                           needs_restart ? unapplied.text : NULL);
}

bool lk_service_reload(lk_service *self, lk_error *outcome)
{
    lk_settings *reloaded = lk_alloc_zeroed(sizeof *reloaded, outcome);
    const bool ok = reloaded &&
                    lk_settings_load(reloaded, self->settings_path, LK_FOR_DAEMON, outcome) &&
                    lk_service_load_calibrations(reloaded, outcome);
    if (ok)
        apply_reloaded(self, reloaded, outcome);
    else
        lk_error_prefix(outcome, "the old settings stay");
    lk_publisher_set_alarm(self->publisher, NULL, LK_ALARM_SETTINGS, ok ? NULL : outcome->text);
    free(reloaded);
    return ok;
}

/* The channels that a request is about: from `first` to before `end`. */
typedef struct channel_range {
    int first, end;
    const char *name; /* for messages */
} channel_range;

static bool parse_channel_range(const lk_service *self, const json_t *request, channel_range *range,
                                lk_error *error)
{
    const json_t *name = json_object_get(request, "channel");
    *range = (channel_range){0, self->channel_count, "every channel"};
    if (!name || json_is_null(name))
        return true;
    const lk_channel_settings *channel =
        lk_settings_channel(self->settings, lk_json_string_at(request, "channel"));
    if (channel) {
        const int number = (int)(channel - self->settings->channels);
        *range = (channel_range){number, number + 1, channel->name};
        return true;
    }
    lk_error_set(error,
                 "there is no channel %.64s; there are:", lk_json_string_at(request, "channel"));
    for (int i = 0; i < self->channel_count; i++)
        lk_append(error->text, sizeof error->text, " %s", self->settings->channels[i].name);
    return false;
}

/* Each value goes to the settings parser as text, since numbers and lists look the same in JSON. */
static bool apply_changes(lk_channel_settings *channel, json_t *changes, lk_error *error)
{
    const char *name;
    json_t *value;
    json_object_foreach (changes, name, value) {
        char *text = json_is_string(value) ? strdup(json_string_value(value))
                                           : json_dumps(value, JSON_ENCODE_ANY);
        const bool ok =
            text ? lk_settings_set_by_control(channel, name, text, error) : lk_fail_memory(error);
        free(text);
        if (!ok)
            return false;
    }
    return true;
}

/* Refuses settings that cannot score this camera's frames, as every burst would be unranked. */
static bool check_fits_camera(const lk_channel_settings *channel, lk_shape latest, lk_error *error)
{
    bool ok = latest.rows == 0 || lk_settings_check_shape(channel, latest, error);
    for (int i = 0; ok && i < channel->shapes.count; i++)
        ok = lk_settings_check_shape(channel, channel->shapes.at[i], error);
    return ok || lk_fail_prefix(error, "channel %s", channel->name);
}

/* Changes either all the requested channels or none. */
static bool handle_set(lk_service *self, const json_t *request, lk_error *outcome)
{
    json_t *changes = json_object_get(request, "settings");
    lk_channel_params params[LK_MAX_CHANNELS];
    channel_range range;
    if (!parse_channel_range(self, request, &range, outcome))
        return false;
    if (json_object_size(changes) == 0)
        return lk_fail(outcome, "set needs settings, such as {\"keep\": 0.5}");
    if (json_object_get(changes, "keep") && json_object_get(changes, "keep_count"))
        return lk_fail(outcome, "set keep or keep_count, not both");

    for (int i = range.first; i < range.end; i++) {
        lk_channel_settings trial = self->settings->channels[i];
        if (!apply_changes(&trial, changes, outcome))
            return false;
        const bool same_params = lk_score_params_equal(&trial.params.scoring,
                                                       &self->settings->channels[i].params.scoring);
        if (!same_params &&
            !check_fits_camera(&trial, lk_receiver_shape(self->receivers[i]), outcome))
            return false;
        params[i] = trial.params;
    }
    for (int i = range.first; i < range.end; i++)
        self->settings->channels[i].params = params[i];
    propagate_settings(self);

    char *text = lk_json_dump(changes);
    lk_error_set(outcome, "%s: set %s from the next burst on", range.name, text ? text : "");
    lk_log(LK_INFO, "%s", outcome->text);
    free(text);
    return true;
}

static bool handle_keep_all(lk_service *self, const json_t *request, lk_error *outcome)
{
    const json_t *given = json_object_get(request, "minutes");
    const double minutes = json_number_value(given);
    channel_range range;
    if (!parse_channel_range(self, request, &range, outcome))
        return false;
    if (!json_is_number(given) || minutes < 0 || minutes > max_keep_all_minutes)
        return lk_fail(outcome, "minutes must be a number from 0 to %g", max_keep_all_minutes);

    const int64_t span_ns = (int64_t)(minutes * ns_per_minute);
    for (int i = range.first; i < range.end; i++)
        lk_receiver_keep_all(self->receivers[i], lk_clock_ns() + span_ns);
    if (minutes > 0)
        lk_error_set(outcome, "%s: keeping every frame for %g minutes", range.name, minutes);
    else
        lk_error_set(outcome, "%s: selecting as usual", range.name);

    lk_error error;
    bool saved = true;
    for (int i = range.first; i < range.end; i++)
        saved &= lk_keep_all_save(&self->stores[i], lk_housekeeping_running_ns(self->housekeeping),
                                  span_ns, &error);
    if (!saved)
        lk_append(outcome->text, sizeof outcome->text, ", but a restart would forget that: %s",
                  error.text);
    lk_log(saved ? LK_INFO : LK_WARNING, "%s", outcome->text);
    return true;
}

void lk_service_resume_keep_all(lk_service *self)
{
    for (int i = 0; i < self->channel_count; i++) {
        const int64_t left_ns =
            lk_keep_all_left_ns(&self->stores[i], lk_housekeeping_running_ns(self->housekeeping));
        if (left_ns == 0)
            continue;
        const double minutes = fmin((double)left_ns / ns_per_minute, max_keep_all_minutes);
        lk_receiver_keep_all(self->receivers[i],
                             lk_clock_ns() + (int64_t)(minutes * ns_per_minute));
        lk_log(LK_INFO, "%s: still keeping every frame, for %.1f minutes",
               self->settings->channels[i].name, minutes);
    }
}

static bool run_command(lk_service *self, const json_t *request, lk_error *outcome)
{
    const char *command = lk_json_string_at(request, "command");
    if (strcmp(command, "set") == 0)
        return handle_set(self, request, outcome);
    if (strcmp(command, "keep_all") == 0)
        return handle_keep_all(self, request, outcome);
    if (strcmp(command, "reload") == 0)
        return lk_service_reload(self, outcome);
    return lk_fail(outcome, "a request is one JSON object, whose command is status, set, keep_all "
                            "or reload");
}

static json_t *make_reply(lk_service *self, const json_t *request)
{
    lk_error outcome;
    if (strcmp(lk_json_string_at(request, "command"), "status") == 0)
        return lk_service_status(self);
    if (!run_command(self, request, &outcome))
        return lk_event_refused(NULL, NULL, outcome.text, false);
    return lk_event_extend(lk_event_new("done", NULL),
                           json_pack("{s:o}", "message", lk_json_text(outcome.text)));
}

void lk_service_answer_request(lk_service *self)
{
    lk_message message;
    if (!lk_socket_receive(&self->control, &message))
        return;
    lk_connections_record_message(&self->control_connections, &message);
    zmq_msg_t *body = lk_request_body(&message);
    json_t *request = body ? json_loadb(zmq_msg_data(body), zmq_msg_size(body), 0, NULL) : NULL;
    json_t *reply = make_reply(self, request);
    lk_socket_reply_to_request(&self->control, &message, reply);
    json_decref(reply);
    json_decref(request);
    lk_message_close(&message);
}
