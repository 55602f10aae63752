/*
 * Fuzzes the SER reader. Any input must give an error, or frames that lie within the file, hold
 * exactly its values, and have times and cards that can be stored.
 */
#include <sys/mman.h>

#include "daemon/formats/ser.h"
#include "daemon/util/clock.h"
#include "daemon/util/files.h"
#include "tests/fuzz/fuzz.h"

static void check_frame(lk_ser_reader *reader, int64_t number, const uint8_t *data)
{
    const lk_format format = lk_ser_file_info(reader).format;
    const uint8_t *given = data + LK_SER_HEADER_BYTES + number * lk_format_bytes(format);
    lk_frame frame = {.format = {format.shape, LK_FLOAT32}};
    float *pixels = malloc(lk_format_bytes(frame.format));
    lk_error error;
    REQUIRE(lk_ser_read(reader, number, pixels, &frame, &error));

    bool little = true, big = true;
    for (size_t i = 0; i < (size_t)format.shape.rows * format.shape.cols; i++) {
        const bool narrow = format.type == LK_UINT8;
        little &= (int)pixels[i] == (narrow ? given[i] : given[2 * i] | given[2 * i + 1] << 8);
        big &= !narrow && (int)pixels[i] == (given[2 * i] << 8 | given[2 * i + 1]);
    }
    REQUIRE(little || big);
    free(pixels);

    char time[LK_TIME_SIZE];
    REQUIRE(!frame.time[0] || (lk_time_parse(frame.time, time) && strcmp(time, frame.time) == 0));
    json_t *cards = json_loads(frame.cards, 0, NULL);
    REQUIRE(json_is_object(cards));
    json_decref(cards);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    lk_error error = {""};
    const int fd = memfd_create("capture", 0);
    REQUIRE(fd >= 0 && lk_write_at(fd, data, size, 0, &error));
    lk_ser_reader *reader = lk_ser_open(fd, LK_ORDER_AUTO, &error);
    REQUIRE(reader || error.text[0]);
    if (!reader)
        return 0;

    const lk_file_info file_info = lk_ser_file_info(reader);
    REQUIRE(file_info.frames >= 1);
    REQUIRE(LK_SER_HEADER_BYTES + file_info.frames * lk_format_bytes(file_info.format) <= size);
    check_frame(reader, file_info.frames - 1, data);
    check_frame(reader, 0, data);
    lk_ser_close(reader);
    return 0;
}
