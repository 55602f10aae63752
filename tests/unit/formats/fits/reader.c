/* Tests the FITS reader's digests, and files that shrink while they are read. */
#include "daemon/formats/fits/reader.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/formats/fits/writer.h"
#include "daemon/util/digest.h"
#include "tests/support/check.h"

/* A plane is larger than one of the reader's chunks. */
enum { ROWS = 301, COLS = 500, PLANES = 2, DATA_END = LK_FITS_BLOCK + 2 * ROWS * COLS * PLANES };

static const lk_format format = {{ROWS, COLS}, LK_UINT16};
static uint16_t planes[PLANES][ROWS * COLS];
static _Alignas(double) char pixels[sizeof(double) * ROWS * COLS];
static lk_error error;
static struct sigaction readers_action;

/* Writes a cube. Without its padding, the reader has to map and repair it. */
static int write_cube(bool padded)
{
    const int fd = memfd_create("fits", 0);
    uint64_t seed = 1;
    lk_fits_writer writer;
    assert_true(lk_fits_begin(&writer, fd, format, PLANES, NULL, &error));
    for (int plane = 0; plane < PLANES; plane++) {
        for (int i = 0; i < ROWS * COLS; i++)
            planes[plane][i] = random_below(&seed, 1 << 16);
        assert_true(lk_fits_add_plane(&writer, planes[plane], &error));
    }
    assert_true(lk_fits_end(&writer, true, &error));
    assert_true(padded || ftruncate(fd, DATA_END) == 0);
    return fd;
}

static lk_fits_reader *open_cube(int fd)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    lk_fits_reader *reader = lk_fits_open(path, &error);
    assert_non_null(reader);
    return reader;
}

/* cmocka puts a handler of its own in place for each test. */
static void restore_handler(void)
{
    assert_int_equal(sigaction(SIGBUS, &readers_action, NULL), 0);
}

static bool read_last(lk_fits_reader *reader)
{
    return lk_fits_read(reader, PLANES - 1, pixels, &(lk_frame){.format = format}, &error);
}

static void the_digest_is_of_the_pixels_in_the_requested_type(void **state)
{
    (void)state;
    for (int i = 0; i < 4; i++) {
        const int fd = write_cube(i / 2);
        lk_fits_reader *reader = open_cube(fd);
        lk_frame frame = {.format = {format.shape, i % 2 ? LK_FLOAT32 : LK_UINT16}};
        assert_true(lk_fits_read(reader, 1, pixels, &frame, &error));
        assert_true(lk_pixel(pixels, ROWS * COLS - 1, frame.format.type) ==
                    planes[1][ROWS * COLS - 1]);
        assert_true(
            lk_digest_equal(frame.digest, lk_digest_of(pixels, lk_format_bytes(frame.format))));
        lk_fits_close(reader);
        close(fd);
    }
}

static void a_repaired_file_that_shrinks_is_refused(void **state)
{
    (void)state;
    restore_handler();
    static const int sizes[] = {0, LK_FITS_BLOCK, DATA_END * 3 / 4, DATA_END - 1};
    for (int i = 0; i < LK_LENGTH(sizes); i++) {
        const int fd = write_cube(false);
        lk_fits_reader *reader = open_cube(fd), *other = open_cube(fd);
        assert_true(read_last(reader));
        assert_int_equal(ftruncate(fd, sizes[i]), 0);
        assert_false(read_last(reader));
        assert_non_null(strstr(error.text, "it shrank from 604880 to "));
        assert_null(lk_fits_cards(other, 0, &error));
        lk_fits_close(reader);
        lk_fits_close(other);
        close(fd);
    }
}

static void a_file_that_shrinks_and_grows_back_is_still_refused(void **state)
{
    (void)state;
    restore_handler();
    const int fd = write_cube(false);
    lk_fits_reader *reader = open_cube(fd);
    assert_int_equal(ftruncate(fd, LK_FITS_BLOCK), 0);
    assert_false(read_last(reader));
    assert_int_equal(ftruncate(fd, DATA_END), 0);
    assert_false(read_last(reader));
    assert_non_null(strstr(error.text, "it changed"));
    lk_fits_close(reader);
    close(fd);
}

static void another_bus_error_still_ends_the_process(void **state)
{
    (void)state;
    restore_handler();
    int status = 0;
    const pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        alarm(10);
        const volatile char *empty = mmap(NULL, 1, PROT_READ, MAP_SHARED, memfd_create("", 0), 0);
        _exit(*empty);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGBUS);
}

int main(void)
{
    signal(SIGBUS, SIG_DFL); /* This replaces any sanitizer's handler. */
    const int fd = write_cube(false);
    lk_fits_close(open_cube(fd));
    close(fd);
    sigaction(SIGBUS, NULL, &readers_action);

    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_digest_is_of_the_pixels_in_the_requested_type),
        cmocka_unit_test(a_repaired_file_that_shrinks_is_refused),
        cmocka_unit_test(a_file_that_shrinks_and_grows_back_is_still_refused),
        cmocka_unit_test(another_bus_error_still_ends_the_process),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
