#include "ufs/http_site.h"

#include <sys/socket.h>
#include <time.h>

int64_t http_site_now_s(const struct http_site *site)
{
    return time(NULL) + site->clock_ahead_s;
}

void http_configure(CURL *easy, const char *proxy, const char *ca_bundle)
{
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "warmfs/" WARMFS_VERSION);
    curl_easy_setopt(easy, CURLOPT_PROXY, proxy);
    if (proxy) /* the environment's exceptions are to its own proxy */
        curl_easy_setopt(easy, CURLOPT_NOPROXY, "");
    if (ca_bundle) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, ca_bundle);
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
}

/*
 * After an ordinary close the kernel goes on sending what it holds. A change that was given up in
 * an outage would then arrive when that ends, and undo a newer one.
 */
static int forbid_lingering(void *none, curl_socket_t socket, curlsocktype purpose)
{
    const struct linger reset = {.l_onoff = 1, .l_linger = 0};

    (void)setsockopt(socket, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    return CURL_SOCKOPT_OK;
}

void http_site_configure(CURL *easy, const struct http_site *site)
{
    http_configure(easy, site->proxy, site->ca_bundle);
    if (site->takes_changes)
        curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, forbid_lingering);
    /* With a folder of certificates too, libcurl would parse its bundle for every connection. */
    if (curl_version_info(CURLVERSION_NOW)->cainfo)
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
}
