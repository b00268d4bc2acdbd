#include <stdlib.h>

#include "cache/block.h"
#include "cache/policy.h"

struct policy {
    TAILQ_HEAD(, block) idlest_first;
    uint64_t capacity;
    uint64_t uses;
};

static struct policy *lru_create(uint64_t capacity, struct roster *roster)
{
    struct policy *lru = calloc(1, sizeof *lru);

    if (lru) {
        TAILQ_INIT(&lru->idlest_first);
        lru->capacity = capacity;
    }
    return lru;
}

static void lru_destroy(struct policy *lru)
{
    free(lru);
}

static void lru_resize(struct policy *lru, uint64_t capacity)
{
    lru->capacity = capacity;
}

static bool lru_judge(struct policy *lru, struct block *block, const struct want *want)
{
    return true;
}

static void lru_insert(struct policy *lru, struct block *block, const struct want *want)
{
    block->used_at = ++lru->uses;
    TAILQ_INSERT_TAIL(&lru->idlest_first, block, policy_link);
}

static void lru_remove(struct policy *lru, struct block *block, const struct block *successor)
{
    TAILQ_REMOVE(&lru->idlest_first, block, policy_link);
}

static void lru_touch(struct policy *lru, struct block *block, const struct want *want)
{
    lru_remove(lru, block, NULL);
    lru_insert(lru, block, want);
}

static struct block *lru_victim(struct policy *lru, struct block *after)
{
    return after ? TAILQ_NEXT(after, policy_link) : TAILQ_FIRST(&lru->idlest_first);
}

static uint64_t lru_worth(const struct policy *lru, const struct block *block)
{
    return block->used_at;
}

static uint64_t lru_ahead_bytes(const struct policy *lru)
{
    return lru->capacity / 4;
}

const struct policy_ops policy_lru = {
    .create = lru_create,
    .destroy = lru_destroy,
    .resize = lru_resize,
    .judge = lru_judge,
    .insert = lru_insert,
    .touch = lru_touch,
    .remove = lru_remove,
    .victim = lru_victim,
    .worth = lru_worth,
    .ahead_bytes = lru_ahead_bytes,
};
