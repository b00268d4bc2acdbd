/* One request a connection, and a thread for each. It keeps the Host, and so the signature. */
#include "tests/ufs/relay.h"

#include <arpa/inet.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/text.h"
#include "base/thread.h"
#include "tests/support/support.h"

#define CONNECTIONS_MAX 256
#define CLOSING "Connection: close\r\n\r\n"

static struct {
    struct rule *rules;
    struct sockaddr_in minio;
    int listener;
    pthread_t acceptor;
    pthread_t threads[CONNECTIONS_MAX];
    size_t thread_count;
    _Atomic bool is_released;
    struct writer *_Atomic delayed;
} relay;

static void send_text(int fd, const char *text)
{
    (void)send(fd, text, strlen(text), MSG_NOSIGNAL);
}

static bool read_head(int fd, char *head, size_t size)
{
    for (size_t length = 0; length + 1 < size && read(fd, head + length, 1) == 1;) {
        head[++length] = '\0';
        if (length >= 4 && strcmp(head + length - 4, "\r\n\r\n") == 0)
            return true;
    }
    return false;
}

static struct rule *find_rule(const char *head)
{
    static struct rule harmless;

    for (struct rule *rule = relay.rules; rule->method; rule++)
        if (text_starts_with(head, rule->method) && strstr(head, rule->words) &&
            (rule->seen++ < rule->times || rule->times == 0))
            return rule;
    return &harmless;
}

static bool read_request(int fd, char *head, bool crawls, struct writer *out)
{
    const char *length = strstr(head, "Content-Length:");
    char *expect = strstr(head, "Expect: 100");
    char chunk[64 * KIB];

    if (expect) {
        send_text(fd, "HTTP/1.1 100 Continue\r\n\r\n");
        *expect = 'X'; /* which MinIO ignores */
    }
    put_bytes(out, head, strlen(head) - 2);
    put_bytes(out, CLOSING, strlen(CLOSING));
    const size_t total = length ? strtoull(strchr(length, ' '), NULL, 10) : 0;
    for (size_t left = total; left > 0;) {
        ssize_t size = recv(fd, chunk, MIN(left, sizeof chunk), MSG_WAITALL);
        if (size <= 0)
            return false;
        put_bytes(out, chunk, (size_t)size);
        left -= (size_t)size;
        if (crawls)
            clock_sleep_ms((int64_t)howmany(RELAY_SLOW_MS * (size_t)size, total));
    }
    return true;
}

/* The reply goes to `client`, unless that is -1. */
static void forward(const struct writer *request, int client)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    char chunk[16 * KIB];

    if (connect(fd, (struct sockaddr *)&relay.minio, sizeof relay.minio) == 0)
        (void)send(fd, request->data, request->size, MSG_NOSIGNAL);
    for (ssize_t size; (size = read(fd, chunk, sizeof chunk)) > 0;)
        if (client >= 0)
            (void)send(client, chunk, (size_t)size, MSG_NOSIGNAL);
    close(fd);
}

static void answer(int fd, const char *status, int spaces, const char *body)
{
    char head[256];

    (void)snprintf(head, sizeof head, "HTTP/1.1 %s\r\nContent-Length: %zu\r\n" CLOSING, status,
                   (size_t)spaces + strlen(body));
    send_text(fd, head);
    for (int i = 0; i < spaces; i++) {
        send_text(fd, " ");
        clock_sleep_ms(RELAY_SLOW_MS / spaces);
    }
    send_text(fd, body);
}

static void free_request(struct writer *request)
{
    if (request)
        writer_free(request);
    free(request);
}

/* Takes the request. */
static void treat(int fd, const struct rule *rule, struct writer *request)
{
    while (rule->harm == HARM_HOLD && !relay.is_released)
        clock_sleep_ms(1);
    if (rule->harm == HARM_CORRUPT)
        request->data[request->size - 1] ^= 1;

    if (rule->harm == HARM_DELAY)
        request = atomic_exchange(&relay.delayed, request);
    else if (rule->status)
        answer(fd, rule->status, 0, rule->body);
    else if (rule->harm == HARM_TRICKLE)
        answer(fd, "200 OK", 60, rule->body);
    else
        forward(request, rule->harm == HARM_LOSE_REPLY ? -1 : fd);
    free_request(request);
}

static void *serve(void *arg)
{
    int fd = (int)(intptr_t)arg;
    struct writer *request = calloc(1, sizeof *request);
    char head[8192] = "";

    struct rule *rule = read_head(fd, head, sizeof head) ? find_rule(head) : NULL;
    if (text_starts_with(head, "POST") && strstr(head, "uploadId=")) {
        struct writer *delayed = atomic_exchange(&relay.delayed, NULL);
        if (delayed)
            forward(delayed, -1);
        free_request(delayed);
    }
    while (rule && rule->harm == HARM_STALL && !relay.is_released)
        clock_sleep_ms(1);
    if (rule && read_request(fd, head, rule->harm == HARM_CRAWL, request))
        treat(fd, rule, request);
    else
        free_request(request);
    if (rule)
        rule->ended++;
    close(fd);
    return NULL;
}

static void *accept_all(void *arg)
{
    struct error err;

    for (int fd; (fd = accept(relay.listener, NULL, NULL)) >= 0; relay.thread_count++)
        if (relay.thread_count == CONNECTIONS_MAX ||
            thread_start(&relay.threads[relay.thread_count], "relay", serve, (void *)(intptr_t)fd,
                         &err) < 0)
            abort();
    return NULL;
}

const char *relay_start(struct rule *rules)
{
    const char *port = strrchr(require_env("WARMFS_TEST_S3_ENDPOINT"), ':') + 1;
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    const int window = 64 * KIB; /* so that a sender feels a crawl */
    socklen_t size = sizeof address;
    struct error err;

    relay.rules = rules;
    relay.minio = address;
    relay.minio.sin_port = htons((uint16_t)strtoul(port, NULL, 10));
    relay.listener = socket(AF_INET, SOCK_STREAM, 0);
    cr_assert(setsockopt(relay.listener, SOL_SOCKET, SO_RCVBUF, &window, sizeof window) == 0 &&
              bind(relay.listener, (struct sockaddr *)&address, size) == 0 &&
              getsockname(relay.listener, (struct sockaddr *)&address, &size) == 0 &&
              listen(relay.listener, 64) == 0);
    assert_ok(thread_start(&relay.acceptor, "relay", accept_all, NULL, &err), err);
    return path_in("http:/", "127.0.0.1:%u", ntohs(address.sin_port));
}

void relay_release(void)
{
    relay.is_released = true;
}

void relay_stop(void)
{
    relay_release();
    shutdown(relay.listener, SHUT_RDWR);
    pthread_join(relay.acceptor, NULL);
    for (size_t i = 0; i < relay.thread_count; i++)
        pthread_join(relay.threads[i], NULL);
    close(relay.listener);
    free_request(relay.delayed);
}
