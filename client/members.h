/*
 * Who the workers are, as --workers says: a list, a file, DNS or etcd. It only finds addresses;
 * whether a worker answers is the cluster's matter. It has a thread of its own where it needs one.
 */
#pragma once

#include "base/options.h"
#include "transport/address.h"

#define MEMBERS_MAX 16384
#define MEMBER_NAME_LENGTH_MAX 263

struct members;

struct member {
    char name[MEMBER_NAME_LENGTH_MAX + 1]; /* HOST:PORT, as users know it; each name comes once */
    struct addresses addresses;            /* none while its host is not found */
};

/* A string that was not given is NULL. */
struct members_settings {
    const char *workers;
    const char *etcd_ca_file, *etcd_cert_file, *etcd_key_file;
    const char *etcd_user, *etcd_password_file;
};

/* Over struct members_settings. */
extern const struct option_spec members_options[];

/* All that it points to outlives the members. */
struct members_config {
    const struct members_settings *settings;
    const char *working_dir; /* where relative paths in the settings start */
    /* How this process's own worker is reached, for etcd; NULL if it has none. A wildcard stands
     * for this host's address on the route to etcd. */
    const union address *advertised;
    uint64_t worker_id;
    /* The whole list, whenever it differs from the last. One call at a time; it may block briefly.
     */
    void (*changed)(void *owner, const struct member *list, size_t count);
    void *owner;
    bool is_patient; /* nothing that the first attempt meets is a failure */
};

/* Refuses what can be seen to be wrong without reading a file or asking anybody. */
int members_check(const struct members_settings *settings, struct error *err);

/*
 * Makes a first attempt, for a few seconds at most, and calls `changed` if that finds anybody. It
 * fails on a bad file or a refusal by etcd. An etcd or a name server that is out of reach, or a
 * name that is not there yet, is only tried again.
 */
int members_start(const struct members_config *config, struct members **out, struct error *err);

/* Why the list may be short or out of date, as an error; 0 if nothing is amiss. Any thread. */
int members_trouble(struct members *members, struct error *err);

/* Reads its files and asks again now, and waits for that. On failure the members stay. */
int members_reload(struct members *members, struct error *err);

/* Leaves etcd, and frees it, within about a second. No `changed` follows. NULL is allowed. */
void members_stop(struct members *members);

/*
 * The address that --advertise means: ADDRESS, ADDRESS:PORT, a host's name or an INTERFACE, with
 * the port of `listening` if it gives none. With a NULL `advertise`, `listening` itself.
 */
int members_advertised(const char *advertise, const union address *listening, union address *out,
                       struct error *err);
