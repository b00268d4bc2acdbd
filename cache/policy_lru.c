#include <stdlib.h>

#include "cache/block.h"
#include "cache/policy.h"

struct policy {
    TAILQ_HEAD(, block) idlest_first;
};

static struct policy *lru_create(void)
{
    struct policy *lru = malloc(sizeof *lru);

    if (lru)
        TAILQ_INIT(&lru->idlest_first);
    return lru;
}

static void lru_destroy(struct policy *lru)
{
    free(lru);
}

static void lru_insert(struct policy *lru, struct block *block)
{
    TAILQ_INSERT_TAIL(&lru->idlest_first, block, policy_link);
}

static void lru_remove(struct policy *lru, struct block *block)
{
    TAILQ_REMOVE(&lru->idlest_first, block, policy_link);
}

static void lru_touch(struct policy *lru, struct block *block)
{
    lru_remove(lru, block);
    lru_insert(lru, block);
}

static struct block *lru_victim(struct policy *lru, struct block *after)
{
    return after ? TAILQ_NEXT(after, policy_link) : TAILQ_FIRST(&lru->idlest_first);
}

const struct policy_ops policy_lru = {
    .name = "lru",
    .create = lru_create,
    .destroy = lru_destroy,
    .insert = lru_insert,
    .touch = lru_touch,
    .remove = lru_remove,
    .victim = lru_victim,
};
