/* Headers and tokens are secrets, so no message quotes more than a header's name. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "ufs/manifest.h"
#include "ufs/url.h"
#include "ufs/web.h"

#define TOKEN_FRESH_MS 1000
#define TOKEN_RETRIES 3
#define BEARER "Bearer "

static bool has_control(const char *text)
{
    for (; *text; text++)
        if (iscntrl((unsigned char)*text) && *text != '\t')
            return true;
    return false;
}

static bool is_named(const char *header, const char *name)
{
    return strcspn(header, ":") == strlen(name) && strncasecmp(header, name, strlen(name)) == 0;
}

static int check_header(const struct source_settings *settings, const char *header,
                        struct error *err)
{
    static const char *const ours[] = {
        "Range",          "Accept-Encoding",     "If-Match",
        "If-None-Match",  "If-Modified-Since",   "If-Range",
        "Content-Length", "If-Unmodified-Since", "Transfer-Encoding"};
    int length = 0;

    while (isalnum((unsigned char)header[length]) ||
           (header[length] && strchr("!#$%&'*+-.^_`|~", header[length])))
        length++;
    if (length == 0 || header[length] != ':')
        return error_set(err, -EINVAL, "a --header is written 'NAME: VALUE'");
    if (has_control(header))
        return error_set(err, -EINVAL, "the header %.*s holds a line break or control character",
                         length, header);
    for (size_t i = 0; i < ARRAY_SIZE(ours); i++)
        if (is_named(header, ours[i]))
            return error_set(err, -EINVAL, "the header %s would change which bytes are sent",
                             ours[i]);
    if (settings->bearer_token_file && is_named(header, "Authorization"))
        return error_set(err, -EINVAL,
                         "give an Authorization header or --bearer-token-file, not both");
    return 0;
}

int web_check_headers(const struct source_settings *settings, struct error *err)
{
    for (size_t i = 0; i < settings->headers.count; i++)
        if (check_header(settings, settings->headers.items[i], err) < 0)
            return err->code;
    return 0;
}

/* On failure the last token stays, since the file may be in the middle of being rewritten. */
static int read_token(struct web *web, struct error *err)
{
    const char *file = web->ufs.source->settings.bearer_token_file;
    char *text;

    int rc = text_read_file(file, WEB_TOKEN_LENGTH_MAX, &text, err);
    if (rc < 0)
        return rc;
    size_t size = strlen(text);
    char *token = text_trim(text);
    if (strncasecmp(token, BEARER, strlen(BEARER)) == 0)
        token = text_trim(token + strlen(BEARER));
    if (!*token || has_control(token)) {
        rc = error_set(err, -EINVAL, "%s must hold one token, on one line", file);
    } else {
        pthread_mutex_lock(&web->lock);
        (void)snprintf(web->token, sizeof web->token, "%s", token);
        pthread_mutex_unlock(&web->lock);
    }
    explicit_bzero(text, size);
    free(text);
    return rc;
}

/* One thread reads the file for all. */
static void renew_token(struct web *web, int64_t max_age_ms)
{
    int64_t now_ms = clock_now_ms();
    struct error err;

    pthread_mutex_lock(&web->lock);
    bool is_due = now_ms - web->token_read_ms >= max_age_ms;
    if (is_due)
        web->token_read_ms = now_ms;
    pthread_mutex_unlock(&web->lock);
    if (is_due && read_token(web, &err) < 0)
        log_warn("keeping the last bearer token: %s", err.text);
}

int web_access_open(struct ufs *ufs, struct error *err)
{
    return ufs->source->settings.bearer_token_file ? read_token(web_of(ufs), err) : 0;
}

void web_access_close(struct ufs *ufs)
{
    explicit_bzero(web_of(ufs)->token, sizeof web_of(ufs)->token);
}

void web_address(const struct ufs *ufs, const char *path, bool with_slash,
                 struct http_request *request)
{
    const struct source_settings *settings = &ufs->source->settings;
    struct web *web = web_of(ufs);

    request->follow_redirects = true;
    url_put(&request->url, ufs->source->store);
    url_put(&request->url, "/");
    url_put_encoded(&request->url, path, "/");
    url_put(&request->url, with_slash && *path ? "/" : "");
    if (ufs->manifest)
        manifest_put_signature(ufs->manifest, path, &request->url);
    for (size_t i = 0; i < settings->headers.count; i++)
        http_add_credential(request, "%s", settings->headers.items[i]);
    if (settings->bearer_token_file) {
        renew_token(web, TOKEN_FRESH_MS);
        pthread_mutex_lock(&web->lock);
        http_add_credential(request, "Authorization: " BEARER "%s", web->token);
        pthread_mutex_unlock(&web->lock);
    }
}

int web_refusal(const struct ufs *ufs, struct http_exchange *exchange)
{
    struct error *err = &exchange->error;

    int rc = http_reply_refusal(&exchange->reply, err);
    if (rc == -EACCES && ufs->source->settings.bearer_token_file &&
        exchange->failures < TOKEN_RETRIES) {
        renew_token(web_of(ufs), TOKEN_FRESH_MS / 50);
        return err->code = -EAGAIN;
    }
    if (exchange->reply.status == 401)
        return error_wrap(
            err, "the server wants other credentials; check --header and --bearer-token-file");
    return rc;
}

int web_refuse_detour(struct http_exchange *exchange)
{
    return error_set(&exchange->error, -EACCES,
                     "it redirects to an unrelated page, perhaps to sign in; check --header and "
                     "--bearer-token-file");
}
