#include "fs/challenges.h"

#include <sys/random.h>

#include "base/clock.h"

/* So that no signature of a question is one of a worker's handshake. */
#define PURPOSE "warmfs control question 1"

void challenges_init(struct challenges *challenges)
{
    *challenges = (struct challenges){PTHREAD_MUTEX_INITIALIZER};
}

static struct challenge *find_place(struct challenges *challenges, uid_t uid)
{
    struct challenge *oldest = challenges->open;
    struct challenge *oldest_own = NULL;
    unsigned own = 0;

    for (struct challenge *at = challenges->open; at < challenges->open + CHALLENGES_MAX; at++) {
        if (at->issued_ns < oldest->issued_ns)
            oldest = at;
        if (at->issued_ns == 0 || at->asker.uid != uid)
            continue;
        if (own++ == 0 || at->issued_ns < oldest_own->issued_ns)
            oldest_own = at;
    }
    return own >= CHALLENGES_PER_USER ? oldest_own : oldest;
}

uint64_t challenges_issue(struct challenges *challenges, struct challenged asker, int64_t now_ns)
{
    uint64_t nonce;

    if (getentropy(&nonce, sizeof nonce) < 0)
        return 0;
    nonce = nonce >> 1 | 1;
    pthread_mutex_lock(&challenges->lock);
    *find_place(challenges, asker.uid) = (struct challenge){nonce, asker, now_ns};
    pthread_mutex_unlock(&challenges->lock);
    return nonce;
}

bool challenges_redeem(struct challenges *challenges, uint64_t nonce, struct challenged asker,
                       int64_t now_ns)
{
    bool is_good = false;

    pthread_mutex_lock(&challenges->lock);
    for (struct challenge *at = challenges->open; at < challenges->open + CHALLENGES_MAX; at++) {
        if (at->issued_ns != 0 && at->nonce == nonce && at->asker.uid == asker.uid &&
            at->asker.thread == asker.thread && at->asker.ino == asker.ino) {
            is_good = now_ns - at->issued_ns < CHALLENGE_LIFE_MS * NS_PER_MS;
            *at = (struct challenge){0};
        }
    }
    pthread_mutex_unlock(&challenges->lock);
    return is_good;
}

static struct writer encode(const struct signed_question *asked)
{
    struct writer text = {0};

    put_string(&text, PURPOSE);
    put_u64(&text, asked->nonce);
    put_u64(&text, asked->device);
    put_u8(&text, asked->question);
    if (asked->fields.left > 0)
        put_bytes(&text, asked->fields.next, asked->fields.left);
    return text;
}

bool question_sign(const struct signed_question *asked, const struct keyring *keys,
                   uint8_t signature[SIGNATURE_BYTES])
{
    struct writer text = encode(asked);
    bool is_done = !text.failed && keyring_sign(keys, 0, text.data, text.size, signature);

    writer_free(&text);
    return is_done;
}

bool question_verify(const struct signed_question *asked, const struct keyring *keys,
                     const uint8_t signature[SIGNATURE_BYTES])
{
    struct writer text = encode(asked);
    bool is_good = !text.failed && keyring_verify(keys, text.data, text.size, signature) >= 0;

    writer_free(&text);
    return is_good;
}
