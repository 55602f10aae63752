#include "tools/client/connect.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

bool lk_client_connect(void *socket, const char *endpoint, const luckyd_options *options,
                       lk_error *error)
{
    (void)options;
    const struct {
        int name, value;
    } settings[] = {
        {ZMQ_LINGER, 0},
        {ZMQ_SNDHWM, 0}, /* what is queued is not copied, so a limit would save nothing */
        {ZMQ_IPV6, strchr(endpoint, '[') != NULL},
        {ZMQ_TCP_KEEPALIVE, 1},
        {ZMQ_TCP_KEEPALIVE_IDLE, 30},
        {ZMQ_TCP_KEEPALIVE_INTVL, 10},
    };
    bool ok = socket != NULL;
    for (int i = 0; ok && i < LK_LENGTH(settings); i++)
        ok = zmq_setsockopt(socket, settings[i].name, &settings[i].value, sizeof(int)) == 0;
    return (ok && zmq_connect(socket, endpoint) == 0) ||
           lk_fail(error, "cannot connect to %s: %s (an endpoint is tcp://HOST:PORT or ipc://PATH)",
                   endpoint, zmq_strerror(errno));
}

char *lk_client_receive(void *socket)
{
    zmq_msg_t part;
    zmq_msg_init(&part);
    int size;
    do
        size = zmq_msg_recv(&part, socket, ZMQ_DONTWAIT);
    while (size >= 0 && zmq_msg_more(&part));
    char *text = size < 0 ? NULL : strndup(zmq_msg_data(&part), size);
    zmq_msg_close(&part);
    return text;
}

void lk_client_export(const lk_error *error, luckyd_error *to)
{
    snprintf(to->text, sizeof to->text, "%s", error->text);
}
