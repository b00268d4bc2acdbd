/* What a manifest's records mean: where each file lies in the source, and what is known of it. */
#pragma once

#include "ufs/manifest_table.h"
#include "ufs/source.h"

/* Makes a sealed table of decoded text. -EINVAL names the line and the cure. */
int manifest_parse(const struct source *source, const char *text, struct manifest_table **out,
                   struct error *err);

/* A row's time in seconds since 1970; 0 unless it is such a number, or as in ISO 8601. */
int64_t manifest_parse_time(const char *text);

/*
 * Finds where a URL leads in the source's store, and takes it apart in place. `path` is NULL if it
 * leads elsewhere, and may not be valid. `signature` is the query of a web address, or "".
 */
int manifest_parse_url(const struct source *source, char *url, char **path, const char **signature,
                       struct error *err);

/* Whether `text` begins with "SCHEME://". */
bool manifest_is_url(const char *text);
