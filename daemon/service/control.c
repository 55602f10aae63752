/* What an operator can change in a running daemon. docs/protocol.md defines the requests. */
#include <stdlib.h>

#include "daemon/archive/keep_all.h"
#include "daemon/formats/calibration_files.h"
#include "daemon/protocol/event.h"
#include "daemon/service/service.h"
#include "daemon/util/clock.h"
#include "daemon/util/text.h"

static const double most_keep_all_minutes = 7 * 24 * 60, ns_per_minute = 60.0 * LK_NS_PER_S;

void lk_service_uncalibrate(lk_settings *settings)
{
    for (int i = 0; i < settings->channel_count; i++) {
        lk_calibration_drop(settings->channels[i].params.scoring.calibration);
        settings->channels[i].params.scoring.calibration = NULL;
    }
}

bool lk_service_calibrate(lk_settings *settings, lk_error *error)
{
    for (int i = 0; i < settings->channel_count; i++) {
        lk_channel_params *params = &settings->channels[i].params;
        if (!lk_calibration_load(&settings->channels[i], &params->scoring.calibration, NULL,
                                 error)) {
            lk_service_uncalibrate(settings);
            return false;
        }
    }
    return true;
}

static void apply(lk_service *self)
{
    for (int i = 0; i < self->channel_count; i++)
        lk_channel_set_params(self->channels[i], &self->settings->channels[i].params);
    lk_housekeeping_update(self->housekeeping, self->settings);
}

static void adopt(lk_service *self, lk_settings *fresh, lk_error *outcome)
{
    lk_error rest = {""};
    lk_settings_adopt(self->settings, fresh, rest.text, sizeof rest.text);
    lk_service_uncalibrate(fresh);
    apply(self);
    for (int i = 0; i < self->channel_count; i++)
        lk_post_scheduler_update(self->post_schedulers[i], self->settings);
    lk_error_set(outcome, "reloaded %s", self->settings_path);
    lk_log(LK_INFO, "%s", outcome->text);

    const bool needs_restart = rest.text[0] != '\0';
    if (needs_restart) {
        lk_error_prefix(&rest, "these changes need a restart");
        lk_append(outcome->text, sizeof outcome->text, ", but %s", rest.text);
    }
    lk_publisher_set(self->shared.publisher, NULL, LK_ALARM_RESTART,
                     needs_restart ? rest.text : NULL);
}

bool lk_service_reload(lk_service *self, lk_error *outcome)
{
    lk_settings *fresh = malloc(sizeof *fresh);
    const bool ok = fresh ? lk_settings_load(fresh, self->settings_path, LK_FOR_DAEMON, outcome) &&
                                lk_service_calibrate(fresh, outcome)
                          : lk_fail_memory(outcome);
    if (ok)
        adopt(self, fresh, outcome);
    else
        lk_error_prefix(outcome, "the old settings stay");
    lk_publisher_set(self->shared.publisher, NULL, LK_ALARM_SETTINGS, ok ? NULL : outcome->text);
    free(fresh);
    return ok;
}

/* The channels that a request is about: from `first` up to `end`. */
typedef struct choice {
    int first, end;
    const char *name;
} choice;

static bool choose(const lk_service *self, const json_t *request, choice *chosen, lk_error *error)
{
    const json_t *name = json_object_get(request, "channel");
    *chosen = (choice){0, self->channel_count, "every channel"};
    if (!name || json_is_null(name))
        return true;
    const lk_channel_settings *channel =
        lk_settings_channel(self->settings, lk_json_string_at(request, "channel"));
    if (channel) {
        const int number = (int)(channel - self->settings->channels);
        *chosen = (choice){number, number + 1, channel->name};
        return true;
    }
    lk_error_set(error,
                 "there is no channel %.64s; there are:", lk_json_string_at(request, "channel"));
    for (int i = 0; i < self->channel_count; i++)
        lk_append(error->text, sizeof error->text, " %s", self->settings->channels[i].name);
    return false;
}

/* JSON's numbers and lists are written as the settings file writes them. */
static bool steer(lk_channel_settings *channel, json_t *changes, lk_error *error)
{
    const char *name;
    json_t *value;
    json_object_foreach (changes, name, value) {
        char *text = json_is_string(value) ? strdup(json_string_value(value))
                                           : json_dumps(value, JSON_ENCODE_ANY);
        const bool ok =
            text ? lk_settings_steer(channel, name, text, error) : lk_fail_memory(error);
        free(text);
        if (!ok)
            return false;
    }
    return true;
}

/* A slip of the hand must not leave the rest of the day's bursts unranked. */
static bool suits_camera(const lk_channel_settings *channel, lk_shape latest, lk_error *error)
{
    bool ok = latest.rows == 0 || lk_settings_suit(channel, latest, error);
    for (int i = 0; ok && i < channel->shapes.count; i++)
        ok = lk_settings_suit(channel, channel->shapes.at[i], error);
    return ok || lk_fail_prefix(error, "channel %s", channel->name);
}

