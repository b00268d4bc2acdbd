/*
 * Calls to an etcd cluster: it stays with one server until that fails, and signs in when it must.
 * For one thread's use. -EHOSTUNREACH is an outage; anything else is a refusal.
 */
#pragma once

#include "client/etcd_http.h"
#include "client/hosts.h"

struct etcd {
    const struct finder_config *config;
    struct hosts servers; /* the owner tends them */
    struct etcd_http *http;
    size_t current; /* counts through every address of every server */
    char *token;
    bool signed_in; /* perhaps with no token, if etcd has no users */
    bool new_connection;
    int64_t parting_ms; /* if not 0, all calls end by then */
};

/* `servers` is a list of hosts. It asks nobody. etcd_free() follows, whatever the result. */
int etcd_init(struct etcd *etcd, const struct finder_config *config, const char *servers,
              struct error *err);
void etcd_free(struct etcd *etcd);

/* Takes over `body`; a NULL one is a lack of memory. The caller releases `*reply`, if it asks. */
int etcd_call(struct etcd *etcd, const char *path, json_t *body, json_t **reply, struct error *err);

/* Opens the stream on the server that answered last, and takes over `body`. */
int etcd_watch(struct etcd *etcd, json_t *body, struct error *err);

/* As etcd_http_read_stream(). */
int etcd_next_change(struct etcd *etcd, json_t **message, struct error *err);

/* A call with the certificates and password as they are now. After a refusal the old token stays.
 */
int etcd_call_afresh(struct etcd *etcd, const char *path, json_t *body, struct error *err);

/* Lets calls be made while stopping, for `limit_ms` in all. */
void etcd_begin_parting(struct etcd *etcd, int64_t limit_ms);

/* The gateway writes 64-bit numbers as strings, and leaves out those that are 0. */
int64_t etcd_number(const json_t *object, const char *field);
json_t *etcd_number_to_json(int64_t number);

/* It writes keys and values in base64. The caller frees the text; NULL if it holds a NUL. */
char *etcd_text(const json_t *object, const char *field);
json_t *etcd_text_to_json(const char *text);
