#include "tools/lucky/commands/select/same_settings.h"

#include <stdlib.h>

#include "daemon/util/text.h"

/* These change nothing that is stored of a burst from files, or else its digests show it. */
static const char *const idle_settings[] = {"timeout_ms", "ser", NULL};
static const char *const calibration_files[] = {"dark", "flat", "mask", NULL};

/* Whether a burst of `count` frames ends with its sequence, and not at that `frames`. */
static bool is_below(size_t count, const json_t *settings)
{
    const int64_t frames = lk_json_integer_at(settings, "frames");
    return frames == 0 || (int64_t)count < frames;
}

static bool matters(const char *name, const json_t *manifest, const json_t *wanted)
{
    const json_t *stored = json_object_get(manifest, "settings");
    const size_t count = json_array_size(json_object_get(manifest, "frames"));
    if (strcmp(name, "frames") == 0)
        return !is_below(count, stored) || !is_below(count - 1, wanted);
    if (strcmp(name, "spectral_ratio") == 0)
        return strcmp(lk_json_string_at(stored, "metric"), name) == 0;
    /* Where a digest of the calibration is known, its files may have any names. */
    if (lk_name_find(calibration_files, name) >= 0)
        return !json_object_get(stored, "calibration") || !json_object_get(wanted, "calibration");
    if (strcmp(name, "calibration") == 0)
        return json_object_get(wanted, name) != NULL;
    return lk_name_find(idle_settings, name) < 0;
}

/* Compares them as a manifest has them, with reals rounded. */
static void note_difference(const char *name, const json_t *stored, const json_t *wanted,
                            lk_error *list)
{
    const size_t flags = JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(15);
    char *before = json_dumps(stored, flags), *now = wanted ? json_dumps(wanted, flags) : NULL;
    const char *joint = list->text[0] ? "; " : "";
    if (!lk_text_equal(before, now) && strcmp(name, "calibration") == 0)
        lk_append(list->text, sizeof list->text, "%sanother dark, flat or mask", joint);
    else if (!lk_text_equal(before, now))
        lk_append(list->text, sizeof list->text, "%s%s = %s, now %s", joint, name, before,
                  now ? now : "not used");
    free(before);
    free(now);
}

bool lk_check_same_settings(const json_t *manifest, const json_t *wanted, lk_error *error)
{
    lk_error list = {""};
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(manifest, "settings"), name, value)
        if (matters(name, manifest, wanted))
            note_difference(name, value, json_object_get(wanted, name), &list);
    return !list.text[0] ||
           lk_fail(error,
                   "it is stored there already, with other settings (%s), and is left as it is; "
                   "give another --out, or the earlier settings",
                   list.text);
}
