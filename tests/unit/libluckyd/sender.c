/*
 * Tests what is particular to the C sender, against a ROUTER socket that plays the daemon:
 * `release`, `tag`, results for parts of a burst, and arguments that only C can pass. What it
 * shares with the Python sender is tested in tests/end_to_end/clients.
 */
#include <stdlib.h>
#include <zmq.h>

#include "daemon/util/text.h"
#include "tests/support/check.h"
#include "tools/libluckyd/burst_ids.h"
#include "tools/libluckyd/luckyd.h"

enum { COUNT = 3, TIMEOUT_MS = 30000 };

typedef struct fixture {
    void *context, *router;
    char endpoint[64], peer[255];
    int peer_size;
    luckyd_sender *sender;
    uint8_t pixels[COUNT][2][4];
    int released;   /* the number of calls to `release` */
    json_t *header; /* of the latest frame that the router received */
    luckyd_result result;
    luckyd_error error;
} fixture;

static void open_router(fixture *self)
{
    size_t size = sizeof self->endpoint;
    self->context = zmq_ctx_new();
    self->router = zmq_socket(self->context, ZMQ_ROUTER);
    zmq_setsockopt(self->router, ZMQ_LINGER, &(int){0}, sizeof(int));
    assert_int_equal(zmq_bind(self->router, self->endpoint), 0);
    zmq_getsockopt(self->router, ZMQ_LAST_ENDPOINT, self->endpoint, &size);
}

static void close_router(fixture *self)
{
    zmq_close(self->router);
    zmq_ctx_term(self->context);
}

static int set_up(void **state)
{
    fixture *self = *state = calloc(1, sizeof *self);
    *self = (fixture){.endpoint = "tcp://127.0.0.1:*", .pixels = {{{1}}, {{2}}, {{3}}}};
    open_router(self);
    self->sender =
        luckyd_sender_open(self->endpoint, &(luckyd_options){.resend_ms = 2 * TIMEOUT_MS}, NULL);
    return self->sender == NULL;
}

static int tear_down(void **state)
{
    fixture *self = *state;
    luckyd_sender_close(self->sender);
    close_router(self);
    json_decref(self->header);
    free(self);
    return 0;
}

static void count_release(void *context)
{
    ((fixture *)context)->released++;
}

static luckyd_frame frame_of(fixture *self, int index)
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

static void send_frames(fixture *self, int first, int end)
{
    for (int i = first; i < end; i++) {
        const luckyd_frame frame = frame_of(self, i);
        assert_true(luckyd_send(self->sender, &frame, NULL));
    }
}

/* Requires the router to receive these frames in order, while the sender returns no result. */
static void expect_frames(fixture *self, int first, int end)
{
    for (int i = first; i < end; i++) {
        char text[512];
        uint8_t pixels[sizeof self->pixels[0]];
        for (int ms = 0; (self->peer_size = zmq_recv(self->router, self->peer, sizeof self->peer,
                                                     ZMQ_DONTWAIT)) < 0;
             ms++) {
            assert_true(ms < TIMEOUT_MS);
            assert_int_equal(luckyd_wait(self->sender, 1, &self->result, NULL), 0);
        }
        json_decref(self->header);
        self->header = json_loadb(text, zmq_recv(self->router, text, sizeof text, 0), 0, NULL);
        assert_int_equal(lk_json_integer_at(self->header, "index"), i);
        assert_int_equal(zmq_recv(self->router, pixels, sizeof pixels, 0), sizeof pixels);
        assert_memory_equal(pixels, self->pixels[i], sizeof pixels);
    }
}

static void reply(fixture *self, json_t *event)
{
    char *text = lk_json_dump(event);
    zmq_send(self->router, self->peer, self->peer_size, ZMQ_SNDMORE);
    zmq_send(self->router, text, strlen(text), 0);
    free(text);
    json_decref(event);
}

