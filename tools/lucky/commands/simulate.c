/*
 * `lucky simulate`: reads the conditions from its options, and sends simulated frames to a daemon
 * or writes them as a FITS cube. tools/simulator does the work.
 */
#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/writer.h"
#include "daemon/util/clock.h"
#include "daemon/util/files.h"
#include "daemon/util/text.h"
#include "tools/lucky/client/paced_sender.h"
#include "tools/lucky/display.h"
#include "tools/simulator/scene.h"
#include "tools/simulator/simulator.h"

enum { MAX_SPECKS = 100000 };

/* The options that set a `double` of `lk_conditions`, and their allowed ranges. */
static const struct {
    const char *option;
    size_t offset;
    double low, high;
    bool zero_is_off; /* 0 is allowed, although it is below `low` */
} real_options[] = {
    {"granule", offsetof(lk_conditions, granule), 4, 256, false},
    {"evolve", offsetof(lk_conditions, evolve_frames), 1, 1e9, true},
    {"flare", offsetof(lk_conditions, flare), 0, 0.3, false},
    {"seeing", offsetof(lk_conditions, d_over_r0), 0, 30, false},
    {"r0-spread", offsetof(lk_conditions, r0_spread), 0, 0.5, false},
    {"r0-memory", offsetof(lk_conditions, r0_memory_frames), 0, 1e9, false},
    {"sampling", offsetof(lk_conditions, sampling), 0.25, 8, false},
    {"obstruction", offsetof(lk_conditions, obstruction), 0, 0.6, false},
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

static bool read_real_options(const lk_args *args, lk_conditions *self)
{
    for (int i = 0; i < LK_LENGTH(real_options); i++) {
        const char *text = lk_args_get(args, real_options[i].option);
        const bool off = real_options[i].zero_is_off && text && strcmp(text, "0") == 0;
        if (!off &&
            !lk_args_real(args, real_options[i].option, real_options[i].low, real_options[i].high,
                          (double *)((char *)self + real_options[i].offset)))
            return false;
    }
    return true;
}

/* Leaves `choice` unchanged if `text` is NULL. A hyphen may stand for a space. */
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
    return lk_fail_logged("--%s must be %s", option, allowed);
}

static bool read_glitch_kinds(const lk_args *args, lk_conditions *self)
{
    if (!lk_args_get(args, "glitch"))
        return true;
    if (!lk_args_get(args, "glitches"))
        return lk_fail_logged("--glitch needs --glitches, the chance that a frame is broken");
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
    return lk_fail_logged("--scene %s is no file, and is not %s", self->scene, allowed);
}

/* Logs what is wrong. `conditions` borrows from `args`. */
static bool read_conditions(const lk_args *args, lk_conditions *conditions)
{
    int preset = LK_BRIGHT, type = LK_UINT16;
    if (!read_choice("preset", lk_args_get(args, "preset"), lk_preset_names, &preset) ||
        !read_choice("type", lk_args_get(args, "type"), lk_pixel_type_names, &type))
        return false;
    *conditions = lk_conditions_of(preset);
    conditions->format.type = type;
    conditions->is_perfect = lk_args_get(args, "perfect") != NULL;
    return lk_args_shape(args, "size", &conditions->format.shape) &&
           lk_args_int(args, "frames", 1, LK_MAX_FRAMES, &conditions->frames) &&
           lk_args_int(args, "seed", 0, INT32_MAX, &conditions->seed) &&
           lk_args_int(args, "sensor-seed", 0, INT32_MAX, &conditions->sensor_seed) &&
           lk_args_kind(args, LK_FLAT, &conditions->kind) &&
           lk_args_int(args, "cosmic-rays", 0, MAX_SPECKS, &conditions->cosmic_rays) &&
           lk_args_int(args, "dust", 0, MAX_SPECKS, &conditions->dust) &&
           read_scene(args, conditions) && read_real_options(args, conditions) &&
           read_glitch_kinds(args, conditions);
}

