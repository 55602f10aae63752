/*
 * Fuzzes the settings parser. As a file, any input must give settings within their limits, or an
 * error with a real line number. As a control request it must give valid settings or change
 * nothing.
 */
#include "daemon/config/settings.h"

#include "daemon/util/text.h"
#include "tests/fuzz/fuzz.h"

static void check_channel(const lk_channel_settings *channel)
{
    const lk_channel_params *params = &channel->params;
    REQUIRE(lk_is_id(channel->name));
    REQUIRE(channel->endpoint[0] && memchr(channel->endpoint, '\0', sizeof channel->endpoint));
    REQUIRE(channel->memory_mib >= 0);
    REQUIRE(channel->shapes.count >= 0 && channel->shapes.count <= LK_MAX_SHAPES);
    REQUIRE(params->frames >= 1 && params->frames <= LK_MAX_FRAMES);
    REQUIRE(params->keep > 0 && params->keep <= 1);
    REQUIRE(params->keep_count >= 0 && params->timeout_ms > 0);

    json_t *for_manifest = lk_channel_params_to_json(params);
    REQUIRE(for_manifest);
    json_decref(for_manifest);
}

static void check_error(const char *message, const uint8_t *data, size_t size)
{
    long lines = 1;
    for (size_t i = 0; i < size; i++)
        lines += data[i] == '\n' || data[i] == '\r';
    char *rest;
    REQUIRE(strncmp(message, "f:", 2) == 0);
    const long line = strtol(message + 2, &rest, 10);
    REQUIRE(line >= 1 && line <= lines);
    REQUIRE(strlen(rest) > strlen(": "));
}

static void check_file(const uint8_t *data, size_t size)
{
    static lk_settings settings;
    lk_error error;
    if (!lk_settings_parse(&settings, "f", (const char *)data, size, LK_FOR_DAEMON, &error)) {
        check_error(error.text, data, size);
        return;
    }
    REQUIRE(settings.output.root[0]);
    REQUIRE(settings.channel_count >= 1 && settings.channel_count <= LK_MAX_CHANNELS);
    for (int i = 0; i < settings.channel_count; i++) {
        const lk_channel_settings *channel = &settings.channels[i];
        check_channel(channel);
        REQUIRE(!channel->bind || lk_endpoint_is_local(channel->endpoint) ||
                lk_access_has_conditions(&channel->access) || channel->access.insecure);
    }
}

/* Applies the input as NAME=VALUE from the control socket. */
static void check_control_request(const uint8_t *data, size_t size)
{
    lk_channel_settings channel = {
        .name = "a",
        .endpoint = "ipc://a",
        .memory_mib = 1,
        .params = {.frames = 1, .keep = 1, .timeout_ms = 1},
    };
    lk_error error;
    char *name = strndup((const char *)data, size), *value = name;
    json_t *before = lk_channel_params_to_json(&channel.params);
    strsep(&value, "=");
    const bool ok = value && lk_settings_set_by_control(&channel, name, value, &error);
    check_channel(&channel);
    json_t *after = lk_channel_params_to_json(&channel.params);
    REQUIRE(ok || json_equal(before, after));
    json_decref(before);
    json_decref(after);
    free(name);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_file(data, size);
    check_control_request(data, size);
    return 0;
}
