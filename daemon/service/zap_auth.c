#include "daemon/service/zap_auth.h"

#include <errno.h>

/* The parts of a ZAP request, in order. */
enum { VERSION, REQUEST_ID, DOMAIN, ADDRESS, IDENTITY, MECHANISM, KEY, PARTS };

typedef struct part {
    char text[256]; /* with a terminator */
    int size;
} part;

bool lk_zap_auth_open(lk_zap_auth *self, void *context, lk_error *error)
{
    const int linger_ms = 0;
    self->zmq = zmq_socket(context, ZMQ_REP);
    return (self->zmq && zmq_setsockopt(self->zmq, ZMQ_LINGER, &linger_ms, sizeof linger_ms) == 0 &&
            zmq_bind(self->zmq, "inproc://zeromq.zap.01") == 0) ||
           lk_fail(error, "cannot start checking peers: %s", zmq_strerror(errno));
}

void lk_zap_auth_close(lk_zap_auth *self)
{
    lk_log_report_dropped(&self->log_limit, "access", INT64_MAX);
    if (self->zmq)
        zmq_close(self->zmq);
    self->zmq = NULL;
}

void lk_zap_auth_register(lk_zap_auth *self, lk_socket_options *options)
{
    struct lk_zap_domain *domain = &self->domains[self->count];
    snprintf(domain->name, sizeof domain->name, "%d", self->count++);
    domain->endpoint = options->endpoint;
    domain->access = options->access;
    /* A peer that we connect to was chosen by its address already. */
    domain->checks_address =
        options->bind && strncmp(options->endpoint, "tcp://", strlen("tcp://")) == 0;
    options->zap_domain = domain->name;
}

static bool receive_request(void *socket, part parts[PARTS])
{
    int more = 1;
    for (int i = 0; more; i++) {
        part ignored, *to = i < PARTS ? &parts[i] : &ignored;
        to->size = zmq_recv(socket, to->text, sizeof to->text - 1, ZMQ_DONTWAIT);
        if (to->size < 0)
            return false;
        to->size = LK_MIN(to->size, (int)sizeof to->text - 1);
        zmq_getsockopt(socket, ZMQ_RCVMORE, &more, &(size_t){sizeof more});
    }
    return true;
}

static bool is_authorized(lk_zap_auth *self, const part parts[PARTS])
{
    const struct lk_zap_domain *domain = self->domains;
    while (domain < self->domains + self->count && strcmp(domain->name, parts[DOMAIN].text) != 0)
        domain++;
    if (domain == self->domains + self->count)
        return false;

    lk_error reason;
    const char *address = domain->checks_address ? parts[ADDRESS].text : NULL;
    const uint8_t *key = parts[KEY].size == LK_KEY_BYTES ? (const uint8_t *)parts[KEY].text : NULL;
    if (lk_access_allows(domain->access, address, key, &reason))
        return true;
    if (lk_log_allows(&self->log_limit, "access"))
        lk_log(LK_WARNING, "turned away %s at %s: %s", address ? address : "a peer",
               domain->endpoint, reason.text);
    return false;
}

void lk_zap_auth_serve(lk_zap_auth *self)
{
    part parts[PARTS] = {0};
    if (!receive_request(self->zmq, parts))
        return;
    zmq_send(self->zmq, "1.0", strlen("1.0"), ZMQ_SNDMORE);
    zmq_send(self->zmq, parts[REQUEST_ID].text, parts[REQUEST_ID].size, ZMQ_SNDMORE);
    zmq_send(self->zmq, is_authorized(self, parts) ? "200" : "400", strlen("200"), ZMQ_SNDMORE);
    zmq_send(self->zmq, "", 0, ZMQ_SNDMORE); /* the status text */
    zmq_send(self->zmq, "", 0, ZMQ_SNDMORE); /* the user id */
    zmq_send(self->zmq, "", 0, 0);           /* metadata */
}
