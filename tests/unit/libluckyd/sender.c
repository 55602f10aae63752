/* The client library's sender, against a socket that plays the daemon. */
#include <stdlib.h>
#include <zmq.h>

#include "daemon/util/text.h"
#include "tests/support/check.h"
#include "tools/libluckyd/burst_ids.h"
#include "tools/libluckyd/luckyd.h"

enum { COUNT = 3, PATIENCE_MS = 30000 };

typedef struct stage {
    void *context, *router;
    char endpoint[64], peer[255];
    int peer_size;
    luckyd_sender *sender;
    uint8_t pixels[COUNT][2][4];
    int released;
    json_t *header; /* the latest that the router took */
    luckyd_result result;
    luckyd_error error;
} stage;

static void open_router(stage *self)
{
    size_t size = sizeof self->endpoint;
    self->context = zmq_ctx_new();
    self->router = zmq_socket(self->context, ZMQ_ROUTER);
    zmq_setsockopt(self->router, ZMQ_LINGER, &(int){0}, sizeof(int));
    assert_int_equal(zmq_bind(self->router, self->endpoint), 0);
    zmq_getsockopt(self->router, ZMQ_LAST_ENDPOINT, self->endpoint, &size);
}

static void close_router(stage *self)
{
    zmq_close(self->router);
    zmq_ctx_term(self->context);
}

static int set_up(void **state)
{
    stage *self = *state = calloc(1, sizeof *self);
    *self = (stage){.endpoint = "tcp://127.0.0.1:*", .pixels = {{{1}}, {{2}}, {{3}}}};
    open_router(self);
    self->sender =
        luckyd_sender_open(self->endpoint, &(luckyd_options){.resend_ms = 2 * PATIENCE_MS}, NULL);
    return self->sender == NULL;
}

static int tear_down(void **state)
{
    stage *self = *state;
    luckyd_sender_close(self->sender);
    close_router(self);
    json_decref(self->header);
    free(self);
    return 0;
}

static void count_release(void *context)
{
    ((stage *)context)->released++;
}

static luckyd_frame frame_of(stage *self, int index)
{
    return (luckyd_frame){.burst = "x",
                          .index = index,
                          .count = COUNT,
                          .rows = 2,
                          .columns = 4,
                          .type = "uint8",
                          .pixels = self->pixels[index],
                          .release = count_release,
                          .context = self};
}

static void give(stage *self, int first, int end)
{
    for (int i = first; i < end; i++) {
        const luckyd_frame frame = frame_of(self, i);
        assert_true(luckyd_send(self->sender, &frame, NULL));
    }
}

/* The router takes these frames, in order and as their buffers are now. No result comes. */
static void expect(stage *self, int first, int end)
{
    for (int i = first; i < end; i++) {
        char text[512];
        uint8_t pixels[sizeof self->pixels[0]];
        for (int ms = 0; (self->peer_size = zmq_recv(self->router, self->peer, sizeof self->peer,
                                                     ZMQ_DONTWAIT)) < 0;
             ms++) {
            assert_true(ms < PATIENCE_MS);
            assert_int_equal(luckyd_wait(self->sender, 1, &self->result, NULL), 0);
        }
        json_decref(self->header);
        self->header = json_loadb(text, zmq_recv(self->router, text, sizeof text, 0), 0, NULL);
        assert_int_equal(lk_json_integer_at(self->header, "index"), i);
        assert_int_equal(zmq_recv(self->router, pixels, sizeof pixels, 0), sizeof pixels);
        assert_memory_equal(pixels, self->pixels[i], sizeof pixels);
    }
}

static void reply(stage *self, json_t *event)
{
    char *text = lk_json_dump(event);
    zmq_send(self->router, self->peer, self->peer_size, ZMQ_SNDMORE);
    zmq_send(self->router, text, strlen(text), 0);
    free(text);
    json_decref(event);
}

static json_t *about_latest(const stage *self, const char *kind)
{
    return json_pack("{s:s, s:s, s:s}", "event", kind, "burst", "x", "run",
                     lk_json_string_at(self->header, "run"));
}

/* Frames from `end` on are missing. */
static json_t *stored(const stage *self, int end)
{
    json_t *event = about_latest(self, "stored"), *frames = json_array();
    for (int i = 0; i < COUNT; i++) {
        char digest[LK_DIGEST_TEXT_SIZE];
        lk_digest_text(lk_digest_of(self->pixels[i], sizeof self->pixels[i]), digest);
        json_array_append_new(frames, json_pack("{s:s?}", "digest", i < end ? digest : NULL));
    }
    json_object_set_new(event, "frames", frames);
    return event;
}

static json_t *refused(const stage *self, int index, bool retry)
{
    json_t *event = about_latest(self, "refused");
    json_object_update_new(
        event, json_pack("{s:i, s:b, s:s}", "index", index, "retry", retry, "reason", "no room"));
    return event;
}

