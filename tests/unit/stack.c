/*
 * The stacker against the simulator's truth.
 *
 *     stack [--table]
 *
 * --table prints the figures of docs/stack.md instead of testing.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/post/stacker.h"
#include "tests/support/check.h"
#include "tools/simulator/seeing.h"
#include "tools/simulator/simulator.h"
#include "tools/simulator/warp.h"

enum { BORDER = 24 }; /* which not every frame covers */

static const char *const scenes[] = {"granulation", "spots", "disk", "limb"};
static const double good_share = 0.3;

typedef struct frame {
    lk_truth truth;
    float *pixels;
} frame;

typedef struct outcome {
    double shift_variance; /* of a shift's error along one axis, in square pixels */
    double distance;       /* rms from the scene, over the scene's own rms */
} outcome;

typedef struct outcomes {
    outcome best, all;
} outcomes;

static lk_conditions conditions_for(int scene, lk_preset preset, double d_over_r0, int side,
                                    int frames, int seed)
{
    lk_conditions self = lk_conditions_of(preset);
    self.format = (lk_format){{side, side}, LK_FLOAT32};
    self.frames = frames;
    self.seed = seed * 100 + scene * LK_PRESETS + (int)preset;
    self.scene = scenes[scene];
    self.d_over_r0 = d_over_r0;
    self.jitter_pixels = 2;
    return self;
}

static int sharper_first(const void *a, const void *b)
{
    const double first = ((const frame *)a)->truth.strehl,
                 second = ((const frame *)b)->truth.strehl;
    return (first < second) - (first > second);
}

static frame *simulate(const lk_conditions *conditions)
{
    lk_error error;
    lk_simulator *simulator = lk_simulator_new(conditions, &error);
    assert_ok(simulator, &error);
    frame *frames = test_calloc(conditions->frames, sizeof *frames);
    for (int i = 0; i < conditions->frames; i++) {
        frames[i].pixels = test_malloc(lk_format_bytes(conditions->format));
        frames[i].truth = lk_simulator_draw(simulator, frames[i].pixels);
    }
    lk_simulator_free(simulator);
    qsort(frames, conditions->frames, sizeof *frames, sharper_first);
    return frames;
}

/* The scene without blur or noise, where the reference saw it. */
static lk_plane true_scene(const lk_conditions *conditions, const lk_truth *reference)
{
    lk_error error;
    lk_scene scene = {0};
    lk_plane moved = {0}, view = {0};
    lk_warp warp = {0};
    assert_ok(lk_scene_open(&scene, conditions, lk_seeing_margin(conditions), &error) &&
                  lk_plane_open(&moved, scene.light.rows, scene.light.cols, &error) &&
                  lk_plane_open(&view, scene.view.rows, scene.view.cols, &error) &&
                  lk_warp_open(&warp, 1, 1, &error),
              &error);
    for (int i = 0; i < warp.rows * warp.cols; i++)
        warp.moves[i] = (lk_offset){reference->shift_y, reference->shift_x};
    lk_warp_apply(&warp, &scene.light, &moved);
    lk_warp_close(&warp);
    lk_plane_cut(&moved, scene.view.row, scene.view.col, &view);
    lk_plane_close(&moved);
    lk_scene_close(&scene);
    return view;
}

/* What is left when the best gain and bias are taken out. */
static double distance_between(const float *mean, const lk_plane *scene)
{
    double n = 0, a = 0, b = 0, aa = 0, ab = 0, bb = 0;
    for (int row = BORDER; row < scene->rows - BORDER; row++) {
        for (int col = BORDER; col < scene->cols - BORDER; col++) {
            const double x = mean[row * scene->cols + col], y = lk_plane_row(scene, row)[col];
            n++, a += x, b += y, aa += x * x, ab += x * y, bb += y * y;
        }
    }
    return sqrt(1 - pow(n * ab - a * b, 2) / ((n * aa - a * a) * (n * bb - b * b)));
}

