#include "base/spelling.h"

#include <ctype.h>
#include <string.h>

#include "base/util.h"

struct spelling spelling_of(const char *typed, size_t length)
{
    struct spelling spelling = {.distance = SIZE_MAX};

    for (size_t i = 0; i < MIN(length, (size_t)SPELLING_LENGTH_MAX); i++)
        spelling.typed[i] = (char)(typed[i] == '_' ? '-' : tolower((unsigned char)typed[i]));
    return spelling;
}

static size_t edit_distance(const char *typed, const char *known)
{
    size_t length = strlen(typed);
    size_t row[SPELLING_LENGTH_MAX + 1];

    for (size_t i = 0; i <= length; i++)
        row[i] = i;
    for (; *known; known++) {
        size_t diagonal = row[0]++;

        for (size_t i = 1; i <= length; i++) {
            size_t replaced = diagonal + (typed[i - 1] != *known);

            diagonal = row[i];
            row[i] = MIN(replaced, MIN(row[i], row[i - 1]) + 1);
        }
    }
    return row[length];
}

bool spelling_offer(struct spelling *spelling, const char *known)
{
    size_t distance = spelling->distance > 0 ? edit_distance(spelling->typed, known) : 0;

    if (distance >= spelling->distance)
        return false;
    spelling->nearest = known;
    spelling->distance = distance;
    return true;
}

bool spelling_is_near(const struct spelling *spelling)
{
    return spelling->distance <= strlen(spelling->typed) / 3 + 1;
}
