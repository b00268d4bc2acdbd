#include "fs/shelf.h"

#include <string.h>

#include "tests/support/support.h"

enum { OWNER = 1000, STRANGER };

static struct shelf shelf;

static void begin(void)
{
    shelf_init(&shelf);
}

static void end(void)
{
    shelf_clear(&shelf);
}

TestSuite(shelf, .init = begin, .fini = end);

static uint64_t put(uid_t user)
{
    return shelf_put(&shelf, user, strdup("answer"));
}

static bool takes(uint64_t ticket)
{
    char text[16];

    return shelf_take(&shelf, ticket, text, sizeof text) == strlen("answer");
}

Test(shelf, no_user_crowds_out_another)
{
    const uint64_t before = put(OWNER);
    const uint64_t lost = put(STRANGER);

    for (int i = 0; i < 2 * SHELF_PLACES; i++)
        put(STRANGER);
    const uint64_t after = put(OWNER);
    for (int i = 0; i < 2 * SHELF_PLACES; i++)
        put(STRANGER);
    cr_assert(takes(before) && takes(after) && !takes(lost));
}

Test(shelf, answers_that_were_left_behind_make_room_first)
{
    const uint64_t fetched = put(OWNER);

    for (int i = 1; i < SHELF_PLACES; i++)
        put(OWNER);
    cr_assert(takes(fetched));

    const uint64_t first = put(OWNER);
    const uint64_t second = put(OWNER);
    cr_assert(takes(first) && takes(second));
}
