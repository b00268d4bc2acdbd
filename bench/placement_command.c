/* fsbench placement: how evenly the real placement code spreads blocks over a cluster. */
#include <stdlib.h>
#include <xxhash.h>

#include "base/clock.h"
#include "bench/commands.h"
#include "client/members.h"
#include "client/placement.h"

#define PLACEMENT_SCHEMA 1

struct choices {
    uint64_t workers;
    uint64_t blocks_each;
    bool json;
};

struct spread {
    double least, most; /* of a worker's fair share */
    double moved;       /* of all blocks, when one more worker joins */
    double choice_ns;
};

static const struct option_spec options[] = {
    {"workers", OPTION_COUNT, offsetof(struct choices, workers), "N", "1000",
     "workers of equal capacity", .min = 1, .max = MEMBERS_MAX},
    {"blocks", OPTION_COUNT, offsetof(struct choices, blocks_each), "N", "1024",
     "blocks in the dataset for each of them", .min = 1, .max = UINT32_MAX / MEMBERS_MAX},
    {"json", OPTION_SWITCH, offsetof(struct choices, json), NULL, NULL, "print a JSON object"},
    {0},
};

/* `workers` has one more, who joins. `shares` starts zeroed. */
static void place(const struct choices *choices, const struct contender *workers, uint64_t *shares,
                  struct spread *out)
{
    uint64_t total = choices->workers * choices->blocks_each;
    int64_t began_ns = clock_now_ns();
    uint64_t moved = 0;

    for (struct block_id block = {0}; block.index < total; block.index++) {
        uint64_t key = placement_block_key(&block);
        struct rank first;

        placement_rank(key, workers, choices->workers, 0, &first, 1);
        shares[first.index]++;
        moved += placement_score(key, &workers[choices->workers]) < first.score;
    }
    *out = (struct spread){(double)total, 0, (double)moved / (double)total,
                           (double)(clock_now_ns() - began_ns) / (double)total};
    for (uint64_t i = 0; i < choices->workers; i++) {
        double share = (double)shares[i] / (double)choices->blocks_each;

        out->least = MIN(out->least, share);
        out->most = MAX(out->most, share);
    }
}

static void print(const struct choices *choices, const struct spread *spread)
{
    if (choices->json)
        (void)printf("{\"schema\": %d, \"workers\": %ju, \"blocks\": %ju, \"least_share\": %.4f, "
                     "\"most_share\": %.4f, \"moved_share\": %.6f, \"choice_ns\": %.0f}\n",
                     PLACEMENT_SCHEMA, (uintmax_t)choices->workers, (uintmax_t)choices->blocks_each,
                     spread->least, spread->most, spread->moved, spread->choice_ns);
    else
        (void)printf("%ju workers hold %.3f to %.3f times their share of %ju blocks each.\n"
                     "One more takes %.3f%% of the blocks. Placing a block takes %.0f ns.\n",
                     (uintmax_t)choices->workers, spread->least, spread->most,
                     (uintmax_t)choices->blocks_each, 100 * spread->moved, spread->choice_ns);
}

static int measure(const struct choices *choices)
{
    struct contender *workers = calloc(choices->workers + 1, sizeof *workers);
    uint64_t *shares = calloc(choices->workers, sizeof *shares);
    struct spread spread;
    struct error err;

    for (uint64_t i = 0; workers && i <= choices->workers; i++)
        workers[i] = (struct contender){XXH3_64bits(&i, sizeof i), GIB};
    bool has_room = workers && shares;
    if (has_room) {
        place(choices, workers, shares, &spread);
        print(choices, &spread);
    } else {
        error_no_memory(&err);
    }
    free(workers);
    free(shares);
    return has_room ? EXIT_DONE : fail(&err);
}

static int run(const struct command *command, char *const *args)
{
    struct choices choices = {0};
    const struct option_group groups[] = {{"Options", options, &choices}, {0}};
    struct strings operands = {0};

    options_preset(groups);
    int status = command_parse(command, groups, args, &operands);
    if (status == COMMAND_CONTINUE)
        status = operands.count > 0 ? misused("it takes only options") : measure(&choices);
    strings_free(&operands);
    return status;
}

const struct command placement_command = {
    .name = "placement",
    .usage = "  fsbench placement [--workers N] [--blocks N]\n",
    .summary = "Places a dataset on a cluster, by arithmetic alone, and shows how even that is.",
    .run = run,
};
