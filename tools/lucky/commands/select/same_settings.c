#include "tools/lucky/commands/select/same_settings.h"

#include <stdlib.h>

#include "daemon/util/text.h"

/* These either do not affect which frames of a file are kept, or would change their digests. */
static const char *const ignored_settings[] = {"timeout_ms", "ser", "telescope", NULL};
static const char *const calibration_files[] = {"dark", "flat", "mask", NULL};

/* Whether `count` is below the setting `frames`, so that the setting did not end the burst. */
static bool is_below_limit(int count, const json_t *settings)
{
    const int64_t frames = lk_json_integer_at(settings, "frames");
    return frames == 0 || count < frames;
}

static bool affects_result(const char *name, const lk_manifest *manifest, const json_t *wanted)
{
    const json_t *stored = manifest->settings;
    const int count = manifest->frame_count;
    if (strcmp(name, "frames") == 0)
        return !is_below_limit(count, stored) || !is_below_limit(count - 1, wanted);
    if (strcmp(name, "spectral_ratio") == 0)
        return strcmp(lk_json_string_at(stored, "metric"), name) == 0;
    /* Where a digest of the calibration is known, its files may have any names. */
    if (lk_name_find(calibration_files, name) >= 0)
        return !json_object_get(stored, "calibration") || !json_object_get(wanted, "calibration");
    if (strcmp(name, "calibration") == 0)
        return json_object_get(wanted, name) != NULL;
    return lk_name_find(ignored_settings, name) < 0;
}

/* Appends to `list` if the two values differ as text, with reals rounded as in a manifest. */
static void append_difference(const char *name, const json_t *stored, const json_t *wanted,
                              lk_error *list)
{
    const size_t flags = JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(15);
    char *before = json_dumps(stored, flags), *now = wanted ? json_dumps(wanted, flags) : NULL;
    const char *separator = list->text[0] ? "; " : "";
    if (!lk_text_equal(before, now) && strcmp(name, "calibration") == 0)
        lk_append(list->text, sizeof list->text, "%sanother dark, flat or mask", separator);
    else if (!lk_text_equal(before, now))
        lk_append(list->text, sizeof list->text, "%s%s = %s, now %s", separator, name, before,
                  now ? now : "not used");
    free(before);
    free(now);
}

bool lk_check_same_settings(const lk_manifest *manifest, const lk_channel_params *params,
                            lk_packing packing, lk_error *error)
{
    lk_error list = {""};
    const char *name;
    json_t *value, *wanted = lk_manifest_settings(params, packing);
    json_object_foreach (manifest->settings, name, value)
        if (affects_result(name, manifest, wanted))
            append_difference(name, value, json_object_get(wanted, name), &list);
    json_t *leaders = json_pack("[s, s]", manifest->leader ? manifest->leader : "", params->follow);
    append_difference("follow", json_array_get(leaders, 0), json_array_get(leaders, 1), &list);
    json_decref(leaders);
    json_decref(wanted);
    return !list.text[0] ||
           lk_fail(error,
                   "it is stored there already, with other settings (%s), and is left as it is; "
                   "give another --out, or the earlier settings",
                   list.text);
}
