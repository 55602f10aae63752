#include <stdlib.h>

#include "daemon/formats/fits/writer.h"
#include "daemon/util/clock.h"
#include "daemon/util/files.h"
#include "daemon/util/log.h"
#include "tools/lucky/client/paced_sender.h"
#include "tools/lucky/commands/conditions.h"
#include "tools/lucky/display.h"
#include "tools/simulator/simulator.h"

typedef struct simulation {
    lk_simulator *simulator;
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
static lk_truth draw(const simulation *self, int number, void *pixels)
{
    const size_t bytes = lk_format_bytes(self->format);
    if (!self->loop)
        return lk_simulator_draw(self->simulator, pixels);
    memcpy(pixels, self->looped_pixels + number % self->loop * bytes, bytes);
    return self->looped_truth[number % self->loop];
}

/* The time without its separators, and the burst's number, since several may start in a second. */
static void name_burst(char id[LK_ID_SIZE], int number)
{
    char t[LK_TIME_SIZE];
    lk_clock_utc(t);
    snprintf(id, LK_ID_SIZE, "%.4s%.2s%.5s%.2s%.2s-%04d", t, t + 5, t + 8, t + 14, t + 17, number);
}

static bool send_burst(const simulation *self, lk_paced_sender *paced_sender, int number)
{
    char cards[LK_TRUTH_CARDS_SIZE];
    lk_frame frame = {.format = self->format, .count = self->frames, .cards = cards};
    name_burst(frame.burst, number);
    for (; frame.index < frame.count; frame.index++) {
        void *pixels = malloc(lk_format_bytes(self->format));
        if (!pixels) {
            lk_log(LK_ERROR, "out of memory");
            return false;
        }
        lk_show_progress("frames sent", (int64_t)number * self->frames + frame.index,
                         (int64_t)self->bursts * self->frames);
        const lk_truth truth = draw(self, number * self->frames + frame.index, pixels);
        lk_truth_cards(&truth, cards);
        lk_clock_utc(frame.time);
        if (!lk_paced_sender_send(paced_sender, &frame, pixels))
            return false;
    }
    return true;
}

static int to_daemon(const simulation *self, const lk_args *args)
{
    lk_paced_sender paced_sender;
    const int status = lk_paced_sender_open(&paced_sender, args->operands[0], args);
    if (status != EXIT_SUCCESS)
        return status;
    bool ok = true;
    for (int number = 0; ok && number < self->bursts; number++)
        ok = lk_paced_sender_begin_burst(&paced_sender, NULL) &&
             send_burst(self, &paced_sender, number);
    return lk_paced_sender_close(&paced_sender) && ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

static bool write_cube(const simulation *self, int fd, lk_error *error)
{
    const int planes = self->bursts * self->frames;
    void *pixels = malloc(lk_format_bytes(self->format));
    lk_truth *truth = calloc(planes, sizeof *truth);
    lk_fits_writer writer;
    bool ok = pixels && truth ? lk_fits_begin(&writer, fd, self->format, planes, NULL, error)
                              : lk_fail_memory(error);
    if (ok) {
        for (int i = 0; ok && i < planes; i++) {
            lk_show_progress("frames written", i, planes);
            truth[i] = draw(self, i, pixels);
            ok = lk_fits_add_plane(&writer, pixels, error);
        }
        ok = lk_fits_end(&writer, ok, error) && lk_truth_append(fd, truth, planes, error);
    }
    lk_hide_progress();
    free(truth);
    free(pixels);
    return ok;
}

static bool write_master(const simulation *self, lk_master which, int fd, lk_error *error)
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

static bool is_free(const char *path, lk_error *error)
{
    return !lk_exists(path) || lk_fail(error, "%s exists already", path);
}

static bool save_cube(const simulation *self, const char *path, lk_error *error)
{
    const int fd = lk_part_begin(path, error);
    return fd >= 0 && lk_part_end(fd, write_cube(self, fd, error), path, LK_SAVE_NEW, error);
}

static bool save_masters(const simulation *self, const char *folder, lk_error *error)
{
    lk_path paths[LK_MASTERS];
    bool ok = *folder || lk_fail(error, "--calibration needs a folder's name");
    for (lk_master which = 0; ok && which < LK_MASTERS; which++) {
        paths[which] = lk_path_of("%s/%s.fits", folder, lk_master_names[which]);
        ok = is_free(paths[which].text, error);
    }
    ok = ok && lk_make_folder(folder, error);
    for (lk_master which = 0; ok && which < LK_MASTERS; which++) {
        const int fd = lk_part_begin(paths[which].text, error);
        ok = fd >= 0 && lk_part_end(fd, write_master(self, which, fd, error), paths[which].text,
                                    LK_SAVE_NEW, error);
    }
    return ok;
}

static int run(const lk_args *args)
{
    lk_conditions conditions;
    if (!lk_args_conditions(args, &conditions))
        return LK_EXIT_USAGE;
    simulation self = {.format = conditions.format, .frames = conditions.frames, .bursts = 1};
    if (!lk_args_int(args, "bursts", 1, INT32_MAX / self.frames, &self.bursts) ||
        !lk_args_int(args, "loop", 2, LK_MAX_FRAMES, &self.loop))
        return LK_EXIT_USAGE;

    const char *target = args->operands[0], *folder = lk_args_get(args, "calibration");
    const bool sends = strstr(target, "://") != NULL;
    lk_error error;
    const bool ok = (sends || is_free(target, &error)) &&
                    (self.simulator = lk_simulator_new(&conditions, &error)) &&
                    (!folder || save_masters(&self, folder, &error)) &&
                    (!self.loop || fill_loop(&self, &error)) &&
                    (sends || save_cube(&self, target, &error));
    if (!ok)
        lk_log(LK_ERROR, "%s", error.text);
    const int status = !ok ? EXIT_FAILURE : sends ? to_daemon(&self, args) : EXIT_SUCCESS;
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
            LK_CONDITIONS_OPTIONS,
            {"calibration", "FOLDER", "also write the sensor's dark.fits, flat.fits and mask.fits"},
            LK_PACED_SENDER_OPTIONS,
            {0},
        },
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
