/*
 * How another user shows a mount that it holds the mount's key, which is never sent: it asks for a
 * nonce, and signs that together with one question. Any thread.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "base/bytes.h"
#include "transport/keyring.h"

#define CHALLENGES_MAX 256
#define CHALLENGES_PER_USER 32 /* so that nobody crowds out the others */
#define CHALLENGE_LIFE_MS 60000

/* Who has been given a nonce, and at which inode. It is good for nobody else. */
struct challenged {
    uid_t uid;
    pid_t thread;
    uint64_t ino;
};

struct challenges {
    pthread_mutex_t lock;
    struct challenge {
        uint64_t nonce;
        struct challenged asker;
        int64_t issued_ns; /* 0 if the place is free */
    } open[CHALLENGES_MAX];
};

void challenges_init(struct challenges *challenges);

/* A nonce that cannot be guessed, below 2^63; 0 on failure. The oldest makes room. */
uint64_t challenges_issue(struct challenges *challenges, struct challenged asker, int64_t now_ns);

/* True once for each nonce. */
bool challenges_redeem(struct challenges *challenges, uint64_t nonce, struct challenged asker,
                       int64_t now_ns);

/* What is signed. With the device, a filesystem that poses as a mount cannot pass a signature on.
 */
struct signed_question {
    uint64_t nonce;
    dev_t device;
    uint8_t question;
    struct reader fields;
};

/* With the first key. False on failure. */
bool question_sign(const struct signed_question *asked, const struct keyring *keys,
                   uint8_t signature[SIGNATURE_BYTES]);
bool question_verify(const struct signed_question *asked, const struct keyring *keys,
                     const uint8_t signature[SIGNATURE_BYTES]);