static void finish(stage *self, json_t *event, const char *refusal)
{
    reply(self, event);
    assert_int_equal(luckyd_wait(self->sender, PATIENCE_MS, &self->result, NULL), 1);
    assert_string_equal(self->result.burst, "x");
    if (refusal)
        assert_contains(self->result.refusal, refusal);
    else
        assert_null(self->result.refusal);
    assert_int_equal(luckyd_pending(self->sender), 0);
}

static void a_burst_is_kept_and_resent_until_all_of_it_is_stored(void **state)
{
    stage *self = *state;
    give(self, 0, COUNT);
    expect(self, 0, COUNT);

    reply(self, refused(self, 0, true));
    expect(self, 0, COUNT);

    json_t *anothers = stored(self, COUNT);
    json_object_set_new(anothers, "run", json_string("another"));
    reply(self, anothers);
    reply(self, stored(self, COUNT - 1));
    expect(self, 0, COUNT);

    close_router(self);
    open_router(self);
    expect(self, 0, COUNT);

    assert_int_equal(self->released, 0);
    finish(self, stored(self, COUNT), NULL);
    assert_contains(self->result.event, "digest");
    assert_int_equal(self->released, COUNT);
}

static void silence_brings_a_resend(void **state)
{
    stage *self = *state;
    luckyd_sender_close(self->sender);
    self->sender = luckyd_sender_open(self->endpoint, &(luckyd_options){.resend_ms = 20}, NULL);
    give(self, 0, COUNT);
    expect(self, 0, COUNT);
    expect(self, 0, COUNT);
}

static void a_spooled_burst_is_resent_for_a_lost_connection_but_not_for_silence(void **state)
{
    enum { RESEND_MS = 100, TRIES = 20 };
    stage *self = *state;
    luckyd_sender_close(self->sender);
    self->sender =
        luckyd_sender_open(self->endpoint, &(luckyd_options){.resend_ms = RESEND_MS}, NULL);
    give(self, 0, COUNT);
    zmq_pollitem_t resent = {.socket = self->router, .events = ZMQ_POLLIN};
    int tries = 0;
    do { /* under load the answer may come after a resend */
        assert_true(tries++ < TRIES);
        expect(self, 0, COUNT);
        reply(self, about_latest(self, "spooled"));
        assert_int_equal(luckyd_wait(self->sender, 3 * RESEND_MS, &self->result, NULL), 0);
    } while (zmq_poll(&resent, 1, RESEND_MS) > 0);
    assert_int_equal(self->released, 0);

    close_router(self);
    open_router(self);
    expect(self, 0, COUNT);
    finish(self, stored(self, COUNT), NULL);
}

static void a_refusal_for_good_reaches_the_caller(void **state)
{
    stage *self = *state;
    give(self, 0, 2);
    expect(self, 0, 2);
    reply(self, refused(self, 0, false));
    finish(self, refused(self, 1, false), "no room");
    assert_null(self->result.event);
    assert_int_equal(self->released, 2);
}

static void one_refused_frame_is_reported_beside_the_stored_ones(void **state)
{
    stage *self = *state;
    give(self, 0, COUNT);
    expect(self, 0, COUNT);
    reply(self, refused(self, COUNT - 1, false));
    finish(self, stored(self, COUNT - 1), "no room");
    assert_non_null(self->result.event);
}

/* That the change reaches the router shows that there is no copy. */
static void pixels_that_change_too_soon_are_reported(void **state)
{
    stage *self = *state;
    give(self, 0, COUNT);
    expect(self, 0, COUNT);
    self->pixels[1][0][0]++;
    reply(self, refused(self, 0, true));
    expect(self, 0, COUNT);
    finish(self, stored(self, COUNT), "changed before their release");
}

static void a_slow_burst_keeps_its_run_and_a_reused_id_gets_another(void **state)
{
    stage *self = *state;
    char run[LK_RUN_SIZE];
    give(self, 0, 1);
    expect(self, 0, 1);
    snprintf(run, sizeof run, "%s", lk_json_string_at(self->header, "run"));
    finish(self, stored(self, 1), NULL);

    give(self, 1, COUNT);
    expect(self, 1, COUNT);
    assert_string_equal(lk_json_string_at(self->header, "run"), run);
    finish(self, stored(self, COUNT), NULL);

    give(self, 0, 1);
    expect(self, 0, 1);
    assert_string_not_equal(lk_json_string_at(self->header, "run"), run);
}

