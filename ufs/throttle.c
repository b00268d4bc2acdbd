/* The figures may race, which moves the limit by a request or two. */
#include "ufs/throttle.h"

#include "base/util.h"

#define LIMIT_MIN 8U
#define LIMIT_LIFTED 1024U
#define HOLD_MAX_S INT64_C(60)
#define CUT_PERIOD_MS 250 /* refusals this close together are of one burst */

bool throttle_enter(struct throttle *throttle)
{
    unsigned limit = throttle->limit;
    unsigned ceiling = throttle->ceiling;
    unsigned running = ++throttle->running;

    if ((limit == 0 || running <= limit) && (ceiling == 0 || running <= ceiling))
        return true;
    throttle->running--;
    return false;
}

void throttle_leave(struct throttle *throttle, long status, int64_t now_ms)
{
    unsigned running = throttle->running--;
    unsigned limit = throttle->limit;

    if (throttle_is_asked(status)) {
        if (now_ms - throttle->cut_ms >= CUT_PERIOD_MS) {
            throttle->cut_ms = now_ms;
            throttle->limit = MAX(MIN(running, limit ? limit : running) / 2, LIMIT_MIN);
        }
    } else if (status > 0 && status < 500) {
        throttle->served_ms = now_ms;
        if (limit > 0)
            throttle->limit = limit < LIMIT_LIFTED ? limit + 1 : 0;
    }
}

void throttle_hold(struct throttle *throttle, int64_t seconds, int64_t now_ms)
{
    throttle->held_until_ms = now_ms + MIN(seconds, HOLD_MAX_S) * 1000;
}