static json_t *new_reply(const fixture *self, const char *kind)
{
    return json_pack("{s:s, s:s, s:s}", "event", kind, "burst", "x", "run",
                     lk_json_string_at(self->header, "run"));
}

/* Returns a `stored` event in which the frames from `end` on are missing. */
static json_t *stored(const fixture *self, int end)
{
    json_t *event = new_reply(self, "stored"), *frames = json_array();
    for (int i = 0; i < COUNT; i++) {
        char digest[LK_DIGEST_TEXT_SIZE];
        lk_digest_text(lk_digest_of(self->pixels[i], sizeof self->pixels[i]), digest);
        json_array_append_new(frames, json_pack("{s:s?}", "digest", i < end ? digest : NULL));
    }
    json_object_set_new(event, "frames", frames);
    return event;
}

static json_t *refused(const fixture *self, int index, bool retry)
{
    json_t *event = new_reply(self, "refused");
    json_object_update_new(
        event, json_pack("{s:i, s:b, s:s}", "index", index, "retry", retry, "reason", "no room"));
    return event;
}

/* Replies with `event`, and requires a result that has this `refusal`, or none for NULL. */
static void expect_result(fixture *self, json_t *event, const char *refusal)
{
    reply(self, event);
    assert_int_equal(luckyd_wait(self->sender, TIMEOUT_MS, &self->result, NULL), 1);
    assert_string_equal(self->result.burst, "x");
    if (refusal)
        assert_contains(self->result.refusal, refusal);
    else
        assert_null(self->result.refusal);
    assert_int_equal(luckyd_pending(self->sender), 0);
}

static void frames_are_released_once_and_only_after_every_resend(void **state)
{
    fixture *self = *state;
    send_frames(self, 0, COUNT);
    expect_frames(self, 0, COUNT);

    for (int ms = 0; !luckyd_connected(self->sender); ms++) { /* The frames may come first. */
        assert_true(ms < TIMEOUT_MS);
        assert_int_equal(luckyd_wait(self->sender, 1, &self->result, NULL), 0);
    }
    reply(self, stored(self, COUNT - 1));
    expect_frames(self, 0, COUNT);

    close_router(self);
    open_router(self);
    expect_frames(self, 0, COUNT);

    assert_int_equal(self->released, 0);
    expect_result(self, stored(self, COUNT), NULL);
    assert_contains(self->result.event, "digest");
    assert_int_equal(self->released, COUNT);
}

static void a_refused_burst_is_released_and_has_no_event(void **state)
{
    fixture *self = *state;
    send_frames(self, 0, 2);
    expect_frames(self, 0, 2);
    reply(self, refused(self, 0, false));
    expect_result(self, refused(self, 1, false), "no room");
    assert_null(self->result.event);
    assert_int_equal(self->released, 2);
}

static void one_refused_frame_is_reported_beside_the_stored_ones(void **state)
{
    fixture *self = *state;
    send_frames(self, 0, COUNT);
    expect_frames(self, 0, COUNT);
    reply(self, refused(self, COUNT - 1, false));
    expect_result(self, stored(self, COUNT - 1), "no room");
    assert_non_null(self->result.event);
}

/* The router receives the changed pixels, which shows that the sender made no copy. */
static void pixels_are_resent_from_the_callers_buffer(void **state)
{
    fixture *self = *state;
    send_frames(self, 0, COUNT);
    expect_frames(self, 0, COUNT);
    self->pixels[1][0][0]++;
    reply(self, refused(self, 0, true));
    expect_frames(self, 0, COUNT);
    expect_result(self, stored(self, COUNT), "changed before their release");
}

