#include "tools/lucky/commands/conditions.h"

#include "daemon/util/files.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "tools/simulator/scene.h"

enum { MOST_SPECKS = 100000 };

static const struct {
    const char *option;
    size_t offset;
    double low, high;
    bool zero_is_off; /* and is allowed, though below `low` */
} numbers[] = {
    {"granule", offsetof(lk_conditions, granule), 4, 256, false},
    {"evolve", offsetof(lk_conditions, evolve_frames), 1, 1e9, true},
    {"flare", offsetof(lk_conditions, flare), 0, 0.3, false},
    {"seeing", offsetof(lk_conditions, d_over_r0), 0, 30, false},
    {"r0-spread", offsetof(lk_conditions, r0_spread), 0, 0.5, false},
    {"r0-memory", offsetof(lk_conditions, r0_memory_frames), 0, 1e9, false},
    {"sampling", offsetof(lk_conditions, sampling), 0.25, 8, false},
    {"patch", offsetof(lk_conditions, patch_pixels), 32, LK_MAX_SIDE, true},
    {"jitter", offsetof(lk_conditions, jitter_pixels), 0, 100, false},
    {"drift", offsetof(lk_conditions, drift_pixels), 0, 4096, false},
    {"correction", offsetof(lk_conditions, correction), 0, 1, false},
    {"electrons", offsetof(lk_conditions, electrons), 0.01, 1e9, false},
    {"cloud", offsetof(lk_conditions, cloud), 0, 1, false},
    {"pattern", offsetof(lk_conditions, pattern), 0, 0.2, false},
    {"hot-pixels", offsetof(lk_conditions, hot_pixels), 0, 0.1, false},
    {"mottle", offsetof(lk_conditions, mottle), 0, 0.2, false},
    {"fringes", offsetof(lk_conditions, fringes), 0, 0.5, false},
    {"field-stop", offsetof(lk_conditions, field_stop), 0.1, 10, true},
    {"read-noise", offsetof(lk_conditions, read_noise_electrons), 0, 1e4, false},
    {"bias", offsetof(lk_conditions, bias_electrons), 0, 1e4, false},
    {"glitches", offsetof(lk_conditions, glitches), 0, 1, false},
};

static bool read_numbers(const lk_args *args, lk_conditions *self)
{
    for (int i = 0; i < LK_LENGTH(numbers); i++) {
        const char *text = lk_args_get(args, numbers[i].option);
        const bool off = numbers[i].zero_is_off && text && strcmp(text, "0") == 0;
        if (!off && !lk_args_real(args, numbers[i].option, numbers[i].low, numbers[i].high,
                                  (double *)((char *)self + numbers[i].offset)))
            return false;
    }
    return true;
}

/* Leaves the choice as it is if the text is NULL. A hyphen may stand for a space. */
static bool read_choice(const char *option, const char *text, const char *const *names, int *choice)
{
    if (!text)
        return true;
    char name[32], allowed[128] = "";
    snprintf(name, sizeof name, "%s", text);
    for (char *hyphen; (hyphen = strchr(name, '-'));)
        *hyphen = ' ';
    if ((*choice = lk_name_find(names, name)) >= 0)
        return true;
    lk_append_names(allowed, sizeof allowed, names);
    lk_log(LK_ERROR, "--%s must be %s", option, allowed);
    return false;
}

static bool read_glitch_kinds(const lk_args *args, lk_conditions *self)
{
    if (!lk_args_get(args, "glitch"))
        return true;
    if (!lk_args_get(args, "glitches")) {
        lk_log(LK_ERROR, "--glitch needs --glitches, the chance that a frame is broken");
        return false;
    }
    self->glitch_kinds = 0;
    for (int i = 0, kind = 0; i < args->option_count; i++) {
        if (strcmp(args->options[i].name, "glitch") != 0)
            continue;
        if (!read_choice("glitch", args->options[i].value, lk_glitch_names + 1, &kind))
            return false;
        self->glitch_kinds |= 1U << (kind + 1);
    }
    return true;
}

static bool read_scene(const lk_args *args, lk_conditions *self)
{
    const char *text = lk_args_get(args, "scene");
    self->scene = text ? text : self->scene;
    if (lk_name_find(lk_scene_names, self->scene) >= 0 || lk_exists(self->scene))
        return true;
    char allowed[128] = "";
    lk_append_names(allowed, sizeof allowed, lk_scene_names);
    lk_log(LK_ERROR, "--scene %s is no file, and is not %s", self->scene, allowed);
    return false;
}

bool lk_args_conditions(const lk_args *args, lk_conditions *conditions)
{
    int preset = LK_BRIGHT, type = LK_UINT16;
    if (!read_choice("preset", lk_args_get(args, "preset"), lk_preset_names, &preset) ||
        !read_choice("type", lk_args_get(args, "type"), lk_pixel_type_names, &type))
        return false;
    *conditions = lk_conditions_of(preset);
    conditions->format.type = type;
    return lk_args_shape(args, "size", &conditions->format.shape) &&
           lk_args_int(args, "frames", 1, LK_MAX_FRAMES, &conditions->frames) &&
           lk_args_int(args, "seed", 0, INT32_MAX, &conditions->seed) &&
           lk_args_int(args, "dust", 0, MOST_SPECKS, &conditions->dust) &&
           read_scene(args, conditions) && read_numbers(args, conditions) &&
           read_glitch_kinds(args, conditions);
}