/* Painting the scene again is slow, so the distances are 0 unless they are asked for. */
static outcomes stack_burst(const lk_conditions *conditions, bool with_distances)
{
    lk_error error;
    lk_backend *backend = lk_backend_open(&(lk_backend_options){.choice = LK_CPU}, &error);
    assert_ok(backend, &error);
    lk_stacker *stacker =
        lk_stacker_new(backend, &(lk_post_recipe){0}, conditions->format.shape, &error);
    assert_ok(stacker, &error);
    frame *frames = simulate(conditions);
    const lk_truth reference = frames[0].truth;
    lk_plane scene = with_distances ? true_scene(conditions, &reference) : (lk_plane){0};

    const int good = (int)lround(good_share * conditions->frames);
    outcomes got = {0};
    double squares = 0;
    for (int i = 0; i < conditions->frames; i++) {
        lk_shift shift;
        assert_ok(lk_stacker_add(stacker, frames[i].pixels, &shift, &error), &error);
        squares += pow(shift.rows - (frames[i].truth.shift_y - reference.shift_y), 2) +
                   pow(shift.cols - (frames[i].truth.shift_x - reference.shift_x), 2);
        if (i + 1 == good || i + 1 == conditions->frames) {
            assert_ok(lk_stacker_finish(stacker, frames[i].pixels, &error), &error);
            *(i + 1 == good ? &got.best : &got.all) = (outcome){
                squares / (2 * i), with_distances ? distance_between(frames[i].pixels, &scene) : 0};
        }
        test_free(frames[i].pixels);
    }
    test_free(frames);
    lk_plane_close(&scene);
    lk_stacker_free(stacker);
    lk_backend_close(backend);
    return got;
}

/* In worse seeing the blur itself has no position as exact as that; see docs/stack.md. */
static void shifts_of_good_frames_are_right_to_a_tenth_of_a_pixel(void **state)
{
    (void)state;
    double variance = 0;
    for (int scene = 0; scene < LK_LENGTH(scenes); scene++) {
        for (lk_preset preset = 0; preset < LK_PRESETS; preset++) {
            const lk_conditions conditions = conditions_for(scene, preset, 2, 256, 14, 1);
            const outcomes got = stack_burst(&conditions, false);
            if (!(sqrt(got.all.shift_variance) < 0.25))
                fail_msg("%s, %s: %.2f pixels", scenes[scene], lk_preset_names[preset],
                         sqrt(got.all.shift_variance));
            variance += got.best.shift_variance / (LK_LENGTH(scenes) * LK_PRESETS);
        }
    }
    assert_float_equal(sqrt(variance), 0, 0.1);
}

static void the_best_frames_stack_closer_to_the_scene_than_all(void **state)
{
    (void)state;
    for (int scene = 0; scene < LK_LENGTH(scenes); scene++) {
        const lk_conditions conditions = conditions_for(scene, LK_BRIGHT, 5, 192, 20, 1);
        const outcomes got = stack_burst(&conditions, true);
        if (!(got.best.distance < 0.95 * got.all.distance))
            fail_msg("%s: %.3f from the best, %.3f from all", scenes[scene], got.best.distance,
                     got.all.distance);
    }
}

/* A cell has the shifts' error for the best frames and for all, then their distances' ratio. */
static void print_row(double d_over_r0)
{
    enum { SEEDS = 2, BURSTS = SEEDS * LK_LENGTH(scenes) };
    printf("| %g |", d_over_r0);
    for (lk_preset preset = 0; preset < LK_PRESETS; preset++) {
        double best = 0, all = 0, ratio = 0;
        for (int i = 0; i < BURSTS; i++) {
            const lk_conditions conditions =
                conditions_for(i / SEEDS, preset, d_over_r0, 512, 30, 1 + i % SEEDS);
            const outcomes got = stack_burst(&conditions, true);
            best += got.best.shift_variance / BURSTS;
            all += got.all.shift_variance / BURSTS;
            ratio += got.best.distance / got.all.distance / BURSTS;
        }
        printf(" %.2f (%.2f), %.2f |", sqrt(best), sqrt(all), ratio);
    }
    putchar('\n');
    fflush(stdout);
}

int main(int argc, char **argv)
{
    static const double seeings[] = {1, 2, 3, 5, 7};
    if (argc == 2 && strcmp(argv[1], "--table") == 0) {
        for (int i = 0; i < LK_LENGTH(seeings); i++)
            print_row(seeings[i]);
        return EXIT_SUCCESS;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shifts_of_good_frames_are_right_to_a_tenth_of_a_pixel),
        cmocka_unit_test(the_best_frames_stack_closer_to_the_scene_than_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
