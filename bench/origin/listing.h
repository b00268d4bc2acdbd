/* The simulated origin's listings. Each is text for free(), or NULL without memory. */
#pragma once

#include "bench/origin/dataset.h"

/* Nothing in a dataset ever changes. */
#define ORIGIN_MODIFIED "Mon, 01 Jan 2024 00:00:00 GMT"

#define ORIGIN_TAG_BYTES 48

/* A file's ETag, with its quotes. As with nginx, it follows from what the JSON index gives. */
void origin_tag(char out[ORIGIN_TAG_BYTES], const struct dataset_node *file);

/* In the format of nginx's `autoindex_format json`. */
char *origin_list_json(const struct dataset *dataset, const struct dataset_node *folder);

/* A page of ListObjectsV2, for a prefix that is a whole folder and with "/" as the delimiter. */
char *origin_list_s3(const struct dataset *dataset, const char *query);
