#include "cache/history.h"

#include "tests/support/support.h"

TestSuite(history, .init = skip_lone_thread_under_tsan);

static uint64_t count_recalled(const struct history *history, uint64_t first, uint64_t count)
{
    struct recollection ignored;
    uint64_t recalled = 0;

    for (uint64_t hash = first; hash < first + count; hash++)
        recalled += history_recall(history, hash, &ignored);
    return recalled;
}

Test(history, notes_survive_growth_and_the_earlier_tick_errs_on_the_early_side)
{
    struct history history = {0};
    struct recollection found;

    history_note(&history, 7, (struct recollection){5}, 5);
    cr_assert_not(history_recall(&history, 7, &found));
    history_grow(&history, 16);
    history_note(&history, 7, (struct recollection){3000000, 200, 1999999}, 3000000);
    history_note(&history, 0, (struct recollection){9}, 3000000);
    history_grow(&history, 4096);
    cr_assert(history_recall(&history, 7, &found));
    cr_assert(found.tick == 3000000 && found.mark == 200);
    cr_assert(found.earlier <= 1999999 && found.earlier >= 1998000);
    cr_assert(history_recall(&history, 0, &found) && found.earlier == 0);
    history_forget(&history, 7);
    cr_assert_not(history_recall(&history, 7, &found));
    history_free(&history);
}

Test(history, it_is_bounded_and_keeps_the_recent_and_a_sample_of_the_old)
{
    enum { ENTRIES = 4096, NOTES = 100 * ENTRIES };
    struct history history = {0};

    history_grow(&history, 2 * ENTRIES - 1);
    for (uint64_t now = 1; now <= NOTES; now++)
        history_note(&history, now, (struct recollection){now}, now);
    cr_assert_eq(count_recalled(&history, 1, NOTES), ENTRIES);
    cr_assert_geq(count_recalled(&history, NOTES - ENTRIES / 8, ENTRIES / 8),
                  ENTRIES / 8 * 97 / 100);
    cr_assert_geq(count_recalled(&history, NOTES - 10 * ENTRIES, ENTRIES), ENTRIES / 128);
    history_free(&history);
}
