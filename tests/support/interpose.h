/* For a function of the test program's that stands in for a library's, in every library. */
#pragma once

#include <dlfcn.h>

/* The function that it hides. */
#define NEXT(name)                              \
    ({                                          \
        static __typeof__(name) *_Atomic next_; \
        if (!next_)                             \
            next_ = dlsym(RTLD_NEXT, #name);    \
        (__typeof__(name) *)next_;              \
    })
