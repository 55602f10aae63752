/* Any bytes as a settings file give settings within their limits, or an error with a real line. */
#include "daemon/io/settings/settings.h"

#include "daemon/io/text.h"
#include "tests/fuzz/fuzz.h"

static void check_channel(const lk_channel_settings *channel)
{
    const lk_rules *rules = &channel->rules;
    REQUIRE(lk_is_id(channel->name));
    REQUIRE(channel->endpoint[0] && memchr(channel->endpoint, '\0', sizeof channel->endpoint));
    REQUIRE(channel->memory_mib > 0);
    REQUIRE(channel->shapes.count >= 0 && channel->shapes.count <= LK_MAX_SHAPES);
    REQUIRE(rules->frames >= 1 && rules->frames <= LK_MAX_FRAMES);
    REQUIRE(rules->keep > 0 && rules->keep <= 1);
    REQUIRE(rules->keep_count >= 0 && rules->timeout_ms > 0);

    json_t *for_manifest = lk_rules_to_json(rules);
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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static lk_settings settings;
    lk_error error;
    if (!lk_settings_parse(&settings, "f", (const char *)data, size, LK_FOR_DAEMON, &error)) {
        check_error(error.text, data, size);
        return 0;
    }
    REQUIRE(settings.output.root[0]);
    REQUIRE(settings.channel_count >= 1 && settings.channel_count <= LK_MAX_CHANNELS);
    for (int i = 0; i < settings.channel_count; i++)
        check_channel(&settings.channels[i]);
    return 0;
}
