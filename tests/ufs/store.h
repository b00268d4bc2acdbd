/* An opened under-store, with blocking calls, and a way to put files behind it. */
#pragma once

#include "base/thread.h"
#include "tests/support/support.h"
#include "ufs/ufs.h"

enum store_kind { STORE_S3, STORE_HTML, STORE_JSON, STORE_APACHE, STORE_PYTHON, STORE_LOCAL };

struct store {
    enum store_kind kind;
    const char *folder; /* where its files lie on disk; on S3, its URL */
    struct sources sources;
    struct ufs_engine *engine;
    struct ufs *ufs;
    int changes;
};

/* An entry with its own strings. */
struct found {
    char name[NAME_LENGTH_MAX + 1];
    char version[VERSION_LENGTH_MAX + 1];
    uint64_t size;
    uint32_t mode;
};

struct reading {
    struct ufs_read read;
    char path[PATH_LENGTH_MAX + 1];
    uint64_t seed;
    uint64_t received;
    bool wrong; /* a byte that was reported is not the pattern's */
    struct latch done;
};

/* A new folder of a real store, which holds the file "first". */
void store_create(struct store *store, enum store_kind kind);

/* As that. `flag` may be NULL, and so may `via`, an endpoint that leads to the real one. */
void store_create_with(struct store *store, enum store_kind kind, const char *flag,
                       struct ufs_limits limits, const char *via);

/* `flag` may be NULL. store_finish() is due either way. */
int store_open(struct store *store, const char *url, const char *flag, struct ufs_limits limits,
               struct error *err);

void store_finish(struct store *store);

/* Names are from the source's prefix. */
void store_put(struct store *store, const char *name, uint64_t seed, size_t size);
void store_remove(struct store *store, const char *name);

/* A request straight to MinIO. Any query in its URL is canonical. */
struct store_request {
    const char *method, *url;
    const void *body;
    size_t size;
    const char *headers[3];
};

/* Returns the status. `reply` gains the body, or the head of a HEAD, with a NUL after it. */
long store_request(const struct store_request *request, struct writer *reply);
const char *store_url(const struct store *store, const char *name);

int store_stat(struct store *store, const char *name, struct found *out, struct error *err);

/* Every page. Returns how many entries there are, and gives the first `capacity`, by name. */
int store_list(struct store *store, const char *name, struct found *out, size_t capacity,
               struct error *err);

/* Checks each byte against the pattern of `seed` as it is reported. */
void reading_start(struct reading *reading, struct store *store, const char *name,
                   const struct found *file, uint64_t seed, uint64_t offset, uint64_t length);
int reading_finish(struct reading *reading, struct error *err);

/* Both in one. */
int store_read(struct store *store, const char *name, const struct found *file, uint64_t seed,
               uint64_t offset, uint64_t length, struct error *err);
