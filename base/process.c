#include "base/process.h"

static _Atomic bool is_guest;

void process_become_guest(void)
{
    is_guest = true;
}

bool process_is_guest(void)
{
    return is_guest;
}
