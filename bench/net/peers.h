/* The far ends of a run: the workers, or else its own nodes, each of which then serves too. */
#pragma once

#include "bench/net/sweeps.h"
#include "bench/run/trial.h"
#include "client/members.h"
#include "transport/channel.h"
#include "transport/testbeds.h"

#define PEER_PATIENCE_MS 5000

struct peer {
    char name[MEMBER_NAME_LENGTH_MAX + 1];    /* as the result shows it */
    char address[MEMBER_NAME_LENGTH_MAX + 1]; /* HOST:PORT, where it opens testbeds */
    struct channel *control;                  /* NULL until it is first needed */
    struct error trouble;                     /* once it is out of reach, it stays so */
};

/* Starts zeroed. */
struct peers {
    struct peer *all;
    unsigned count;
    bool are_nodes; /* in the trial's order */
    const struct keyring *keys;
    int64_t silence_ms;
    struct loop *loop;
    struct pool *pool;

    char own_address[MEMBER_NAME_LENGTH_MAX + 1];
    struct testbeds *testbeds;
    struct server *server;
};

/* The names that --workers stands for just now, between commas. The caller frees them. */
int peers_find_workers(const struct members_settings *settings, char **list, struct error *err);

/*
 * `workers` is such a list. With NULL the nodes meet, to learn where the others serve. All of the
 * arguments outlive the peers, and on failure too peers_close() is due.
 */
int peers_open(struct peers *peers, const char *workers, const struct net_settings *settings,
               const struct keyring *keys, struct trial *trial, struct error *err);

/* Makes no more calls. A node serves on until peers_close(). */
void peers_hang_up(struct peers *peers);
void peers_close(struct peers *peers);

/* Has the point's testbed opened, and says where it listens. */
int peer_open_testbed(struct peers *peers, struct peer *peer, struct testbed_ticket ticket,
                      const struct testbed_terms *terms, char address[MEMBER_NAME_LENGTH_MAX + 1],
                      struct error *err);

/* Connects to a worker itself by RDMA, as a mount with these settings would, and hangs up. */
int peer_try_rdma(const struct peers *peers, const struct peer *peer,
                  const struct rdma_settings *settings, struct error *err);

/* A testbed that does not hear of it closes by itself. */
void peer_close_testbed(struct peer *peer, struct testbed_ticket ticket);

/* Makes one small call and waits for it. If that takes too long, it stops the channel. */
int channel_ask(struct channel *channel, uint16_t op, const struct writer *body,
                struct writer *reply, struct error *err);
