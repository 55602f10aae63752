/* The simulator's parts against theory. What its frames show is tested end to end. */
#include "tests/support/check.h"
#include "tools/simulator/pupil.h"
#include "tools/simulator/turbulence.h"
#include "tools/simulator/warp.h"

enum { DIAMETER = 32, SIDE = 2 * DIAMETER, SAMPLES = DIAMETER * DIAMETER };

#define assert_near(value, expected, share) assert_float_equal((value) / (expected), 1, share)

static void screens_have_the_kolmogorov_structure_function(void **state)
{
    (void)state;
    enum { SCREENS = 6000 };
    static const int lags[][2] = {{0, 1}, {1, 0}, {2, 2}, {0, 8}, {12, 9}, {31, 0}, {22, 22}};
    double sums[LK_LENGTH(lags)] = {0}, neighbours = 0, last = 0;
    float phase[DIAMETER][DIAMETER];
    lk_error error;
    lk_turbulence *turbulence = lk_turbulence_new(DIAMETER, (lk_random){1}, &error);
    assert_ok(turbulence, &error);

    for (int screen = 0; screen < SCREENS; screen++) {
        lk_turbulence_draw(turbulence, &phase[0][0]);
        for (int i = 0; i < LK_LENGTH(lags); i++)
            sums[i] += pow(phase[lags[i][0]][lags[i][1]] - phase[0][0], 2);
        neighbours += last * (phase[0][1] - phase[0][0]);
        last = phase[0][1] - phase[0][0];
    }
    for (int i = 0; i < LK_LENGTH(lags); i++) /* to three standard errors */
        assert_near(sums[i] / SCREENS,
                    6.88 * pow(hypot(lags[i][0], lags[i][1]) / DIAMETER, 5.0 / 3), 0.055);
    assert_float_equal(neighbours / sums[0], 0, 0.04);
    lk_turbulence_free(turbulence);
}

static void a_plane_wave_has_a_strehl_ratio_of_one_wherever_it_lands(void **state)
{
    (void)state;
    float phase[SAMPLES];
    lk_error error;
    lk_plane psf;
    lk_pupil *pupil = lk_pupil_new(SIDE, 2, 0, &error);
    assert_ok(pupil && lk_plane_open(&psf, SIDE, SIDE, &error), &error);
    lk_random random = {1};

    for (int trial = 0; trial < 20; trial++) {
        const double y = lk_random_uniform(&random, -9, 9), x = lk_random_uniform(&random, -9, 9);
        for (int row = 0; row < DIAMETER; row++)
            for (int col = 0; col < DIAMETER; col++)
                phase[row * DIAMETER + col] = (float)(1 + 2 * M_PI / SIDE * (y * row + x * col));
        const lk_offset tilt = lk_pupil_tilt(pupil, phase);
        assert_float_equal(tilt.y, y, 1e-4);
        assert_float_equal(tilt.x, x, 1e-4);
        assert_near(lk_pupil_psf(pupil, phase, (lk_offset){0}, &psf), 1, 1e-3);

        /* Airy's peak, with two cells to lambda / D. */
        lk_pupil_psf(pupil, phase, (lk_offset){-y, -x}, &psf);
        assert_near(psf.cells[0], M_PI / 16, 0.015);
    }
    lk_plane_close(&psf);
    lk_pupil_free(pupil);
}

static void normal_deviates_have_the_right_moments_and_no_memory(void **state)
{
    (void)state;
    enum { LENGTH = 1000, ROWS = 1000 };
    float rows[2][LENGTH] = {0};
    double moments[5] = {0}, along = 0, down = 0;
    lk_random random = {1};
    for (int y = 0; y < ROWS; y++) {
        float *row = rows[y % 2];
        lk_random_normals(&random, row, LENGTH);
        for (int x = 0; x < LENGTH; x++) {
            for (int power = 0; power < LK_LENGTH(moments); power++)
                moments[power] += pow(row[x], power);
            along += row[x] * row[(x + 1) % LENGTH];
            down += rows[0][x] * rows[1][x];
        }
    }
    assert_float_equal(moments[1] / moments[0], 0, 0.004);
    assert_float_equal(moments[2] / moments[0], 1, 0.005);
    assert_float_equal(moments[3] / moments[0], 0, 0.015);
    assert_float_equal(moments[4] / moments[0], 3, 0.04);
    assert_float_equal(along / moments[0], 0, 0.004);
    assert_float_equal(down / moments[0], 0, 0.004);
}

static double ripple(double y, double x)
{
    return cos(2 * M_PI * (y / 8 + x / 4)); /* at more than half the Nyquist frequency */
}

static void a_warp_moves_fine_detail_without_blurring_it(void **state)
{
    (void)state;
    const lk_offset move = {-2.5, 40.375};
    lk_error error;
    lk_plane from = {0}, to = {0};
    lk_warp warp = {0};
    assert_ok(lk_plane_open(&from, 32, 48, &error) && lk_plane_open(&to, 32, 48, &error) &&
                  lk_warp_open(&warp, 3, 5, &error),
              &error);
    for (int i = 0; i < warp.rows * warp.cols; i++)
        warp.displacements[i] = move;
    for (int y = 0; y < from.rows; y++)
        for (int x = 0; x < from.cols; x++)
            lk_plane_row(&from, y)[x] = (float)ripple(y, x);

    lk_warp_apply(&warp, &from, &to);
    for (int y = 0; y < to.rows; y++)
        for (int x = 0; x < to.cols; x++)
            assert_float_equal(lk_plane_row(&to, y)[x], ripple(y - move.y, x - move.x), 0.025);
    lk_warp_close(&warp);
    lk_plane_close(&to);
    lk_plane_close(&from);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(screens_have_the_kolmogorov_structure_function),
        cmocka_unit_test(a_plane_wave_has_a_strehl_ratio_of_one_wherever_it_lands),
        cmocka_unit_test(normal_deviates_have_the_right_moments_and_no_memory),
        cmocka_unit_test(a_warp_moves_fine_detail_without_blurring_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
