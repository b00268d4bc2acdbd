/*
 * The port takes no key, so strangers must not be able to use up the process's descriptors. The
 * HTTP server of libevent 2.1 cannot bound its connections; this one answers one request on each.
 */
#include "cli/exporter.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/metrics.h"

#define CALLERS_MAX 32 /* a further one takes the place of the oldest */
#define REQUEST_BYTES_MAX (16 * KIB)
#define SILENCE_MS 10000
#define ACCEPT_PAUSE_MS 100
#define HEALTH_SCHEMA 1
#define PLAIN_TEXT "text/plain; charset=utf-8"

struct caller {
    struct exporter *exporter;
    struct bufferevent *stream; /* NULL if the place is free */
    uint64_t number;
};

struct exporter {
    struct exporter_config config;
    struct loop *loop;
    struct evconnlistener *listener;
    struct event *resume;
    uint64_t accepted;
    struct caller callers[CALLERS_MAX];
};

struct response {
    const char *status;
    const char *type;
    struct writer body;
};

static void hang_up(struct caller *caller)
{
    if (caller->stream)
        bufferevent_free(caller->stream);
    *caller = (struct caller){0};
}

static struct response plain(const char *status, const char *text)
{
    struct response response = {status, PLAIN_TEXT};

    put_bytes(&response.body, text, strlen(text));
    put_u8(&response.body, '\n');
    return response;
}

static struct response tell_metrics(void)
{
    struct response response = {"200 OK", "text/plain; version=0.0.4; charset=utf-8"};
    struct sheet sheet = {0};
    struct error err;

    response.body.failed = metrics_collect(&sheet, &err) < 0;
    sheet_print(&sheet, &response.body);
    sheet_free(&sheet);
    return response;
}

static struct response tell_health(const struct exporter_config *config)
{
    static const char *const names[] = {"ok", "degraded", "down"};
    struct error cause;
    enum health health = config->health(config->owner, &cause);
    json_t *report = json_pack("{s:i, s:s, s:s?}", "schema", HEALTH_SCHEMA, "status", names[health],
                               "cause", health == HEALTH_OK ? NULL : cause.text);
    char *text = json_dumps(report, 0);
    struct response response =
        plain(health == HEALTH_DOWN ? "503 Service Unavailable" : "200 OK", text ?: "");

    response.type = "application/json";
    response.body.failed |= !text;
    free(text);
    json_decref(report);
    return response;
}

static struct response respond(const struct exporter *exporter, const char *method, char *target)
{
    if (!target)
        return plain("400 Bad Request", "that is not HTTP");
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return plain("405 Method Not Allowed", "only GET and HEAD are served");
    target[strcspn(target, " ?")] = '\0';
    if (strcmp(target, "/metrics") == 0)
        return tell_metrics();
    if (strcmp(target, "/health") == 0)
        return tell_health(&exporter->config);
    return plain("404 Not Found", "warmfs serves /metrics and /health");
}

static void on_sent(struct bufferevent *stream, void *caller)
{
    hang_up(caller);
}

static void on_trouble(struct bufferevent *stream, short what, void *caller)
{
    hang_up(caller);
}

static bool send_response(struct evbuffer *out, const struct response *response, bool has_body)
{
    return !response->body.failed &&
           evbuffer_add_printf(out,
                               "HTTP/1.1 %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\n"
                               "Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
                               response->status, response->type, response->body.size) >= 0 &&
           (!has_body || evbuffer_add(out, response->body.data, response->body.size) == 0);
}

static void on_request(struct bufferevent *stream, void *arg)
{
    struct evbuffer *input = bufferevent_get_input(stream);
    struct caller *caller = arg;

    if (evbuffer_search(input, "\n\r\n", 3, NULL).pos < 0 &&
        evbuffer_search(input, "\n\n", 2, NULL).pos < 0) {
        if (evbuffer_get_length(input) >= REQUEST_BYTES_MAX)
            hang_up(caller);
        return;
    }
    char *line = evbuffer_readln(input, NULL, EVBUFFER_EOL_CRLF);
    if (!line) {
        hang_up(caller);
        return;
    }
    char *target = line;
    const char *method = strsep(&target, " ");
    struct response response = respond(caller->exporter, method, target);

    bufferevent_disable(stream, EV_READ);
    bufferevent_setcb(stream, NULL, on_sent, on_trouble, caller);
    if (!send_response(bufferevent_get_output(stream), &response, strcmp(method, "HEAD") != 0))
        hang_up(caller);
    writer_free(&response.body);
    free(line);
}

