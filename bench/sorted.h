/* Arrays of numbers in rising order. */
#pragma once

#include <stddef.h>
#include <stdint.h>

void sorted_make_counts(uint64_t *values, size_t count);
void sorted_make_reals(double *values, size_t count);

/* The index of the last that is at most `value`, or 0 if none is. */
size_t sorted_find_last(const uint64_t *values, size_t count, uint64_t value);