/* Changes all the chosen channels, or none. */
static bool set(lk_service *self, const json_t *request, lk_error *outcome)
{
    json_t *changes = json_object_get(request, "settings");
    lk_channel_params params[LK_MAX_CHANNELS];
    choice chosen;
    if (!choose(self, request, &chosen, outcome))
        return false;
    if (json_object_size(changes) == 0)
        return lk_fail(outcome, "set needs settings, such as {\"keep\": 0.5}");
    if (json_object_get(changes, "keep") && json_object_get(changes, "keep_count"))
        return lk_fail(outcome, "set keep or keep_count, not both");

    for (int i = chosen.first; i < chosen.end; i++) {
        lk_channel_settings trial = self->settings->channels[i];
        if (!steer(&trial, changes, outcome))
            return false;
        const bool same_params = lk_score_params_equal(&trial.params.scoring,
                                                       &self->settings->channels[i].params.scoring);
        if (!same_params && !suits_camera(&trial, lk_channel_shape(self->channels[i]), outcome))
            return false;
        params[i] = trial.params;
    }
    for (int i = chosen.first; i < chosen.end; i++)
        self->settings->channels[i].params = params[i];
    apply(self);

    char *text = lk_json_dump(changes);
    lk_error_set(outcome, "%s: set %s from the next burst on", chosen.name, text ? text : "");
    lk_log(LK_INFO, "%s", outcome->text);
    free(text);
    return true;
}

static bool keep_all(lk_service *self, const json_t *request, lk_error *outcome)
{
    const json_t *given = json_object_get(request, "minutes");
    const double minutes = json_number_value(given);
    choice chosen;
    if (!choose(self, request, &chosen, outcome))
        return false;
    if (!json_is_number(given) || minutes < 0 || minutes > most_keep_all_minutes)
        return lk_fail(outcome, "minutes must be a number from 0 to %g", most_keep_all_minutes);

    const int64_t span_ns = (int64_t)(minutes * ns_per_minute);
    for (int i = chosen.first; i < chosen.end; i++)
        lk_channel_keep_all(self->channels[i], lk_clock_ns() + span_ns);
    if (minutes > 0)
        lk_error_set(outcome, "%s: keeping every frame for %g minutes", chosen.name, minutes);
    else
        lk_error_set(outcome, "%s: selecting as usual", chosen.name);

    lk_error error;
    bool noted = true;
    for (int i = chosen.first; i < chosen.end; i++)
        noted &= lk_keep_all_note(&self->shared.stores[i],
                                  lk_housekeeping_running_ns(self->housekeeping), span_ns, &error);
    if (!noted)
        lk_append(outcome->text, sizeof outcome->text, ", but a restart would forget that: %s",
                  error.text);
    lk_log(noted ? LK_INFO : LK_WARNING, "%s", outcome->text);
    return true;
}

void lk_service_resume_keep_all(lk_service *self)
{
    for (int i = 0; i < self->channel_count; i++) {
        const int64_t left_ns = lk_keep_all_left_ns(&self->shared.stores[i],
                                                    lk_housekeeping_running_ns(self->housekeeping));
        if (left_ns == 0)
            continue;
        const double minutes = fmin((double)left_ns / ns_per_minute, most_keep_all_minutes);
        lk_channel_keep_all(self->channels[i], lk_clock_ns() + (int64_t)(minutes * ns_per_minute));
        lk_log(LK_INFO, "%s: still keeping every frame, for %.1f minutes",
               self->settings->channels[i].name, minutes);
    }
}

static bool carry_out(lk_service *self, const json_t *request, lk_error *outcome)
{
    const char *command = lk_json_string_at(request, "command");
    if (strcmp(command, "set") == 0)
        return set(self, request, outcome);
    if (strcmp(command, "keep_all") == 0)
        return keep_all(self, request, outcome);
    if (strcmp(command, "reload") == 0)
        return lk_service_reload(self, outcome);
    return lk_fail(outcome, "a request is one JSON object, whose command is status, set, keep_all "
                            "or reload");
}

static json_t *answer_to(lk_service *self, const json_t *request)
{
    lk_error outcome;
    if (strcmp(lk_json_string_at(request, "command"), "status") == 0)
        return lk_service_status(self);
    if (!carry_out(self, request, &outcome))
        return lk_event_refused(NULL, NULL, outcome.text, false);
    json_t *done = lk_event_new("done", NULL);
    json_object_set_new(done, "message", lk_json_text(outcome.text));
    return done;
}

void lk_service_answer(lk_service *self)
{
    lk_message message;
    if (!lk_socket_receive(&self->control, &message))
        return;
    lk_connections_hear(&self->control_connections, &message);
    zmq_msg_t *body = lk_request_body(&message);
    json_t *request = body ? json_loadb(zmq_msg_data(body), zmq_msg_size(body), 0, NULL) : NULL;
    json_t *answer = answer_to(self, request);
    lk_socket_answer(&self->control, &message, answer);
    json_decref(answer);
    json_decref(request);
    lk_message_close(&message);
}