static void on_caller(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *from,
                      int size, void *arg)
{
    const struct timeval silence = timeval_from_ms(SILENCE_MS);
    struct exporter *exporter = arg;
    struct caller *caller = exporter->callers;

    for (size_t i = 1; i < CALLERS_MAX; i++)
        if (exporter->callers[i].number < caller->number)
            caller = &exporter->callers[i];
    hang_up(caller);

    struct bufferevent *stream =
        bufferevent_socket_new(loop_base(exporter->loop), fd, BEV_OPT_CLOSE_ON_FREE);
    if (!stream) {
        close(fd);
        return;
    }
    *caller = (struct caller){exporter, stream, ++exporter->accepted};
    bufferevent_setcb(stream, on_request, NULL, on_trouble, caller);
    bufferevent_setwatermark(stream, EV_READ, 0, REQUEST_BYTES_MAX);
    bufferevent_set_timeouts(stream, &silence, &silence);
    bufferevent_enable(stream, EV_READ);
}

/* Without a free descriptor the listener would stay readable, and the loop would spin. */
static void on_accept_error(struct evconnlistener *listener, void *arg)
{
    const struct timeval pause = timeval_from_ms(ACCEPT_PAUSE_MS);
    struct exporter *exporter = arg;

    log_warn("cannot take a request for metrics: %s", strerror(errno));
    evconnlistener_disable(listener);
    evtimer_add(exporter->resume, &pause);
}

static void on_resume(evutil_socket_t fd, short what, void *arg)
{
    evconnlistener_enable(((struct exporter *)arg)->listener);
}

static int start_listening(struct exporter *exporter, struct error *err)
{
    const unsigned flags = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE |
                           LEV_OPT_THREADSAFE | LEV_OPT_DISABLED;
    struct event_base *base = loop_base(exporter->loop);
    const char *address = exporter->config.address;
    struct addresses found;

    if (address_resolve(address, &found, err) < 0)
        return err->code;
    exporter->resume = evtimer_new(base, on_resume, exporter);
    if (!exporter->resume)
        return error_no_memory(err);

    union address *bound = found.items;
    socklen_t size = address_size(bound);
    exporter->listener =
        evconnlistener_new_bind(base, on_caller, exporter, flags, -1, &bound->any, (int)size);
    if (!exporter->listener ||
        getsockname(evconnlistener_get_fd(exporter->listener), &bound->any, &size) < 0)
        return error_sys(err, -errno, "cannot listen");
    evconnlistener_set_error_cb(exporter->listener, on_accept_error);
    evconnlistener_enable(exporter->listener);
    log_info("serving metrics at http://%s/metrics", address_format(bound).text);
    return 0;
}

int exporter_start(const struct exporter_config *config, struct exporter **out, struct error *err)
{
    struct exporter *exporter = calloc(1, sizeof *exporter);

    if (!exporter)
        return error_no_memory(err);
    exporter->config = *config;
    if (loop_start("warmfs-metrics", &exporter->loop, err) < 0 ||
        start_listening(exporter, err) < 0) {
        exporter_stop(exporter);
        return error_wrap(err, "--metrics %s", config->address);
    }
    *out = exporter;
    return 0;
}

static void wind_up(void *arg)
{
    struct exporter *exporter = arg;

    if (exporter->listener)
        evconnlistener_free(exporter->listener);
    if (exporter->resume)
        event_free(exporter->resume);
    for (size_t i = 0; i < CALLERS_MAX; i++)
        hang_up(&exporter->callers[i]);
}

void exporter_stop(struct exporter *exporter)
{
    if (!exporter)
        return;
    if (exporter->loop)
        loop_call(exporter->loop, wind_up, exporter);
    loop_stop(exporter->loop);
    free(exporter);
}
