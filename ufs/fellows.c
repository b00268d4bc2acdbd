#include "ufs/fellows.h"

#include "base/file_ref.h"
#include "base/util.h"

#define SLOWER_BY 4
#define WAIT_MS_MIN INT64_C(200)
#define SMOOTHING 8

/* In the long run at most one GET in this many is raced, with a few at once at the start. */
#define GETS_PER_RACE 100
#define RACES_AT_ONCE 2

/* And never more than this share of the bytes, so that many workers' first races do not add up. */
#define BYTES_PER_RACED_BYTE 25
#define RACED_BYTES_FREE (64 * KIB)

/* Up to 64 KiB, 256 KiB, 1 MiB, and a block. */
static int class_of(uint64_t bytes)
{
    int class = 0;

    for (uint64_t limit = 64 * KIB; bytes > limit && class < FELLOWS_CLASSES - 1; limit *= 4)
        class += 1;
    return class;
}

void fellows_note(struct fellows *fellows, uint64_t bytes, int64_t began_ms, int64_t now_ms)
{
    typeof(&fellows->classes[0]) class = &fellows->classes[class_of(bytes)];
    int64_t took_us = (now_ms - began_ms) * 1000;
    int64_t usual_us = class->usual_us;

    class->usual_us = usual_us == 0 ? took_us : usual_us + (took_us - usual_us) / SMOOTHING;
    if (began_ms > class->latest_began_ms)
        class->latest_began_ms = began_ms;
    fellows->fetched_bytes += bytes;
    if (fellows->debt > 0)
        fellows->debt--;
}

static int64_t patience_ms(const struct fellows *fellows, uint64_t bytes)
{
    int64_t usual_us = fellows->classes[class_of(bytes)].usual_us;

    return MAX(SLOWER_BY * usual_us / 1000, WAIT_MS_MIN);
}

int64_t fellows_check_ms(const struct fellows *fellows, uint64_t bytes)
{
    return bytes > BLOCK_BYTES ? 0 : patience_ms(fellows, bytes);
}

bool fellows_allow_race(struct fellows *fellows, uint64_t bytes, int64_t began_ms, int64_t now_ms)
{
    if (now_ms - began_ms < patience_ms(fellows, bytes) ||
        fellows->classes[class_of(bytes)].latest_began_ms < began_ms ||
        fellows->debt > (RACES_AT_ONCE - 1) * GETS_PER_RACE ||
        fellows->raced_bytes + bytes >
            fellows->fetched_bytes / BYTES_PER_RACED_BYTE + RACED_BYTES_FREE)
        return false;
    fellows->raced_bytes += bytes;
    fellows->debt += GETS_PER_RACE;
    return true;
}
