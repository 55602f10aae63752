/*
 * The receiving thread's side of `dark = "latest"` and `flat = "latest"`. It chooses each burst's
 * calibration among the masters that master_builder.h has built so far, and never waits for one.
 *
 * A sender that waits for the `stored` reply to its darks or flats expects its next burst to be
 * calibrated with them. So that reply is held until their masters are in use. It is sent at once if
 * the channel has any other burst, since the sender is then not waiting.
 */
#pragma once

#include "daemon/service/ingest_alarms.h"
#include "daemon/service/master_builder.h"

/* Set the first three members, which are borrowed, and leave the rest as zeros. */
typedef struct lk_latest_masters {
    lk_master_builder *builder;
    const lk_ingest_alarms *alarms;
    lk_socket *socket;

    lk_built_masters built;
    int64_t built_version;
    size_t further_bytes; /* `lk_master_list_further_bytes` of `built` */
    lk_master_choice choice;
    json_t *reported; /* Its keys are the lacks that have raised an alarm. It may be NULL. */

    json_t *held_reply; /* or NULL */
    lk_sender held_senders[LK_MAX_SENDERS];
    int64_t held_ticket, held_until_ns;
} lk_latest_masters;

void lk_latest_masters_close(lk_latest_masters *self);

/* Is the `choose` of an `lk_calibration_chooser`. `params` are the channel's current ones. */
lk_calibration *lk_latest_masters_choose(lk_latest_masters *self, const lk_channel_params *params,
                                         const lk_burst *burst, int index);

/*
 * Call this for each message of the writer, before replying. It sends any earlier reply, and
 * returns true if it holds this message's.
 */
bool lk_latest_masters_hold_reply(lk_latest_masters *self, const lk_writer_message *message,
                                  int64_t now_ns);

/* Sends the held reply if its masters are in use, if it has waited too long, or unless `is_idle`.
 */
void lk_latest_masters_send_reply(lk_latest_masters *self, bool is_idle, int64_t now_ns);
