/*
 * The camera's setup, as far as it decides which master dark or flat suits a frame. A dark depends
 * on the exposure and the gain, and a flat on the wavelength and the filter. Any thread may call
 * these functions.
 */
#pragma once

#include "daemon/pipeline/burst.h"

enum { LK_FILTER_SIZE = 72, LK_SETUP_LABEL_SIZE = 160 };

/* If no card gives a member, it is NaN or empty. Numbers are in the cards' units. */
typedef struct lk_master_setup {
    lk_shape shape;
    bool is_8_bit; /* A camera's 8-bit mode has another scale than its others. */
    lk_row_order row_order;
    double exposure; /* XPOSURE, EXPTIME or EXPOSURE */
    double gain, wavelength;
    char filter[LK_FILTER_SIZE];
} lk_master_setup;

/* Returns the setup of frames like `frame`, without reading its cards. */
lk_master_setup lk_master_setup_unstated(const lk_frame *frame);

/* Replaces what the JSON text `cards` states. They may be a sender's, a header's or NULL. */
void lk_master_setup_update(lk_master_setup *self, const char *cards);

/* Returns the setup of frame `index`. A card that it omits holds over from the frames before. */
lk_master_setup lk_master_setup_of_frame(const lk_burst *burst, int index);

/* Returns new clean cards that state the setup, or NULL if out of memory. */
json_t *lk_master_setup_cards(const lk_master_setup *self);

/*
 * Writes a group number for each of `count` darks or flats, as `lk_setups_group` does, so that each
 * group makes one master. Returns the number of groups, or 0 if out of memory.
 */
int lk_master_setups_group(const lk_master_setup *setups, int count, lk_kind kind, int *groups);

/* Whether two masters of one `kind` have the same setup, so that one replaces the other. */
bool lk_master_setups_equal(const lk_master_setup *a, const lk_master_setup *b, lk_kind kind);

/*
 * Returns how well a master of `kind` suits frames: 0 for the same setup, more if the wavelength is
 * slightly off or only one of the two states a card, and infinity if it must not be used.
 */
double lk_master_mismatch(const lk_master_setup *master, const lk_master_setup *frames,
                          lk_kind kind);

/* Describes what matters to a master of `kind`, such as "512 x 512 pixels, exposure 0.01". */
void lk_master_setup_describe(const lk_master_setup *self, lk_kind kind,
                              char text[LK_SETUP_LABEL_SIZE]);
