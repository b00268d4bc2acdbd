/* Gets a manifest's text from a file, from the source's own store, or from any web server. */
#pragma once

#include "ufs/backend.h"

#define MANIFEST_BYTES_MAX (4 * GIB)

/* What stays as it is when a URL that a user wrote is sent. Spaces and the like are escaped. */
#define MANIFEST_URL_PUNCTUATION "%:/?#[]@!$&'()*+,;=|"

/* Where a manifest lies. Starts zeroed. */
struct manifest_origin {
    char name[512];        /* for messages: without a URL's query */
    const char *path;      /* in the source's store, or NULL if it lies elsewhere */
    const char *signature; /* the query of its URL, if it has a `path` */

    struct ufs *ufs;
    char *location;        /* a file's path or a URL; taken apart if it has a `path` */
    struct http_site site; /* of another server */
    bool was_fetched;
};

/* Tells one state of a manifest from another without its text. "" is like no other. */
struct manifest_stamp {
    char text[VERSION_LENGTH_MAX + 64];
};

/* manifest_origin_free() is due either way. */
int manifest_origin_init(struct manifest_origin *origin, struct ufs *ufs, struct error *err);
void manifest_origin_free(struct manifest_origin *origin);

/*
 * Gives decoded text that the caller frees, and its stamp; or NULL if the manifest still has
 * `stamp`. Blocks, so never on an HTTP thread, and one call at a time.
 */
int manifest_fetch(struct manifest_origin *origin, struct manifest_stamp *stamp, char **text,
                   struct error *err);

/* Asks the back end about a file, and waits. The entry has no name, and borrows `version`. */
int manifest_stat_file(struct ufs *ufs, const char *path, struct entry *entry,
                       char version[VERSION_LENGTH_MAX + 1], struct error *err);