static void each_part_of_a_burst_has_a_result_and_a_used_index_starts_a_new_burst(void **state)
{
    fixture *self = *state;
    char run[LK_RUN_SIZE];
    send_frames(self, 0, 1);
    expect_frames(self, 0, 1);
    snprintf(run, sizeof run, "%s", lk_json_string_at(self->header, "run"));
    expect_result(self, stored(self, 1), NULL);

    send_frames(self, 1, COUNT);
    expect_frames(self, 1, COUNT);
    assert_string_equal(lk_json_string_at(self->header, "run"), run);
    expect_result(self, stored(self, COUNT), NULL);

    send_frames(self, 0, 1);
    expect_frames(self, 0, 1);
    assert_string_not_equal(lk_json_string_at(self->header, "run"), run);
}

static void a_frame_with_another_tag_starts_a_new_burst(void **state)
{
    fixture *self = *state;
    char run[LK_RUN_SIZE];
    send_frames(self, 0, 1);
    expect_frames(self, 0, 1);
    snprintf(run, sizeof run, "%s", lk_json_string_at(self->header, "run"));

    luckyd_frame frame = frame_of(self, 1);
    frame.tag = "another file";
    assert_true(luckyd_send(self->sender, &frame, NULL));
    expect_frames(self, 1, 2);
    assert_string_not_equal(lk_json_string_at(self->header, "run"), run);
    assert_int_equal(luckyd_pending(self->sender), 2);
}

static void check_rejected(fixture *self, luckyd_frame frame, const char *cause)
{
    assert_false(luckyd_send(self->sender, &frame, &self->error));
    assert_contains(self->error.text, cause);
}

#define assert_rejected(member, value, cause)   \
    do {                                        \
        luckyd_frame frame = frame_of(self, 1); \
        frame.member = value;                   \
        check_rejected(self, frame, cause);     \
    } while (0)

static void an_invalid_frame_is_rejected_and_not_released(void **state)
{
    fixture *self = *state;
    send_frames(self, 0, 1);
    assert_rejected(burst, NULL, "burst must be");
    assert_rejected(burst, "\xff", "UTF-8");
    assert_rejected(rows, -2, "shape must be");
    assert_rejected(type, NULL, "type must be");
    assert_rejected(pixels, NULL, "no pixels");
    assert_rejected(time, "\xff", "UTF-8");
    assert_rejected(kind, "dark", "unlike the rest");
    assert_rejected(cards, "{", "cards: ");
    assert_rejected(cards, "[1]", "cards must be");
    send_frames(self, 1, COUNT);
    expect_frames(self, 0, COUNT);
    expect_result(self, stored(self, COUNT), NULL);
    assert_int_equal(self->released, COUNT);
}

static void closing_releases_the_pending_frames(void **state)
{
    fixture *self = *state;
    send_frames(self, 0, COUNT);
    luckyd_sender_close(self->sender);
    self->sender = NULL;
    assert_int_equal(self->released, COUNT);
}

static void missing_endpoints_and_keys_are_errors(void **state)
{
    fixture *self = *state;
    const char *endpoints[] = {self->endpoint, "nowhere"};
    luckyd_options options = {.server_key = "short"};
    assert_null(luckyd_sender_open(NULL, NULL, NULL));
    assert_null(luckyd_watcher_open(endpoints, 0, NULL, NULL));
    assert_null(luckyd_watcher_open(endpoints, 2, NULL, &self->error));
    assert_contains(self->error.text, "nowhere");
    assert_null(luckyd_sender_open(self->endpoint, &options, &self->error));
    assert_contains(self->error.text, "both");
}

#define with_fixture(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        with_fixture(frames_are_released_once_and_only_after_every_resend),
        with_fixture(a_refused_burst_is_released_and_has_no_event),
        with_fixture(one_refused_frame_is_reported_beside_the_stored_ones),
        with_fixture(pixels_are_resent_from_the_callers_buffer),
        with_fixture(each_part_of_a_burst_has_a_result_and_a_used_index_starts_a_new_burst),
        with_fixture(a_frame_with_another_tag_starts_a_new_burst),
        with_fixture(an_invalid_frame_is_rejected_and_not_released),
        with_fixture(closing_releases_the_pending_frames),
        with_fixture(missing_endpoints_and_keys_are_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
