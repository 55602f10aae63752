#include "tools/simulator/truth.h"

#include <stdlib.h>
#include <unistd.h>

#include "daemon/formats/fits/cfitsio.h"
#include "daemon/formats/fits/header.h"
#include "daemon/util/files.h"
#include "daemon/util/text.h"

static const struct {
    char *column, *card, *meaning;
    size_t offset;
} numbers[] = {
    {"STREHL", "SIMSTREH", "true Strehl ratio", offsetof(lk_truth, strehl)},
    {"D_OVER_R0", "SIMDR0", "true D / r0", offsetof(lk_truth, d_over_r0)},
    {"SHIFT_X", "SIMDX", "[pixel] true image motion", offsetof(lk_truth, shift_x)},
    {"SHIFT_Y", "SIMDY", "[pixel] true image motion", offsetof(lk_truth, shift_y)},
    {"TRANSMISSION", "SIMTRANS", "share of the light let in", offsetof(lk_truth, transmission)},
};

enum { NUMBERS = LK_LENGTH(numbers) };

static double number_of(const lk_truth *self, int which)
{
    return *(const double *)((const char *)self + numbers[which].offset);
}

void lk_truth_cards(const lk_truth *self, char cards[LK_TRUTH_CARDS_SIZE])
{
    snprintf(cards, LK_TRUTH_CARDS_SIZE, "{");
    for (int i = 0; i < NUMBERS; i++)
        lk_append(cards, LK_TRUTH_CARDS_SIZE, "\"%s\": [%.6f, \"%s\"], ", numbers[i].card,
                  number_of(self, i), numbers[i].meaning);
    lk_append(cards, LK_TRUTH_CARDS_SIZE, "\"SIMGLTCH\": [\"%s\", \"simulated glitch\"]}",
              lk_glitch_names[self->glitch]);
}

static void write_table(fitsfile *file, const lk_truth *frames, int count, int *status)
{
    fits_create_tbl(file, BINARY_TBL, count, 0, NULL, NULL, NULL, "TRUTH", status);
    for (int i = 0; i < NUMBERS; i++)
        fits_insert_col(file, i + 1, numbers[i].column, "1D", status);
    fits_insert_col(file, NUMBERS + 1, "GLITCH", "16A", status);
    for (int row = 0; row < count; row++) {
        for (int i = 0; i < NUMBERS; i++)
            fits_write_col_dbl(file, i + 1, row + 1, 1, 1, &(double){number_of(&frames[row], i)},
                               status);
        fits_write_col_str(file, NUMBERS + 1, row + 1, 1, 1,
                           (char **)&lk_glitch_names[frames[row].glitch], status);
    }
    fits_write_key_str(file, "CHECKSUM", "", "", status);
    fits_write_key_str(file, "DATASUM", "", "", status);
}

/*
 * The table is made in memory and given our own checksum cards, because cfitsio's hold the time of
 * day, which would make equal simulations differ.
 */
bool lk_truth_append(int fd, const lk_truth *frames, int count, lk_error *error)
{
    fitsfile *file = NULL;
    void *memory = NULL;
    size_t size = 0;
    LONGLONG start = 0, data = 0, end = 0;
    int status = 0, cards = 0;
    lk_cfitsio_init();
    fits_create_memfile(&file, &memory, &size, LK_MIB, realloc, &status);
    write_table(file, frames, count, &status);
    fits_get_hdrspace(file, &cards, NULL, &status);
    fits_flush_file(file, &status);
    fits_get_hduaddrll(file, &start, &data, &end, &status);
    fits_close_file(file, &status);

    bool ok = lk_cfitsio_check(status, "cannot make the table of the truth", error);
    if (ok) {
        lk_fits_header header = {(char *)memory + start, data - start,
                                 (size_t)(cards - 2) * LK_FITS_CARD};
        memset(header.text + header.checksum_at, ' ', (size_t)2 * LK_FITS_CARD);
        lk_fits_header_set_checksums(&header, lk_fits_sum((char *)memory + data, (end - data) / 4));
        ok = lk_write_at(fd, header.text, end - start, lseek(fd, 0, SEEK_END), error);
    }
    free(memory);
    return ok;
}
