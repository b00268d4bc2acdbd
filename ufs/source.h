/* A source: a bucket prefix, web folder or directory, with everything needed to reach it. */
#pragma once

#include "base/options.h"
#include "base/path.h"

enum source_kind { SOURCE_S3, SOURCE_HTTP, SOURCE_LOCAL };

/* How the kinds differ, for code that serves them all. */
struct source_traits {
    bool has_keys;           /* names must be UTF-8, and a slash in front is a part of one */
    bool has_web_names;      /* its URLs are percent-encoded, and may carry a signature */
    bool has_attributes;     /* owners and modes, of its top too, which only the store can tell */
    bool has_dated_versions; /* two changes that are close in time may get one version */
    bool needs_probe;        /* that learns how its versions are made, so no opening goes without */
    bool reads_on_threads;   /* each read in flight takes one, and there are few */
};

const struct source_traits *source_traits(enum source_kind kind);

#define SOURCES_MAX 1024 /* in a process, with those that reloads have removed */
#define SOURCE_REPLICAS_MAX 64
#define SOURCE_TTL_UNSET INT64_C(-1)
#define SOURCE_TTL_DEFAULT_MS INT64_C(300000)

enum addressing_style { ADDRESSING_AUTO, ADDRESSING_PATH, ADDRESSING_VIRTUAL };
enum list_encoding { LIST_ENCODING_AUTO, LIST_ENCODING_URL, LIST_ENCODING_NONE };

/* A string that was not given is NULL. In a source, the paths of files and folders are absolute. */
struct source_settings {
    int64_t metadata_ttl_ms; /* or SOURCE_TTL_UNSET: the worker's, or else the default */
    const char *manifest;
    uint64_t replicas; /* or 0: the worker's, or else 1 */
    bool rw;           /* a mount may change it; a worker never does */

    /* S3. What is not given is found as the AWS CLI finds it. */
    const char *endpoint;
    const char *region;
    const char *profile;
    bool no_sign_request;
    bool requester_pays;
    enum addressing_style addressing_style;
    enum list_encoding list_encoding;

    /* S3 and web folders. */
    const char *ca_bundle;
    const char *proxy;

    /* Web folders. */
    struct strings headers;
    const char *bearer_token_file;

    /* Directories. */
    struct strings link_targets;
};

#define SOURCE_SETTINGS_INIT ((struct source_settings){.metadata_ttl_ms = SOURCE_TTL_UNSET})

void source_settings_free(struct source_settings *settings);

/* Over struct source_settings; no row has a preset. The same names are a sources file's keys. */
extern const struct option_spec source_options[];

/* Read-only for callers; it owns its strings. */
struct source {
    char *name; /* its subdirectory in a mount, or NULL if it is the whole mount */
    enum source_kind kind;
    /*
     * The store's canonical name, which is part of every block's key and so is frozen:
     *   s3://BUCKET            at AWS
     *   s3://BUCKET@ENDPOINT   elsewhere; ENDPOINT is spelt like the next line, then any path
     *   http(s)://HOST[:PORT]  lower case, without the scheme's own port, and never a user name
     *   file://
     */
    char *store;
    char *prefix;         /* a valid path in the store */
    struct strings flags; /* the settings that were given, as "--name=value"; may hold secrets */
    char *working_dir;    /* when it was added, which a daemon leaves; NULL if it had none */
    struct source_settings settings;
};

/* Starts zeroed. */
struct sources {
    struct source *items;
    size_t count;
};

/*
 * Adds the source at `url`, with `flags` ("--name=value", or NULL) as its settings. `name` may be
 * NULL. Only reads the URL and the environment: it reaches no store, and a directory need not
 * exist on this host. One that does and is hung is an error, after a few seconds.
 */
int sources_add(struct sources *sources, const char *name, const char *url,
                const struct strings *flags, struct error *err);

/* Adds a source for each section of an INI file. `flags` apply where a section says nothing. */
int sources_read_file(struct sources *sources, const char *file, const struct strings *flags,
                      struct error *err);

/* Logs each of `flags` that has an effect on no source. Scripts share flags, so none is refused. */
void sources_note_idle_flags(const struct sources *sources, const struct strings *flags);

void sources_free(struct sources *sources);

/* As they were resolved, secrets included. Getting them reads no file and no environment. */
void sources_put(struct writer *writer, const struct sources *sources);
int sources_get(struct reader *reader, struct sources *out, struct error *err);

/* Whether they have the same names, places and flags, in the same order. */
bool sources_equal(const struct sources *one, const struct sources *other);

/* Whether an under-store that was opened for one would do for the other. */
bool source_opens_alike(const struct source *one, const struct source *other);

/* Of the settings that decide which names it shows. No secret goes into it. */
uint64_t source_view_digest(const struct source *source);

/* The length of a leading "scheme://", or 0. */
size_t source_scheme_length(const char *url);

/* The S3 endpoint in its store's name, or NULL. */
const char *source_endpoint(const struct source *source);

/*
 * Whether the store that a mount calls `wanted` may be the one that a worker calls `offered`.
 * A mount on workers need not know their endpoint, so s3://BUCKET matches that bucket anywhere.
 */
bool source_store_matches(const char *wanted, const char *offered);

/* Room for a store and a path with every byte percent-encoded. */
#define SOURCE_URL_MAX (STORE_LENGTH_MAX + 3 * PATH_LENGTH_MAX + 3)

/* Writes `path` of `store` as a user would name it, in a form that sources_add() reads back. */
void source_format_url(char out[SOURCE_URL_MAX], const char *store, const char *path);
