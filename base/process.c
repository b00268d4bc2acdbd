#include "base/process.h"

static _Atomic bool has_begun;

void process_become_guest(void)
{
    has_begun = true;
}

bool process_is_guest(void)
{
    return has_begun;
}
