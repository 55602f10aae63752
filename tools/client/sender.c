#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

#include "daemon/io/clock.h"
#include "daemon/io/text.h"
#include "daemon/io/wire.h"
#include "tools/client/link.h"
#include "tools/client/parcel.h"

enum {
    DEFAULT_RESEND_MS = 30000,
    FIRST_RETRY_MS = 50, /* doubles with each refusal of a burst, up to 32 times this */
    POLL_MS = 10,        /* ZeroMQ wakes nobody when it has finished sending */
};

struct luckyd_sender {
    void *context;
    lk_link link;
    int resend_ms;
    lk_digest run;      /* of new bursts: random at first, and one more for each reuse of an id */
    lk_parcel *parcels; /* the oldest first */
    lk_parcel *reported;
};

static bool start(luckyd_sender *self, const char *endpoint, const luckyd_options *options,
                  lk_error *error)
{
    if (getrandom(&self->run, sizeof self->run, 0) != sizeof self->run)
        return lk_fail_errno(error, "cannot name this run");
    self->resend_ms = options && options->resend_ms > 0 ? options->resend_ms : DEFAULT_RESEND_MS;
    self->context = zmq_ctx_new();
    return lk_link_open(&self->link, self->context, ZMQ_DEALER, endpoint, options, error);
}

luckyd_sender *luckyd_sender_open(const char *endpoint, const luckyd_options *options,
                                  luckyd_error *error)
{
    lk_error cause = {"out of memory"};
    luckyd_sender *self = calloc(1, sizeof *self);
    if (self && start(self, endpoint, options, &cause))
        return self;
    lk_client_export(&cause, error);
    luckyd_sender_close(self);
    return NULL;
}

void luckyd_sender_close(luckyd_sender *self)
{
    if (!self)
        return;
    lk_link_close(&self->link);
    while (zmq_ctx_term(self->context) != 0 && errno == EINTR)
        continue;
    for (lk_parcel *parcel = self->parcels, *next; parcel; parcel = next) {
        next = parcel->next;
        lk_parcel_release(parcel);
        lk_parcel_free(parcel);
    }
    lk_parcel_free(self->reported);
    free(self);
}

/* The header, checked by the daemon's own reader. Sets the frame's size. */
static char *make_header(const luckyd_frame *frame, const char *run, size_t *bytes, lk_error *error)
{
    const int type = lk_name_find(lk_pixel_type_names, frame->type);
    *bytes = type < 0 ? 0 : lk_format_bytes((lk_format){{frame->rows, frame->columns}, type});

    json_t *fields = json_pack("{s:[i, i], s:s?, s:s, s:s, s:i, s:i, s:s*, s:s*}", "shape",
                               frame->rows, frame->columns, "type", frame->type, "run", run,
                               "burst", frame->burst ? frame->burst : "", "index", frame->index,
                               "count", frame->count, "time", frame->time, "kind", frame->kind);
    char *head = json_dumps(fields, JSON_COMPACT | JSON_EMBED), *header = NULL;
    json_decref(fields);
    /* The cards go first: of two members with one name the last counts, so ours cannot be forged.
     */
    if (!head ||
        asprintf(&header, "{\"cards\":%s,%s}", frame->cards ? frame->cards : "null", head) < 0) {
        lk_error_set(error, "a frame's text must be UTF-8");
        free(head);
        return NULL;
    }
    free(head);

    lk_header parsed;
    const bool ok =
        lk_header_parse(&parsed, header, strlen(header), *bytes, error) &&
        (frame->index < frame->count ||
         lk_fail(error, "index %d is outside a burst of %d frames", frame->index, frame->count)) &&
        (frame->pixels || lk_fail(error, "the frame has no pixels"));
    lk_header_clear(&parsed);
    if (ok)
        return header;
    free(header);
    return NULL;
}

static lk_parcel *latest_of(const luckyd_sender *self, const char *id)
{
    lk_parcel *latest = NULL;
    for (lk_parcel *parcel = self->parcels; parcel; parcel = parcel->next)
        if (lk_text_equal(parcel->id, id))
            latest = parcel;
    return latest;
}

static lk_parcel *add_parcel(luckyd_sender *self, const luckyd_frame *frame, const char *run)
{
    lk_parcel **end = &self->parcels;
    while (*end)
        end = &(*end)->next;
    *end = lk_parcel_new(frame, run);
    return *end;
}