static void a_namesake_with_another_tag_does_not_fill_a_gap(void **state)
{
    stage *self = *state;
    char run[LK_RUN_SIZE];
    give(self, 0, 1);
    expect(self, 0, 1);
    snprintf(run, sizeof run, "%s", lk_json_string_at(self->header, "run"));

    luckyd_frame frame = frame_of(self, 1);
    frame.tag = "another file";
    assert_true(luckyd_send(self->sender, &frame, NULL));
    expect(self, 1, 2);
    assert_string_not_equal(lk_json_string_at(self->header, "run"), run);
    assert_int_equal(luckyd_pending(self->sender), 2);
}

static void check_not_taken(stage *self, luckyd_frame frame, const char *cause)
{
    assert_false(luckyd_send(self->sender, &frame, &self->error));
    assert_contains(self->error.text, cause);
}

#define assert_not_taken(member, value, cause)  \
    do {                                        \
        luckyd_frame frame = frame_of(self, 1); \
        frame.member = value;                   \
        check_not_taken(self, frame, cause);    \
    } while (0)

static void a_frame_past_a_limit_is_not_taken(void **state)
{
    stage *self = *state;
    static char long_cards[70000];
    snprintf(long_cards, sizeof long_cards, "{\"A\": \"%*s\"}", 66000, "");
    give(self, 0, 1);
    assert_not_taken(burst, NULL, "burst must be");
    assert_not_taken(burst, "../x", "burst must be");
    assert_not_taken(burst, "\xff", "UTF-8");
    assert_not_taken(index, -1, "index must be");
    assert_not_taken(index, COUNT, "outside a burst");
    assert_not_taken(count, 0, "count must be");
    assert_not_taken(count, 10001, "count must be");
    assert_not_taken(rows, -2, "shape must be");
    assert_not_taken(columns, 16385, "shape must be");
    assert_not_taken(rows, 1, "unlike the rest");
    assert_not_taken(type, NULL, "type must be");
    assert_not_taken(type, "int64", "type must be");
    assert_not_taken(pixels, NULL, "no pixels");
    assert_not_taken(time, "yesterday", "ISO 8601");
    assert_not_taken(time, "\xff", "UTF-8");
    assert_not_taken(kind, "bias", "kind must be");
    assert_not_taken(kind, "dark", "unlike the rest");
    assert_not_taken(cards, "{", "cards: ");
    assert_not_taken(cards, "[1]", "cards must be");
    assert_not_taken(cards, long_cards, "64 KiB");
    give(self, 1, COUNT);
    expect(self, 0, COUNT);
    finish(self, stored(self, COUNT), NULL);
    assert_int_equal(self->released, COUNT);
}

static void closing_gives_the_pixels_back(void **state)
{
    stage *self = *state;
    give(self, 0, COUNT);
    luckyd_sender_close(self->sender);
    self->sender = NULL;
    assert_int_equal(self->released, COUNT);
}

static void a_peer_that_is_no_channel_is_an_error(void **state)
{
    stage *self = *state;
    give(self, 0, 1);
    expect(self, 0, 1);
    reply(self, json_pack("{s:s, s:s}", "event", "refused", "reason", "no command"));
    assert_int_equal(luckyd_wait(self->sender, PATIENCE_MS, &self->result, &self->error), -1);
    assert_contains(self->error.text, "no command");
    assert_int_equal(luckyd_pending(self->sender), 1);
}

static void wrong_endpoints_and_keys_are_named(void **state)
{
    stage *self = *state;
    const char *endpoints[] = {self->endpoint, "nowhere"};
    luckyd_options options = {.server_key = "short"};
    assert_null(luckyd_sender_open(NULL, NULL, NULL));
    assert_null(luckyd_watcher_open(endpoints, 0, NULL, NULL));
    assert_null(luckyd_watcher_open(endpoints, 2, NULL, &self->error));
    assert_contains(self->error.text, "nowhere");
    assert_null(luckyd_sender_open(self->endpoint, &options, &self->error));
    assert_contains(self->error.text, "both");
    options.secret_key = "0000000000000000000000000000000000000000";
    assert_null(luckyd_sender_open(self->endpoint, &options, &self->error));
    assert_contains(self->error.text, "server_key must be");
}

#define staged(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        staged(a_burst_is_kept_and_resent_until_all_of_it_is_stored),
        staged(silence_brings_a_resend),
        staged(a_spooled_burst_is_resent_for_a_lost_connection_but_not_for_silence),
        staged(a_refusal_for_good_reaches_the_caller),
        staged(one_refused_frame_is_reported_beside_the_stored_ones),
        staged(pixels_that_change_too_soon_are_reported),
        staged(a_slow_burst_keeps_its_run_and_a_reused_id_gets_another),
        staged(a_namesake_with_another_tag_does_not_fill_a_gap),
        staged(a_frame_past_a_limit_is_not_taken),
        staged(closing_gives_the_pixels_back),
        staged(a_peer_that_is_no_channel_is_an_error),
        staged(wrong_endpoints_and_keys_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
