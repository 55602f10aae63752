#include "tools/monitor/server.h"

#include <microhttpd.h>
#include <stdlib.h>

#include "daemon/util/text.h"
#include "tools/monitor/prometheus.h"

static const struct {
    unsigned max_connections; /* enough for a control room, and bounds the memory */
    unsigned idle_s; /* after this an idle client loses its connection to make way for others */
} limits = {.max_connections = 128, .idle_s = 10};

#define PLAIN_TEXT "text/plain; charset=utf-8"

struct lk_web_server {
    struct MHD_Daemon *http;
    lk_monitor_state *state;
    bool on_loopback;
};

typedef struct reply {
    unsigned status;
    const char *type;
    struct MHD_Response *response; /* NULL if out of memory */
} reply;

static const struct {
    const char *name, *value;
} headers[] = {
    /* With trusted types required and none allowed, no script can turn text into markup. */
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
     "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'; trusted-types 'none'"},
    {"X-Content-Type-Options", "nosniff"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Referrer-Policy", "no-referrer"},
    {"Cache-Control", "no-store"},
    {"Allow", "GET, HEAD"},
};

static reply reply_static(unsigned status, const char *type, const void *bytes, size_t size)
{
    return (reply){status, type,
                   MHD_create_response_from_buffer(size, (void *)bytes, MHD_RESPMEM_PERSISTENT)};
}

static reply reply_error(unsigned status, const char *text)
{
    return reply_static(status, PLAIN_TEXT, text, strlen(text));
}

/* Frees `text`. */
static reply reply_text(const char *type, char *text)
{
    struct MHD_Response *response =
        text ? MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_COPY) : NULL;
    free(text);
    return (reply){MHD_HTTP_OK, type, response};
}

/* Releases `json`. */
static reply reply_json(json_t *json)
{
    char *text = lk_json_dump(json);
    json_decref(json);
    return reply_text("application/json", text);
}

static reply reply_metrics(lk_monitor_state *state)
{
    json_t *overview = lk_monitor_overview(state);
    char *text = lk_prometheus_text(overview);
    json_decref(overview);
    return reply_text("text/plain; version=0.0.4; charset=utf-8", text);
}

static reply reply_channel(lk_monitor_state *state, const char *name)
{
    json_t *channel = name ? lk_monitor_channel(state, name) : NULL;
    return channel ? reply_json(channel)
                   : reply_error(MHD_HTTP_NOT_FOUND, "Nothing is known of such a channel.\n");
}

static const char *type_of(const char *name)
{
    static const struct {
        const char *ending, *type;
    } types[] = {
        {".html", "text/html; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".svg", "image/svg+xml"},
    };
    for (int i = 0; i < LK_LENGTH(types); i++)
        if (lk_text_equal(strrchr(name, '.'), types[i].ending))
            return types[i].type;
    return PLAIN_TEXT;
}

static reply reply_asset(const char *path)
{
    for (const lk_asset *asset = lk_monitor_assets; asset->name; asset++)
        if (path[0] == '/' && strcmp(path + 1, asset->name) == 0)
            return reply_static(MHD_HTTP_OK, type_of(asset->name), asset->bytes, asset->size);
    return reply_error(MHD_HTTP_NOT_FOUND, "The page is at /, and the metrics are at /metrics.\n");
}

static reply route(const lk_web_server *self, struct MHD_Connection *connection, const char *path)
{
    /* This stops DNS rebinding, by which a web site points its own name at 127.0.0.1. */
    const char *host = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Host");
    if (self->on_loopback && host && !lk_host_is_loopback(host))
        return reply_error(MHD_HTTP_FORBIDDEN,
                           "This monitor answers only to localhost, 127.0.0.1 and [::1].\n");
    if (strcmp(path, "/metrics") == 0)
        return reply_metrics(self->state);
    if (strcmp(path, "/overview.json") == 0)
        return reply_json(lk_monitor_overview(self->state));
    if (strcmp(path, "/channel.json") == 0)
        return reply_channel(
            self->state, MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, "name"));
    return reply_asset(strcmp(path, "/") == 0 ? "/index.html" : path);
}

static enum MHD_Result send_reply(struct MHD_Connection *connection, reply answer)
{
    if (!answer.response)
        return MHD_NO;
    bool ok = MHD_add_response_header(answer.response, "Content-Type", answer.type) == MHD_YES;
    for (int i = 0; ok && i < LK_LENGTH(headers); i++)
        ok = MHD_add_response_header(answer.response, headers[i].name, headers[i].value) == MHD_YES;
    ok = ok && MHD_queue_response(connection, answer.status, answer.response) == MHD_YES;
    MHD_destroy_response(answer.response);
    return ok ? MHD_YES : MHD_NO;
}

/*
 * libmicrohttpd calls this for the headers, for each piece of a body, and at the end. A reply
 * before the end closes the connection.
 */
static enum MHD_Result handle_request(void *context, struct MHD_Connection *connection,
                                      const char *path, const char *method, const char *version,
                                      const char *body, size_t *body_bytes, void **begun)
{
    (void)version, (void)body;
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return send_reply(connection,
                          reply_error(MHD_HTTP_METHOD_NOT_ALLOWED, "The monitor is read-only.\n"));
    if (*begun && *body_bytes == 0)
        return send_reply(connection, route(context, connection, path));
    *begun = context;
    *body_bytes = 0;
    return MHD_YES;
}

lk_web_server *lk_web_server_start(lk_web_address *address, lk_monitor_state *state,
                                   lk_error *error)
{
    lk_web_server *self = calloc(1, sizeof *self);
    const int fd = self ? lk_web_address_listen(address, error) : -1;
    if (fd >= 0) {
        *self = (lk_web_server){.state = state, .on_loopback = lk_web_address_is_loopback(address)};
        /* clang-format off */
        self->http = MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
            handle_request, self,
            MHD_OPTION_LISTEN_SOCKET, fd,
            MHD_OPTION_CONNECTION_LIMIT, limits.max_connections,
            MHD_OPTION_CONNECTION_TIMEOUT, limits.idle_s,
            MHD_OPTION_END);
        /* clang-format on */
        if (self->http)
            return self;
    }
    if (!self || fd >= 0)
        lk_error_set_errno(error, "cannot start the web server");
    free(self);
    return NULL;
}

void lk_web_server_stop(lk_web_server *self)
{
    MHD_stop_daemon(self->http);
    free(self);
}