bool luckyd_send(luckyd_sender *self, const luckyd_frame *frame, luckyd_error *error)
{
    lk_error cause = {"out of memory"};
    lk_parcel *latest = latest_of(self, frame->burst);
    const bool continues = latest && lk_parcel_lacks(latest, frame), reuses = latest && !continues;

    /* The daemon knows a burst by run and id, so two pending ones of an id need different runs. */
    char new_run[LK_RUN_SIZE];
    lk_digest_text((lk_digest){self->run.high, self->run.low + reuses}, new_run);
    const char *run = continues ? latest->run : new_run;

    size_t bytes;
    char *header = make_header(frame, run, &bytes, &cause);
    lk_parcel *parcel = NULL;
    if (header)
        parcel = continues && !latest->answered ? latest : add_parcel(self, frame, run);
    if (!parcel) {
        free(header);
        lk_client_export(&cause, error);
        return false;
    }
    self->run.low += reuses;
    lk_parcel_frame *kept = &parcel->frames[frame->index];
    *kept = (lk_parcel_frame){.header = header,
                              .pixels = frame->pixels,
                              .bytes = bytes,
                              .release = frame->release,
                              .context = frame->context};
    lk_parcel_send_frame(parcel, frame->index, self->link.socket);
    lk_digest_text(lk_digest_of(frame->pixels, bytes), kept->digest);
    parcel->active_ns = lk_clock_ns();
    return true;
}

static void read_replies(luckyd_sender *self)
{
    for (char *text; (text = lk_link_receive(&self->link)); free(text)) {
        json_t *reply = json_loads(text, 0, NULL);
        for (lk_parcel *parcel = self->parcels; parcel; parcel = parcel->next) {
            if (!lk_parcel_read_reply(parcel, reply, text) || parcel->wanted_again)
                continue;
            parcel->wanted_again = true;
            parcel->retries = LK_MIN(parcel->retries + 1, 6);
        }
        json_decref(reply);
    }
}

static void resend(const luckyd_sender *self, lk_parcel *parcel)
{
    lk_parcel_send(parcel, self->link.socket);
    parcel->wanted_again = false;
    parcel->active_ns = lk_clock_ns();
}

/* A burst's time runs only from when the last of it has left. */
static void resend_due(const luckyd_sender *self)
{
    const int64_t now_ns = lk_clock_ns();
    for (lk_parcel *parcel = self->parcels; parcel; parcel = parcel->next) {
        const int patience_ms =
            parcel->wanted_again ? FIRST_RETRY_MS << (parcel->retries - 1) : self->resend_ms;
        if (parcel->queued > 0)
            parcel->active_ns = now_ns;
        else if (!parcel->answered && now_ns - parcel->active_ns >= patience_ms * LK_NS_PER_MS)
            resend(self, parcel);
    }
}

/* After a lost connection a new socket drops the queue's torn remains, and starts each burst whole.
 */
static bool keep_up(luckyd_sender *self, lk_error *error)
{
    const lk_link_news news = lk_link_check(&self->link, error);
    read_replies(self);
    if (news == LK_LINK_LOST || news == LK_LINK_STALLED) {
        if (!lk_link_renew(&self->link, error))
            return false;
        for (lk_parcel *parcel = self->parcels; parcel; parcel = parcel->next)
            if (!parcel->answered)
                resend(self, parcel);
    }
    resend_due(self);
    return news != LK_LINK_REJECTED;
}

static bool take_result(luckyd_sender *self, luckyd_result *result)
{
    for (lk_parcel **link = &self->parcels; *link; link = &(*link)->next) {
        lk_parcel *parcel = *link;
        if (!parcel->answered || parcel->queued > 0)
            continue;
        *link = parcel->next;
        lk_parcel_release(parcel);
        lk_parcel_free(self->reported);
        self->reported = parcel;
        *result = (luckyd_result){parcel->id, parcel->tag, parcel->refusal, parcel->event};
        return true;
    }
    return false;
}

int luckyd_wait(luckyd_sender *self, int timeout_ms, luckyd_result *result, luckyd_error *error)
{
    const int64_t end_ns = timeout_ms < 0 ? INT64_MAX : lk_clock_ns() + timeout_ms * LK_NS_PER_MS;
    for (;;) {
        lk_error cause;
        if (!keep_up(self, &cause)) {
            lk_client_export(&cause, error);
            return -1;
        }
        if (take_result(self, result))
            return 1;
        const int64_t now_ns = lk_clock_ns();
        if (!self->parcels || now_ns >= end_ns)
            return 0;
        zmq_pollitem_t items[] = {{.socket = self->link.socket, .events = ZMQ_POLLIN},
                                  {.socket = self->link.monitor, .events = ZMQ_POLLIN}};
        zmq_poll(items, LK_LENGTH(items),
                 lk_clock_ms_until(LK_MIN(end_ns, now_ns + POLL_MS * LK_NS_PER_MS)));
    }
}

int luckyd_pending(const luckyd_sender *self)
{
    int count = 0;
    for (const lk_parcel *parcel = self->parcels; parcel; parcel = parcel->next)
        count++;
    return count;
}

bool luckyd_connected(const luckyd_sender *self)
{
    return self->link.connected;
}