/* A value is a number if it reads as one. It logs what is wrong. */
static bool add_card(json_t *cards, const char *given)
{
    const char *equals = strchr(given, '=');
    if (!equals)
        return lk_fail_logged("--card must be NAME=VALUE, such as EXPTIME=0.01");
    json_t *value = json_loads(equals + 1, JSON_DECODE_ANY, NULL), *warnings = json_array();
    json_t *one = json_pack("{s%:o}", given, (size_t)(equals - given),
                            json_is_number(value) ? json_incref(value) : lk_json_text(equals + 1));
    json_t *clean = lk_cards_clean(one, warnings);
    const char *warning = json_string_value(json_array_get(warnings, 0));
    const bool ok =
        json_object_size(clean) > 0 ||
        lk_fail_logged("--card %s: %s", given, warning ? warning : "no header can hold it");
    json_object_update_new(cards, clean);
    json_decref(one);
    json_decref(warnings);
    json_decref(value);
    return ok;
}

static bool read_cards(const lk_args *args, json_t *cards)
{
    for (int i = 0; i < args->option_count; i++)
        if (strcmp(args->options[i].name, "card") == 0 && !add_card(cards, args->options[i].value))
            return false;
    return true;
}

typedef struct simulation {
    lk_simulator *simulator;
    lk_kind kind;
    json_t *cards; /* clean; every frame has them */
    lk_format format;
    int frames, bursts;

    /* With --loop, the frames that are drawn once and then used in turn. */
    int loop;
    char *looped_pixels;
    lk_truth *looped_truth;
} simulation;

static bool fill_loop(simulation *self, lk_error *error)
{
    const size_t bytes = lk_format_bytes(self->format);
    if (!(self->looped_pixels = calloc(self->loop, bytes)) ||
        !(self->looped_truth = calloc(self->loop, sizeof(lk_truth))))
        return lk_fail_memory(error);
    for (int i = 0; i < self->loop; i++) {
        lk_show_progress("frames drawn", i, self->loop);
        self->looped_truth[i] = lk_simulator_draw(self->simulator, self->looped_pixels + i * bytes);
    }
    return true;
}

/* Frames are numbered over all bursts, and must be asked for in order. */
static lk_truth next_frame(const simulation *self, int number, void *pixels)
{
    const size_t bytes = lk_format_bytes(self->format);
    if (!self->loop)
        return lk_simulator_draw(self->simulator, pixels);
    memcpy(pixels, self->looped_pixels + number % self->loop * bytes, bytes);
    return self->looped_truth[number % self->loop];
}

/* The id is the time without separators, and `number`, as bursts may start in one second. */
static void name_burst(char id[LK_ID_SIZE], int number, lk_kind kind)
{
    char t[LK_TIME_SIZE];
    lk_clock_utc(t);
    snprintf(id, LK_ID_SIZE, "%.4s%.2s%.5s%.2s%.2s-%04d", t, t + 5, t + 8, t + 14, t + 17, number);
    if (kind != LK_SCIENCE)
        lk_append(id, LK_ID_SIZE, "-%s", lk_kind_names[kind]);
}

/* Returns the JSON text of the truth's cards and the user's, or NULL if out of memory. */
static char *cards_with_truth(const simulation *self, const lk_truth *truth)
{
    char text[LK_TRUTH_CARDS_SIZE];
    lk_truth_cards(truth, text);
    json_t *cards = json_loads(text, 0, NULL);
    char *all = json_object_update(cards, self->cards) == 0 ? lk_json_dump(cards) : NULL;
    json_decref(cards);
    return all;
}

static bool send_burst(const simulation *self, lk_paced_sender *sender, int number)
{
    lk_frame frame = {.format = self->format, .kind = self->kind, .count = self->frames};
    name_burst(frame.burst, number, self->kind);
    for (; frame.index < frame.count; frame.index++) {
        void *pixels = malloc(lk_format_bytes(self->format));
        if (!pixels)
            return lk_fail_logged("out of memory");
        lk_show_progress("frames sent", (int64_t)number * self->frames + frame.index,
                         (int64_t)self->bursts * self->frames);
        const lk_truth truth = next_frame(self, number * self->frames + frame.index, pixels);
        char *cards = cards_with_truth(self, &truth);
        frame.cards = cards;
        lk_clock_utc(frame.time);
        const bool is_sent = lk_paced_sender_send(sender, &frame, pixels);
        free(cards);
        if (!is_sent)
            return false;
    }
    return true;
}

