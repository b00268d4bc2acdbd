#include "base/util.h"

#include "tests/support/support.h"

Test(util, min_and_max_evaluate_each_argument_once)
{
    int falling = 1;
    int rising = 0;

    int greater = MAX(falling--, 0);
    int lesser = MIN(5, MIN(rising++, 1));
    cr_assert(greater == 1 && falling == 0);
    cr_assert(lesser == 0 && rising == 1);
}
