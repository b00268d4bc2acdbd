/* Small macros that every folder uses. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

/* Its MIN and MAX evaluate an argument twice, and a clock or an atomic may move in between. */
#undef MIN
#undef MAX
#define MIN(a, b) PICK(a, <, b, __COUNTER__)
#define MAX(a, b) PICK(a, >, b, __COUNTER__)
#define PICK(a, relation, b, number) PICK_NUMBERED(a, relation, b, number)
#define PICK_NUMBERED(a, relation, b, number)                                   \
    ({                                                                          \
        const __auto_type left_##number = (a);                                  \
        const __auto_type right_##number = (b);                                 \
        left_##number relation right_##number ? left_##number : right_##number; \
    })

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

static inline uint64_t round_down(uint64_t value, uint64_t unit)
{
    return value - value % unit;
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return round_down(value + unit - 1, unit);
}

static inline uint64_t clamp(uint64_t value, uint64_t low, uint64_t high)
{
    return MIN(MAX(value, low), high);
}
