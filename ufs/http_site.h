/* Tells libcurl how a server is reached. */
#pragma once

#include <curl/curl.h>

#include "ufs/http.h"

/* For every handle. `proxy` and `ca_bundle` mean what a site's do. */
void http_configure(CURL *easy, const char *proxy, const char *ca_bundle);

/* That, and what else the site's own transfers need. */
void http_site_configure(CURL *easy, const struct http_site *site);
