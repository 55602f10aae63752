#include "daemon/config/access.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

#include "daemon/util/text.h"

enum { ADDRESS_BITS = 128, IPV4_BITS = 32 };

bool lk_network_parse(lk_network *self, const char *text)
{
    char host[INET6_ADDRSTRLEN];
    const size_t length = text ? strcspn(text, "/") : sizeof host;
    if (length >= sizeof host)
        return false;
    snprintf(host, sizeof host, "%.*s", (int)length, text);

    *self = (lk_network){{[10] = 0xff, [11] = 0xff}, ADDRESS_BITS};
    const bool is_ipv4 = inet_pton(AF_INET, host, &self->address[12]) == 1;
    if (!is_ipv4 && inet_pton(AF_INET6, host, self->address) != 1)
        return false;
    if (!text[length])
        return true;

    const char *digits = text + length + 1;
    const long bits = strtol(digits, NULL, 10), max_bits = is_ipv4 ? IPV4_BITS : ADDRESS_BITS;
    if (!*digits || digits[strspn(digits, "0123456789")] || bits > max_bits)
        return false;
    self->bits = (int)(ADDRESS_BITS - max_bits + bits);
    return true;
}

static bool contains(const lk_network *self, const lk_network *peer)
{
    const int whole = self->bits / 8, rest = self->bits % 8;
    return memcmp(self->address, peer->address, whole) == 0 &&
           (rest == 0 || (self->address[whole] ^ peer->address[whole]) >> (8 - rest) == 0);
}

bool lk_key_parse(uint8_t key[LK_KEY_BYTES], const char *text)
{
    if (!text || strlen(text) != LK_KEY_TEXT_SIZE - 1)
        return false;
    for (const char *at = text; *at; at++)
        if (*at <= ' ' || *at > '~') /* ZeroMQ would index past the end of its table. */
            return false;
    return zmq_z85_decode(key, text) != NULL;
}

bool lk_key_load(uint8_t key[LK_KEY_BYTES], const char *path, lk_error *error)
{
    char line[2 * LK_KEY_TEXT_SIZE] = "";
    struct stat info;
    const int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    const bool ok = (fd >= 0 && fstat(fd, &info) == 0 &&
                     (!S_ISREG(info.st_mode) || read(fd, line, sizeof line - 1) >= 0)) ||
                    lk_fail_errno(error, "cannot read %s", path);
    if (fd >= 0)
        close(fd);
    char *text = line + (lk_text_after(line, LK_BYTE_ORDER_MARK) ? strlen(LK_BYTE_ORDER_MARK) : 0);
    text += strspn(text, " \t");
    text[strcspn(text, " \t\r\n")] = '\0';
    return ok && (lk_key_parse(key, text) ||
                  lk_fail(error, "%s holds no key; make one with `lucky keygen`", path));
}

bool lk_endpoint_is_local(const char *endpoint)
{
    const char *start = lk_text_after(endpoint, "tcp://");
    if (!start)
        return true;
    const int brackets = *start == '[';
    char host[INET6_ADDRSTRLEN];
    snprintf(host, sizeof host, "%.*s", (int)(strrchr(endpoint, ':') - start) - 2 * brackets,
             start + brackets);

    static const lk_network ipv4_loopback = {{[10] = 0xff, [11] = 0xff, [12] = 127}, 104};
    static const lk_network ipv6_loopback = {{[15] = 1}, ADDRESS_BITS};
    lk_network given;
    if (lk_network_parse(&given, host))
        return contains(&ipv4_loopback, &given) || contains(&ipv6_loopback, &given);
    return strcmp(host, "localhost") == 0 || strcmp(host, "lo") == 0;
}

bool lk_access_has_conditions(const lk_access *self)
{
    return self->allow.count > 0 || self->clients.count > 0;
}

static bool has_address(const lk_networks *list, const char *address)
{
    lk_network peer;
    const bool known = lk_network_parse(&peer, address);
    for (int i = 0; known && i < list->count; i++)
        if (contains(&list->at[i], &peer))
            return true;
    return false;
}

static bool has_key(const lk_keys *list, const uint8_t *key)
{
    for (int i = 0; key && i < list->count; i++)
        if (memcmp(list->at[i], key, LK_KEY_BYTES) == 0)
            return true;
    return false;
}

bool lk_access_allows(const lk_access *self, const char *address, const uint8_t *key,
                      lk_error *reason)
{
    char text[LK_KEY_TEXT_SIZE];
    if (address && self->allow.count > 0 && !has_address(&self->allow, address))
        return lk_fail(reason, "its address is not in allow");
    if (self->clients.count > 0 && !has_key(&self->clients, key))
        return lk_fail(reason, "its key (%s) is not in curve.clients",
                       key ? zmq_z85_encode(text, key, LK_KEY_BYTES) : "none");
    return true;
}
