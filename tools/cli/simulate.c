#include <stdlib.h>

#include "daemon/io/clock.h"
#include "daemon/io/files.h"
#include "daemon/io/fits/writer.h"
#include "daemon/io/log.h"
#include "daemon/io/text.h"
#include "tools/cli/courier.h"
#include "tools/cli/display.h"
#include "tools/cli/scene.h"

typedef struct simulation {
    lk_scene *scene;
    lk_format format;
    int frames, bursts;
} simulation;

/* The time without its separators, and the burst's number, since several may start in a second. */
static void name_burst(char id[LK_ID_SIZE], int number)
{
    char t[LK_TIME_SIZE];
    lk_clock_utc(t);
    snprintf(id, LK_ID_SIZE, "%.4s%.2s%.5s%.2s%.2s-%04d", t, t + 5, t + 8, t + 14, t + 17, number);
}

static bool send_burst(const simulation *self, lk_courier *courier, int number)
{
    char cards[96];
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
        snprintf(cards, sizeof cards,
                 "{\"SIMBLUR\": [%.4f, \"[pixel] sigma of the simulated blur\"]}",
                 lk_scene_draw(self->scene, self->format, pixels));
        lk_clock_utc(frame.time);
        if (!lk_courier_send(courier, &frame, pixels))
            return false;
    }
    return true;
}

static int to_daemon(const simulation *self, const lk_args *args)
{
    lk_courier courier;
    const int status = lk_courier_open(&courier, args->operands[0], args);
    if (status != EXIT_SUCCESS)
        return status;
    bool ok = true;
    for (int number = 0; ok && number < self->bursts; number++)
        ok = lk_courier_begin_burst(&courier, NULL) && send_burst(self, &courier, number);
    return lk_courier_close(&courier) && ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

static bool write_cube(const simulation *self, int fd, lk_error *error)
{
    const int planes = self->bursts * self->frames;
    void *pixels = malloc(lk_format_bytes(self->format));
    lk_fits_writer writer;
    bool ok = pixels ? lk_fits_begin(&writer, fd, self->format, planes, NULL, error)
                     : lk_fail_memory(error);
    if (ok) {
        for (int i = 0; ok && i < planes; i++) {
            lk_show_progress("frames written", i, planes);
            lk_scene_draw(self->scene, self->format, pixels);
            ok = lk_fits_add_plane(&writer, pixels, error);
        }
        ok = lk_fits_end(&writer, ok, error);
    }
    lk_hide_progress();
    free(pixels);
    return ok;
}

static int to_file(const simulation *self, const char *path)
{
    lk_error error;
    lk_error_set(&error, "%s exists already", path);
    const int fd = lk_exists(path) ? -1 : lk_part_begin(path, &error);
    if (fd >= 0 && lk_part_end(fd, write_cube(self, fd, &error), path, LK_SAVE_NEW, &error))
        return EXIT_SUCCESS;
    lk_log(LK_ERROR, "%s", error.text);
    return EXIT_FAILURE;
}

static bool read_type(const lk_args *args, lk_pixel_type *type)
{
    const char *name = lk_args_get(args, "type");
    const int found = name ? lk_name_find(lk_pixel_type_names, name) : LK_UINT16;
    char allowed[128] = "";
    lk_append_names(allowed, sizeof allowed, lk_pixel_type_names);
    if (found < 0)
        lk_log(LK_ERROR, "--type must be %s", allowed);
    *type = found;
    return found >= 0;
}

static int run(const lk_args *args)
{
    simulation self = {.format.shape = {512, 512}, .frames = 100, .bursts = 1};
    int seed = 1;
    if (!lk_args_shape(args, "size", &self.format.shape) || !read_type(args, &self.format.type) ||
        !lk_args_int(args, "frames", 1, LK_MAX_FRAMES, &self.frames) ||
        !lk_args_int(args, "bursts", 1, INT32_MAX / self.frames, &self.bursts) ||
        !lk_args_int(args, "seed", 0, INT32_MAX, &seed))
        return LK_EXIT_USAGE;

    self.scene = lk_scene_new(seed);
    if (!self.scene) {
        lk_log(LK_ERROR, "out of memory");
        return EXIT_FAILURE;
    }
    const char *target = args->operands[0];
    const int status = strstr(target, "://") ? to_daemon(&self, args) : to_file(&self, target);
    lk_scene_free(self.scene);
    return status;
}

const lk_command lk_simulate_command = {
    .name = "simulate",
    .operands = "ENDPOINT|FILE",
    .summary = "Make bursts of a moving, blurring scene, for a daemon or as a FITS cube",
    .details = "An ENDPOINT, such as tcp://127.0.0.1:5550, is a router channel's; each frame sent\n"
               "there gives its true blur in the card SIMBLUR. A FILE must not exist yet.",
    .options =
        (const lk_option[]){
            {"size", "WIDTHxHEIGHT", "in pixels (default 512x512)"},
            {"type", "NAME", "the pixel type (default uint16)"},
            {"frames", "N", "frames in a burst (default 100)"},
            {"bursts", "N", "how many bursts (default 1)"},
            {"seed", "N", "chooses the scene and its seeing (default 1)"},
            LK_COURIER_OPTIONS,
            {0},
        },
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
