/* The pieces of URLs: percent-encoding, and one spelling for each web address. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "base/path.h"

/* Appends `text` as it is, without its NUL. */
void url_put(struct writer *out, const char *text);

/* Appends `text` with all but letters, digits, "-._~" and the bytes of `keep` as %XX. */
void url_put_encoded(struct writer *out, const char *text, const char *keep);

/* Appends NAME=VALUE to a query or a form, with the value encoded. Nothing if `value` is NULL. */
void url_put_parameter(struct writer *out, const char *name, const char *value);

/*
 * Decodes %XX in place. A % that begins no escape stands for itself, as it does in browsers.
 * False if the text holds %00.
 */
bool url_decode(char *text, bool plus_is_space);

/* Whether two web addresses have one scheme, host and port. */
bool url_same_origin(const char *url, const char *other);

/* The last part of a URL's path, decoded, and whether a slash follows. "" if it cannot be a name.
 */
bool url_last_name(const char *url, char out[NAME_LENGTH_MAX + 1]);

/*
 * The @ that ends a user name and password in `rest`, which follows a scheme, or NULL. People leave
 * /, ? and # unescaped in a password, and an AWS secret often has a slash. Such a one shows by a
 * colon that no port follows.
 */
const char *url_login_end(const char *rest);

/* An http or https URL, taken apart. */
struct web_address {
    char origin[STORE_LENGTH_MAX + 1]; /* scheme://host[:port], lower case, no default port */
    const char *host;                  /* host[:port], within `origin` */
    const char *rest;                  /* what follows the origin, within the parsed URL */
};

/* Refuses a user name, because a URL is shown in logs and in the mount table. */
int url_parse(const char *url, struct web_address *out, struct error *err);
