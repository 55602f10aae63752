#include "tools/monitor/address.h"

#include <arpa/inet.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static bool parse_host(lk_web_address *self, const char *text, size_t length)
{
    char host[INET6_ADDRSTRLEN + 2];
    if (length == 0 || length >= sizeof host)
        return false;
    snprintf(host, sizeof host, "%.*s", (int)length, text);
    if (host[0] == '[' && host[length - 1] == ']') {
        host[length - 1] = '\0';
        *self = (lk_web_address){.v6.sin6_family = AF_INET6};
        return inet_pton(AF_INET6, host + 1, &self->v6.sin6_addr) == 1;
    }
    *self = (lk_web_address){.v4.sin_family = AF_INET};
    return inet_pton(AF_INET, strcasecmp(host, "localhost") == 0 ? "127.0.0.1" : host,
                     &self->v4.sin_addr) == 1;
}

/* Returns -1 if `text` is not a port number. */
static long parse_port(const char *text)
{
    const size_t digits = strspn(text, "0123456789");
    const long port = digits > 0 && !text[digits] ? strtol(text, NULL, 10) : -1;
    return port <= UINT16_MAX ? port : -1;
}

bool lk_web_address_parse(lk_web_address *self, const char *text, lk_error *error)
{
    const char *colon = strrchr(text, ':');
    const long port = parse_port(colon ? colon + 1 : text);
    if (port < 0 || !(colon ? parse_host(self, text, colon - text)
                            : parse_host(self, "localhost", strlen("localhost"))))
        return lk_fail(error,
                       "%s is not PORT or ADDRESS:PORT, as in 127.0.0.1:5580, [::1]:5580 or "
                       "0.0.0.0:5580",
                       text);
    *(self->any.sa_family == AF_INET ? &self->v4.sin_port : &self->v6.sin6_port) = htons(port);
    return true;
}

bool lk_web_address_is_loopback(const lk_web_address *self)
{
    const struct in6_addr *v6 = &self->v6.sin6_addr;
    if (self->any.sa_family == AF_INET)
        return ntohl(self->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(v6) ||
           (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}

bool lk_host_is_loopback(const char *host)
{
    /* Any port will do, since a tunnel may change it. */
    const char *colon = strrchr(host, ':');
    const size_t length =
        colon && parse_port(colon + 1) >= 0 ? (size_t)(colon - host) : strlen(host);
    lk_web_address address;
    return parse_host(&address, host, length) && lk_web_address_is_loopback(&address);
}

int lk_web_address_listen(lk_web_address *self, lk_error *error)
{
    const int fd = socket(self->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const int yes = 1;
    socklen_t size = self->any.sa_family == AF_INET ? sizeof self->v4 : sizeof self->v6;
    char url[LK_URL_SIZE];
    lk_web_address_url(self, url);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0 &&
        bind(fd, &self->any, size) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, &self->any, &size) == 0)
        return fd;
    lk_error_set_errno(error, "cannot serve %s", url);
    if (fd >= 0)
        close(fd);
    return -1;
}

const char *lk_web_address_url(const lk_web_address *self, char url[LK_URL_SIZE])
{
    char host[INET6_ADDRSTRLEN];
    if (self->any.sa_family == AF_INET)
        snprintf(url, LK_URL_SIZE, "http://%s:%d/",
                 inet_ntop(AF_INET, &self->v4.sin_addr, host, sizeof host),
                 ntohs(self->v4.sin_port));
    else
        snprintf(url, LK_URL_SIZE, "http://[%s]:%d/",
                 inet_ntop(AF_INET6, &self->v6.sin6_addr, host, sizeof host),
                 ntohs(self->v6.sin6_port));
    return url;
}
