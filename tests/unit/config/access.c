/* Tests addresses, CURVE keys and the rules for who may connect. */
#include "daemon/config/access.h"

#include <string.h>
#include <sys/stat.h>

#include "tests/support/check.h"
#include "tests/support/scratch.h"

/* In Z85, 00001 is the 32-bit number 1. */
#define KEY_1 "0000000000000000000000000000000000000001"

static const uint8_t key_1[LK_KEY_BYTES] = {[31] = 1}, key_2[LK_KEY_BYTES] = {[31] = 2};
static lk_error error;

static bool allows(const char *network, const char *address)
{
    lk_access access = {.allow.count = 1};
    if (!lk_network_parse(access.allow.at, network))
        fail_msg("%s was not taken", network);
    return lk_access_allows(&access, address, NULL, &error);
}

static void a_network_contains_its_own_addresses_and_no_others(void **state)
{
    (void)state;
    static const struct {
        const char *network, *inside, *outside;
    } cases[] = {
        {"10.0.0.5", "10.0.0.5", "10.0.0.4"},
        {"10.0.0.5/32", "::ffff:10.0.0.5", "::10.0.0.5"},
        {"::ffff:10.0.0.5", "10.0.0.5", "10.0.0.50"},
        {"10.1.0.0/16", "10.1.255.255", "10.2.0.0"},
        {"10.1.2.3/20", "10.1.15.255", "10.1.16.0"},
        {"0.0.0.0/0", "255.255.255.255", "fd00::1"},
        {"::1", "0:0:0:0:0:0:0:1", "127.0.0.1"},
        {"FC00::/7", "fdff::1", "fe00::"},
        {"::/0", "10.0.0.5", "no address"},
    };
    for (int i = 0; i < LK_LENGTH(cases); i++) {
        if (!allows(cases[i].network, cases[i].inside) ||
            allows(cases[i].network, cases[i].outside))
            fail_msg("%s was misread", cases[i].network);
        assert_contains(error.text, "its address is not in allow");
    }
}

static void a_prefix_compares_exactly_its_bits(void **state)
{
    (void)state;
    for (int bits = 0; bits <= 32; bits++) {
        for (int flipped = 0; flipped < 32; flipped++) {
            const uint32_t peer = 0x0a55aa01 ^ 0x80000000U >> flipped;
            char network[32], address[32];
            snprintf(network, sizeof network, "10.85.170.1/%d", bits);
            snprintf(address, sizeof address, "%u.%u.%u.%u", peer >> 24, peer >> 16 & 255,
                     peer >> 8 & 255, peer & 255);
            assert_int_equal(allows(network, address), flipped >= bits);
        }
    }
}

static void an_invalid_network_is_refused(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "",
        "*",
        "localhost",
        "10.0.0",
        "10.0.0.256",
        "010.0.0.5",
        "10.0.0.5 ",
        "10.0.0.5:5550",
        "[::1]",
        "/8",
        "10.0.0.0/",
        "10.0.0.0/33",
        "10.0.0.0/-1",
        "10.0.0.0/+8",
        "10.0.0.0/8/8",
        "10.0.0.0/255.0.0.0",
        "10.0.0.0/4294967304",
        "::/129",
        "0000:0000:0000:0000:0000:ffff:100.100.100.1000",
    };
    lk_network network;
    assert_false(lk_network_parse(&network, NULL));
    for (int i = 0; i < LK_LENGTH(texts); i++)
        if (lk_network_parse(&network, texts[i]))
            fail_msg("%s was taken", texts[i]);
}

static void a_key_is_40_characters_of_z85(void **state)
{
    (void)state;
    static const char *const starts[] = {"0000",   "000000", "0000 ", "0000~",
                                         "0000\"", "000é",   "#####"};
    uint8_t key[LK_KEY_BYTES];
    assert_true(lk_key_parse(key, KEY_1));
    assert_memory_equal(key, key_1, sizeof key);
    assert_false(lk_key_parse(key, NULL));
    for (int i = 0; i < LK_LENGTH(starts); i++) {
        char text[64];
        snprintf(text, sizeof text, "%s%.35s", starts[i], KEY_1);
        if (lk_key_parse(key, text))
            fail_msg("%s was taken", text);
    }
}

