#include "bench/sorted.h"

#include <stdlib.h>

static int compare_counts(const void *left, const void *right)
{
    return (*(const uint64_t *)left > *(const uint64_t *)right) -
           (*(const uint64_t *)left < *(const uint64_t *)right);
}

static int compare_reals(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

void sorted_make_counts(uint64_t *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_counts);
}

void sorted_make_reals(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_reals);
}

size_t sorted_find_last(const uint64_t *values, size_t count, uint64_t value)
{
    size_t low = 0;

    for (size_t high = count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;

        if (values[middle] <= value)
            low = middle;
        else
            high = middle;
    }
    return low;
}
