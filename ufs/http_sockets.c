#include "ufs/http_sockets.h"

#include "base/clock.h"

static void drive(struct http_sockets *sockets, curl_socket_t socket, int events)
{
    int count;

    curl_multi_socket_action(sockets->curl, socket, events, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(sockets->curl, &count));)
        sockets->finished(message->easy_handle, message->data.result);
}

static void on_socket_ready(evutil_socket_t socket, short what, void *sockets)
{
    drive(sockets, socket,
          (what & EV_READ ? CURL_CSELECT_IN : 0) | (what & EV_WRITE ? CURL_CSELECT_OUT : 0));
}

static void on_timer(evutil_socket_t none, short what, void *sockets)
{
    drive(sockets, CURL_SOCKET_TIMEOUT, 0);
}

/* Out of memory, the socket goes unwatched and its transfer times out. */
static int watch_socket(CURL *easy, curl_socket_t socket, int what, void *arg, void *old_event)
{
    struct http_sockets *sockets = arg;
    struct event *event = NULL;

    if (old_event)
        event_free(old_event);
    if (what != CURL_POLL_REMOVE) {
        int events = (what & CURL_POLL_IN ? EV_READ : 0) | (what & CURL_POLL_OUT ? EV_WRITE : 0);
        event = event_new(sockets->base, socket, (short)(events | EV_PERSIST), on_socket_ready,
                          sockets);
        if (event)
            event_add(event, NULL);
    }
    curl_multi_assign(sockets->curl, socket, event);
    return 0;
}

static int set_timer(CURLM *curl, long delay_ms, void *arg)
{
    struct http_sockets *sockets = arg;
    struct timeval delay = timeval_from_ms(MAX(delay_ms, 0L));

    return delay_ms < 0 ? event_del(sockets->timer) : event_add(sockets->timer, &delay);
}

static void set_up_curl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT); /* on failure, curl_multi_init() fails too */
}

int http_sockets_open(struct http_sockets *sockets, struct loop *loop, unsigned connections,
                      http_finished_fn *finished, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, set_up_curl);
    sockets->base = loop_base(loop);
    sockets->finished = finished;
    sockets->timer = evtimer_new(sockets->base, on_timer, sockets);
    sockets->curl = curl_multi_init();
    if (!sockets->timer || !sockets->curl) {
        http_sockets_close(sockets);
        return error_no_memory(err);
    }
    curl_multi_setopt(sockets->curl, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(sockets->curl, CURLMOPT_SOCKETDATA, sockets);
    curl_multi_setopt(sockets->curl, CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(sockets->curl, CURLMOPT_TIMERDATA, sockets);
    curl_multi_setopt(sockets->curl, CURLMOPT_MAXCONNECTS, (long)connections);
    return 0;
}

void http_sockets_close(struct http_sockets *sockets)
{
    curl_multi_cleanup(sockets->curl);
    if (sockets->timer)
        event_free(sockets->timer);
}