static bool load(uint8_t key[LK_KEY_BYTES], const char *text)
{
    const lk_path folder = scratch_make(), path = lk_path_of("%s/a.key", folder.text);
    FILE *file = fopen(path.text, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
    const bool ok = lk_key_load(key, path.text, &error);
    scratch_remove(&folder);
    return ok;
}

static void a_key_file_is_read_as_editors_save_it(void **state)
{
    (void)state;
    static const char *const texts[] = {
        KEY_1, KEY_1 "\n", KEY_1 "\r\n# secret\r\n", "\xef\xbb\xbf" KEY_1, "  " KEY_1 "\t# secret",
    };
    for (int i = 0; i < LK_LENGTH(texts); i++) {
        uint8_t key[LK_KEY_BYTES] = {0};
        assert_ok(load(key, texts[i]), &error);
        assert_memory_equal(key, key_1, sizeof key);
    }
}

static void a_bad_key_file_is_named_and_never_quoted(void **state)
{
    (void)state;
    static const char *const texts[] = {"", (KEY_1 "0"), (KEY_1 KEY_1 KEY_1), ("# secret\n" KEY_1)};
    uint8_t key[LK_KEY_BYTES];
    for (int i = 0; i < LK_LENGTH(texts); i++) {
        assert_false(load(key, texts[i]));
        assert_contains(error.text, "a.key holds no key");
        assert_null(strstr(error.text, KEY_1));
    }
}

static void a_pipe_or_folder_as_key_file_is_refused_without_waiting(void **state)
{
    (void)state;
    const lk_path folder = scratch_make(), path = lk_path_of("%s/a.key", folder.text);
    uint8_t key[LK_KEY_BYTES];
    assert_false(lk_key_load(key, path.text, &error));
    assert_contains(error.text, "a.key: No such file");
    assert_int_equal(mkfifo(path.text, 0600), 0);
    assert_false(lk_key_load(key, path.text, &error));
    assert_false(lk_key_load(key, folder.text, &error));
    scratch_remove(&folder);
}

static void only_loopback_and_ipc_are_local(void **state)
{
    (void)state;
    static const char *const local[] = {
        "ipc:///run/a", "tcp://127.0.0.1:1", "tcp://127.255.0.9:1",        "tcp://localhost:1",
        "tcp://lo:1",   "tcp://[::1]:1",     "tcp://[::ffff:127.0.0.1]:1",
    };
    static const char *const open[] = {
        "tcp://*:1",
        "tcp://0.0.0.0:1",
        "tcp://[::]:1",
        "tcp://128.0.0.1:1",
        "tcp://126.0.0.1:1",
        "tcp://eth0:1",
        "tcp://lo0x:1",
        "tcp://localhost.example:1",
        "tcp://127.0.0.1.example:1",
        "tcp://127.0.0.1:1;0.0.0.0:2",
        "tcp://[::2]:1",
        "tcp://[:1",
        "tcp://",
    };
    for (int i = 0; i < LK_LENGTH(local); i++)
        if (!lk_endpoint_is_local(local[i]))
            fail_msg("%s was taken for open", local[i]);
    for (int i = 0; i < LK_LENGTH(open); i++)
        if (lk_endpoint_is_local(open[i]))
            fail_msg("%s was taken for local", open[i]);
}

static void a_peer_must_meet_every_condition(void **state)
{
    (void)state;
    lk_access access = {.insecure = true};
    assert_false(lk_access_has_conditions(&access));
    assert_true(lk_access_allows(&access, "10.0.0.9", NULL, &error));

    access.clients = (lk_keys){2, {{[31] = 3}, {[31] = 2}}};
    assert_true(lk_access_has_conditions(&access));
    assert_true(lk_access_allows(&access, "10.0.0.9", key_2, &error));

    access.allow.count = 2;
    assert_true(lk_network_parse(&access.allow.at[0], "::1"));
    assert_true(lk_network_parse(&access.allow.at[1], "10.0.0.5"));
    assert_true(lk_access_allows(&access, "10.0.0.5", key_2, &error));
    assert_false(lk_access_allows(&access, "10.0.0.9", key_2, &error));
    assert_false(lk_access_allows(&access, "10.0.0.5", key_1, &error));
    assert_contains(error.text, "its key (" KEY_1 ") is not in curve.clients");

    /* On ipc there is no address to check, but there is a key. */
    assert_true(lk_access_allows(&access, NULL, key_2, &error));
    assert_false(lk_access_allows(&access, NULL, NULL, &error));
    assert_contains(error.text, "its key (none)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_network_contains_its_own_addresses_and_no_others),
        cmocka_unit_test(a_prefix_compares_exactly_its_bits),
        cmocka_unit_test(an_invalid_network_is_refused),
        cmocka_unit_test(a_key_is_40_characters_of_z85),
        cmocka_unit_test(a_key_file_is_read_as_editors_save_it),
        cmocka_unit_test(a_bad_key_file_is_named_and_never_quoted),
        cmocka_unit_test(a_pipe_or_folder_as_key_file_is_refused_without_waiting),
        cmocka_unit_test(only_loopback_and_ipc_are_local),
        cmocka_unit_test(a_peer_must_meet_every_condition),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
