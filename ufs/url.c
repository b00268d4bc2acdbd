#include "ufs/url.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static bool is_unreserved(unsigned char byte)
{
    return byte < 0x80 && (isalnum(byte) || strchr("-._~", byte));
}

void url_put(struct writer *out, const char *text)
{
    put_bytes(out, text, strlen(text));
}

void url_put_encoded(struct writer *out, const char *text, const char *keep)
{
    static const char digits[] = "0123456789ABCDEF";

    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (is_unreserved(*at) || strchr(keep, *at)) {
            put_u8(out, *at);
        } else {
            char escape[] = {'%', digits[*at >> 4], digits[*at & 15]};
            put_bytes(out, escape, sizeof escape);
        }
    }
}

void url_put_parameter(struct writer *out, const char *name, const char *value)
{
    if (!value)
        return;
    url_put(out, out->size > 0 ? "&" : "");
    url_put(out, name);
    url_put(out, "=");
    url_put_encoded(out, value, "");
}

static int hex_value(char digit)
{
    if (!isxdigit((unsigned char)digit))
        return -1;
    return digit <= '9' ? digit - '0' : tolower((unsigned char)digit) - 'a' + 10;
}

bool url_decode(char *text, bool plus_is_space)
{
    char *out = text;

    for (const char *at = text; *at; at++) {
        if (*at == '%' && hex_value(at[1]) >= 0 && hex_value(at[2]) >= 0) {
            *out = (char)(hex_value(at[1]) * 16 + hex_value(at[2]));
            if (*out == '\0')
                return false;
            at += 2;
        } else if (*at == '+' && plus_is_space) {
            *out = ' ';
        } else {
            *out = *at;
        }
        out++;
    }
    *out = '\0';
    return true;
}

static void lower(char *out, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        out[i] = (char)tolower((unsigned char)text[i]);
    out[length] = '\0';
}

/* Has libcurl, which will be the one to connect, check `origin` and drop a default port. */
static int respell_origin(char origin[STORE_LENGTH_MAX + 1], struct error *err)
{
    CURLU *parsed = curl_url();
    char *spelt = NULL;

    if (!parsed)
        return error_no_memory(err);
    CURLUcode code = curl_url_set(parsed, CURLUPART_URL, origin, 0);
    if (code == CURLUE_OK)
        code = curl_url_get(parsed, CURLUPART_URL, &spelt, CURLU_NO_DEFAULT_PORT);
    curl_url_cleanup(parsed);
    if (code != CURLUE_OK)
        return error_set(err, -EINVAL, "%s is not a web address: %s", origin,
                         curl_url_strerror(code));
    /* libcurl adds the path "/", and decodes escapes, which may stand for capitals. */
    lower(origin, spelt, MIN(strlen(spelt) - 1, (size_t)STORE_LENGTH_MAX));
    curl_free(spelt);
    return 0;
}

static bool is_port(const char *text, const char *end)
{
    return text < end && text + strspn(text, "0123456789") == end;
}

const char *url_login_end(const char *rest)
{
    size_t length = strcspn(rest, "/?#");
    const char *colon = *rest == '[' ? NULL : memchr(rest, ':', length);

    if (colon && !is_port(colon + 1, rest + length))
        return strrchr(rest, '@');
    return memrchr(rest, '@', length);
}

int url_parse(const char *url, struct web_address *out, struct error *err)
{
    size_t scheme_length = 0;

    if (strncasecmp(url, "http://", 7) == 0)
        scheme_length = 7;
    else if (strncasecmp(url, "https://", 8) == 0)
        scheme_length = 8;
    else
        return error_set(err, -EINVAL, "a web address begins with http:// or https://");

    size_t host_length = strcspn(url + scheme_length, "/?#");
    size_t length = scheme_length + host_length;
    if (url_login_end(url + scheme_length))
        return error_set(err, -EINVAL,
                         "a URL may not hold a user name or password, because URLs are logged");
    if (host_length == 0)
        return error_set(err, -EINVAL, "the URL names no host");
    if (length > STORE_LENGTH_MAX)
        return error_set(err, -ENAMETOOLONG, "the host's name is over %d bytes", STORE_LENGTH_MAX);

    lower(out->origin, url, length);
    out->host = out->origin + scheme_length;
    out->rest = url + length;
    return respell_origin(out->origin, err);
}

bool url_same_origin(const char *url, const char *other)
{
    struct web_address addresses[2];
    struct error ignored;

    return url_parse(url, &addresses[0], &ignored) == 0 &&
           url_parse(other, &addresses[1], &ignored) == 0 &&
           strcmp(addresses[0].origin, addresses[1].origin) == 0;
}

bool url_last_name(const char *url, char out[NAME_LENGTH_MAX + 1])
{
    char last[3 * NAME_LENGTH_MAX + 2];
    size_t end = strcspn(url, "?#");
    bool has_slash = end > 0 && url[end - 1] == '/';

    end -= has_slash;
    const char *slash = memrchr(url, '/', end);
    const char *name = slash ? slash + 1 : url;
    (void)snprintf(last, sizeof last, "%.*s", (int)(url + end - name), name);
    size_t length = url_decode(last, false) && strlen(last) <= NAME_LENGTH_MAX ? strlen(last) : 0;
    memcpy(out, last, length);
    out[length] = '\0';
    return has_slash;
}
