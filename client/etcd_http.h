/*
 * JSON over HTTP to one server of etcd: one call at a time, beside one stream. For one thread.
 *
 * -EHOSTUNREACH means that another try or another server may do better, and -EKEYEXPIRED that a new
 * token may. Anything else is a refusal.
 */
#pragma once

#include <jansson.h>

#include "client/members_finder.h"

struct etcd_http;

struct etcd_request {
    const char *server; /* HOST:PORT, as its certificate has it */
    union address address;
    const char *path; /* below /v3/ */
    const json_t *body;
    const char *token;   /* or NULL */
    bool new_connection; /* so that certificates are read again */
    bool parting;        /* it is made although the config says to stop */
    int64_t timeout_ms;
};

int etcd_http_create(const struct finder_config *config, struct etcd_http **out, struct error *err);

/* NULL is allowed. */
void etcd_http_destroy(struct etcd_http *http);

/* The caller releases `*reply`. */
int etcd_http_call(struct etcd_http *http, const struct etcd_request *request, json_t **reply,
                   struct error *err);

/* This host's address, in numbers, in the last call that was answered. */
const char *etcd_http_local_host(const struct etcd_http *http);

/* Replaces the stream. The timeout is for its first message. */
int etcd_http_open_stream(struct etcd_http *http, const struct etcd_request *request,
                          struct error *err);

/* Never waits: `*message` is NULL if none has come. The stream's end is an error. */
int etcd_http_read_stream(struct etcd_http *http, json_t **message, struct error *err);

void etcd_http_close_stream(struct etcd_http *http);

/* Sleeps until the stream or the config's wake_fd has something. */
void etcd_http_wait(struct etcd_http *http, int timeout_ms);
