/* Rewrites the headers that cfitsio would refuse for their form, though their meaning is plain. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * In each header of a file of whole blocks, puts the cards that lay out the data first, once each
 * and in the fixed format, and makes blanks of zeros and line ends. No data move. It stops at a
 * header that it cannot make sense of.
 */
void lk_fits_repair(char *file, size_t size);

/* Reads the value of a card as a number, be it quoted or written with a decimal comma. */
bool lk_card_number(const char *card, long double *value);
