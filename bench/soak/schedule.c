#include "bench/soak/schedule.h"

#include "base/util.h"
#include "bench/files/shuffle.h"

/* Longer than the pause between two retries, or a request could meet one fault after another until
 * its 30 s are over. */
#define ORIGIN_PAUSE_MS_MIN 5000

const char *const fault_names[] = {"kill", "restart", "freeze", "hang", "refuse",
                                   "503",  "cut",     "stall",  NULL};

/* Each is well within what warmfs promises to ride out, even on top of another track's. */
static const struct {
    enum track track;
    enum fault_kind kind;
    int64_t span_ms_max;
} repertoire[] = {
    {TRACK_WORKERS, FAULT_KILL, 3000},   {TRACK_WORKERS, FAULT_RESTART},
    {TRACK_WORKERS, FAULT_FREEZE, 6000}, /* mostly beyond --worker-timeout */
    {TRACK_MOUNTS, FAULT_KILL},          {TRACK_MOUNTS, FAULT_RESTART},
    {TRACK_MOUNTS, FAULT_FREEZE, 3000}, /* never near --hang-timeout */
    {TRACK_MOUNTS, FAULT_HANG},          {TRACK_ORIGIN, FAULT_REFUSE, 6000},
    {TRACK_ORIGIN, FAULT_503, 6000},     {TRACK_ORIGIN, FAULT_CUT, 6000},
    {TRACK_ORIGIN, FAULT_STALL, 12000}, /* at times beyond the 10 s that a connection is given */
};

/* NULL if the track has no processes. */
static const struct role *target_of(enum track track, uint64_t turn)
{
    const struct role *targets[CAST_ROLES];
    size_t count = 0;

    for (const struct role *role = cast_own; role < cast_own + CAST_ROLES; role++)
        if (role->is_hit && track == (role->is_worker ? TRACK_WORKERS : TRACK_MOUNTS))
            targets[count++] = role;
    return count > 0 ? targets[turn % count] : NULL;
}

static int64_t draw_between(uint64_t random, int64_t low, int64_t high)
{
    return low + (int64_t)(random % (uint64_t)(high - low + 1));
}

/* Each round has every kind once, and moves each on to the next target. So a short run sees all. */
bool schedule_fault(const struct schedule *schedule, enum track track, uint64_t number,
                    struct fault *out)
{
    const int64_t interval_ms = schedule->interval_ms;
    const uint64_t seed = shuffle_seed(schedule->seed, track);
    size_t deck[ARRAY_SIZE(repertoire)];
    size_t count = 0;

    for (size_t i = 0; i < ARRAY_SIZE(repertoire); i++)
        if (repertoire[i].track == track && schedule->kinds & 1U << repertoire[i].kind)
            deck[count++] = i;
    if (count == 0)
        return false;

    uint64_t round = number / count;
    uint64_t card = shuffle_at(shuffle_seed(seed, 3 * round), count, number % count);
    int64_t span_ms = MIN(repertoire[deck[card]].span_ms_max, interval_ms);
    *out = (struct fault){
        track, repertoire[deck[card]].kind, target_of(track, seed % CAST_ROLES + round + card),
        draw_between(shuffle_seed(seed, 3 * number + 1), interval_ms / 2, interval_ms * 3 / 2),
        draw_between(shuffle_seed(seed, 3 * number + 2), span_ms / 8, span_ms)};
    if (track == TRACK_ORIGIN && number > 0)
        out->pause_ms = MAX(out->pause_ms, ORIGIN_PAUSE_MS_MIN);
    return true;
}

const char *fault_target(const struct fault *fault)
{
    return fault->role ? fault->role->name : "origin";
}

bool fault_is_fatal(const struct fault *fault)
{
    return fault->kind == FAULT_KILL || fault->kind == FAULT_RESTART || fault->kind == FAULT_HANG;
}
