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
    size_t extra_bytes; /* `lk_master_list_extra_bytes` of `built` */
    lk_master_choice choice;
    /* Its keys are the `choice.missing` texts that have raised an alarm. It may be NULL. */
    json_t *reported;

    json_t *held_reply; /* or NULL */
    lk_sender held_senders[LK_MAX_SENDERS];
    int64_t held_ticket, held_until_ns;
} lk_latest_masters;

void lk_latest_masters_close(lk_latest_masters *self);

/* Implements `lk_calibration_chooser.choose`. `params` are the channel's current ones. */
lk_calibration *lk_latest_masters_choose(lk_latest_masters *self, const lk_channel_params *params,
                                         const lk_burst *burst, int index);

/*
 * Call this for each `lk_writer_message`, before replying to the senders. It sends any reply that
 * it held. Returns true if it now holds `message->reply`, which the caller then must not send.
 */
bool lk_latest_masters_hold_reply(lk_latest_masters *self, const lk_writer_message *message,
                                  int64_t now_ns);

/* Sends the held reply once its masters are in use, after a time-out, or if `is_idle` is false. */
void lk_latest_masters_send_reply(lk_latest_masters *self, bool is_idle, int64_t now_ns);
