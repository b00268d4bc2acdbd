/* Reads this process's metrics. */
#pragma once

/*
 * The sum of the series of "warmfs_NAME" that have a label of this value, or with NULL of all. Of a
 * histogram it is the count. Fails the test if there is no such series.
 */
double metric_total(const char *name, const char *label_value);