static int send_bursts(const simulation *self, const lk_args *args)
{
    lk_paced_sender sender;
    if (!lk_paced_sender_open(&sender, args->operands[0], args))
        return LK_EXIT_USAGE;
    bool ok = true;
    for (int number = 0; ok && number < self->bursts; number++)
        ok = lk_paced_sender_begin_burst(&sender, NULL) && send_burst(self, &sender, number);
    return lk_paced_sender_close(&sender) && ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

static bool write_cube(const simulation *self, int fd, lk_error *error)
{
    const int planes = self->bursts * self->frames;
    void *pixels = malloc(lk_format_bytes(self->format));
    lk_truth *truth = calloc(planes, sizeof *truth);
    lk_fits_writer writer;
    bool ok = pixels && truth ? lk_fits_begin(&writer, fd, self->format, planes, self->cards, error)
                              : lk_fail_memory(error);
    if (ok) {
        for (int i = 0; ok && i < planes; i++) {
            lk_show_progress("frames written", i, planes);
            truth[i] = next_frame(self, i, pixels);
            ok = lk_fits_add_plane(&writer, pixels, error);
        }
        ok = lk_fits_end(&writer, ok, error) && lk_truth_append(fd, truth, planes, error);
    }
    lk_hide_progress();
    free(truth);
    free(pixels);
    return ok;
}

static bool write_master(const simulation *self, lk_calibration_part which, int fd, lk_error *error)
{
    const lk_format format = {self->format.shape, LK_FLOAT32};
    float *pixels = malloc(lk_format_bytes(format));
    lk_fits_writer writer;
    bool ok = pixels ? lk_fits_begin(&writer, fd, format, 0, NULL, error) : lk_fail_memory(error);
    if (ok) {
        lk_sensor_master(lk_simulator_sensor(self->simulator), which, pixels);
        ok = lk_fits_end(&writer, lk_fits_add_plane(&writer, pixels, error), error);
    }
    free(pixels);
    return ok;
}

static bool check_absent(const char *path, lk_error *error)
{
    return !lk_exists(path) || lk_fail(error, "%s exists already", path);
}

static bool save_cube(const simulation *self, const char *path, lk_error *error)
{
    const int fd = lk_part_begin(NULL, path, error);
    return fd >= 0 && lk_part_end(NULL, fd, write_cube(self, fd, error), path, LK_SAVE_NEW, error);
}

static bool save_masters(const simulation *self, const char *folder, lk_error *error)
{
    lk_path paths[LK_CALIBRATION_PARTS];
    bool ok = *folder || lk_fail(error, "--calibration needs a folder's name");
    for (lk_calibration_part which = 0; ok && which < LK_CALIBRATION_PARTS; which++) {
        paths[which] = lk_path_of("%s/%s.fits", folder, lk_calibration_part_names[which]);
        ok = check_absent(paths[which].text, error);
    }
    ok = ok && lk_make_folder(folder, error);
    for (lk_calibration_part which = 0; ok && which < LK_CALIBRATION_PARTS; which++) {
        const int fd = lk_part_begin(NULL, paths[which].text, error);
        ok = fd >= 0 && lk_part_end(NULL, fd, write_master(self, which, fd, error),
                                    paths[which].text, LK_SAVE_NEW, error);
    }
    return ok;
}

static int run(const lk_args *args)
{
    lk_conditions conditions;
    if (!read_conditions(args, &conditions))
        return LK_EXIT_USAGE;
    simulation self = {.kind = conditions.kind,
                       .cards = json_object(),
                       .format = conditions.format,
                       .frames = conditions.frames,
                       .bursts = 1};
    if (!lk_args_int(args, "bursts", 1, INT32_MAX / self.frames, &self.bursts) ||
        !lk_args_int(args, "loop", 2, LK_MAX_FRAMES, &self.loop) || !read_cards(args, self.cards)) {
        json_decref(self.cards);
        return LK_EXIT_USAGE;
    }

    const char *target = args->operands[0], *folder = lk_args_get(args, "calibration");
    const bool sends = strstr(target, "://") != NULL;
    lk_error error;
    const bool ok = (sends || check_absent(target, &error)) &&
                    (self.simulator = lk_simulator_new(&conditions, &error)) &&
                    (!folder || save_masters(&self, folder, &error)) &&
                    (!self.loop || fill_loop(&self, &error)) &&
                    (sends || save_cube(&self, target, &error));
    const int status = ok && sends ? send_bursts(&self, args) : lk_exit_status(ok, &error);
    json_decref(self.cards);
    free(self.looped_truth);
    free(self.looped_pixels);
    lk_simulator_free(self.simulator);
    return status;
}

const lk_command lk_simulate_command = {
    .name = "simulate",
    .operands = "ENDPOINT|FILE",
    .summary = "Simulate the Sun or stars through turbulent air, for a daemon or a FITS cube",
    .details = "An ENDPOINT, such as tcp://127.0.0.1:5550, is a router channel's; each frame sent\n"
               "there has its true Strehl ratio and glitch in the cards SIMSTREH and SIMGLTCH.\n"
               "A FILE must not exist yet, and has them in the table TRUTH after the cube.",
    .options =
        (const lk_option[]){
            {"bursts", "N", "how many bursts (default 1)"},
            {"loop", "N", "draw only N frames and use them in turn, to send as fast as a camera"},
            {"size", "WIDTHxHEIGHT", "in pixels (default 512x512)"},
            {"type", "NAME", "the pixel type (default uint16)"},
            {"frames", "N", "frames in a burst (default 100)"},
            {"seed", "N", "chooses all that is random (default 1)"},
            {"sensor-seed", "N", "chooses the sensor's flaws instead, as for a second camera"},
            {"kind", "KIND", "science (default), or the same sensor's dark or flat"},
            {"card", "NAME=VALUE",
             "a header card for every frame, such as EXPTIME=0.01; may be repeated"},
            {"scene", "NAME|FILE",
             "granulation (default), spots, disk, limb, star, binary, stars, planet, or a FITS "
             "image"},
            {"granule", "WIDTH", "a granule's width, in units of lambda / D (default 16)"},
            {"evolve", "FRAMES", "the scene's fine detail changes in this time (default 0: never)"},
            {"flare", "SHARE", "a flare in each burst saturates this much of the frame"},
            {"seeing", "D/R0", "the aperture over Fried's parameter; the median (default 5)"},
            {"r0-spread", "SIGMA", "of the logarithm of r0, from frame to frame (default 0.2)"},
            {"r0-memory", "FRAMES", "the correlation time of r0 (default 0)"},
            {"sampling", "PIXELS", "per lambda / D; less than 2 is undersampled (default 2)"},
            {"obstruction", "SHARE", "of the aperture's diameter, at its centre (default 0)"},
            {"patch", "PIXELS", "blur and motion change over this distance (default 0: nowhere)"},
            {"jitter", "PIXELS", "rms shake of the telescope, on top of the air's image motion"},
            {"drift", "PIXELS", "the image moves steadily this far in each burst"},
            {"correction", "SHARE",
             "of the low-order phase, tilt too, that adaptive optics removes"},
            {"preset", "NAME", "bright (default), faint, cloud or sensor: sets the next four"},
            {"electrons", "N",
             "in a pixel of the quiet Sun or a planet, or at a star's perfect peak"},
            {"cloud", "SHARE", "each frame loses a random share of its light, up to this"},
            {"pattern", "SHARE", "rms of the sensor's flat field"},
            {"hot-pixels", "SHARE", "of all pixels"},
            {"cosmic-rays", "N", "short tracks in each frame"},
            {"dust", "N", "specks on the sensor"},
            {"mottle", "RMS", "a flat-field error with a grain of a few pixels, as a share"},
            {"fringes", "AMPLITUDE", "of interference fringes on the sensor, as a share"},
            {"field-stop", "SHARE", "a round stop's diameter over the frame's shorter side"},
            {"read-noise", "ELECTRONS", "rms (default 3)"},
            {"bias", "ELECTRONS", "added to every pixel (default 100)"},
            {"glitches", "SHARE", "the chance that a frame is broken"},
            {"glitch", "KIND",
             "only blank, saturated, torn, frozen, dim or off-target; may be repeated"},
            {"perfect", NULL, "the same scene without air, motion, cloud, noise or flaws"},
            {"calibration", "FOLDER", "also write the sensor's dark.fits, flat.fits and mask.fits"},
            LK_PACED_SENDER_OPTIONS,
            {0},
        },
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
