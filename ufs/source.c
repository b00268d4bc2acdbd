/* Makes sources of what users call them, with a canonical store and prefix, and compares them. */
#include "ufs/source.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/text.h"
#include "ufs/local_resolve.h"
#include "ufs/s3_endpoint.h"
#include "ufs/source_flags.h"
#include "ufs/url.h"
#include "ufs/web.h"

#define S3_SCHEME "s3://"
#define LOCAL_STORE "file://"

const struct source_traits *source_traits(enum source_kind kind)
{
    static const struct source_traits traits[] = {
        [SOURCE_S3] = {.has_keys = true},
        [SOURCE_HTTP] = {.has_web_names = true, .has_dated_versions = true, .needs_probe = true},
        [SOURCE_LOCAL] = {.has_attributes = true, .reads_on_threads = true},
    };

    return &traits[kind];
}

/* Takes `text` as the prefix, without the slashes that people put at its ends or double. */
static int set_prefix(struct source *source, const char *text, struct error *err)
{
    char *out = malloc(strlen(text) + 1);

    if (!out)
        return error_no_memory(err);
    source->prefix = out;
    for (const char *at = text; *at; at++) {
        bool parts_names = out > source->prefix && at[1] != '/' && at[1] != '\0';
        if (*at != '/' || parts_names)
            *out++ = *at;
    }
    *out = '\0';
    if (!path_is_valid(source->prefix))
        return error_set(err, -EINVAL,
                         "its path may not hold \".\", \"..\" or a name over %d bytes, or be over "
                         "%d bytes in all",
                         NAME_LENGTH_MAX, PATH_LENGTH_MAX);
    return 0;
}

static int set_s3_store(struct source *source, const char *bucket, int bucket_length,
                        const char *endpoint, struct error *err)
{
    struct web_address address;
    int length;

    if (!endpoint) {
        length = asprintf(&source->store, S3_SCHEME "%.*s", bucket_length, bucket);
    } else {
        if (url_parse(endpoint, &address, err) < 0)
            return error_wrap(err, "its endpoint");
        int path_length = (int)strlen(address.rest);
        while (path_length > 0 && address.rest[path_length - 1] == '/')
            path_length--;
        if (strpbrk(address.rest, "?# "))
            return error_set(err, -EINVAL, "its endpoint may not hold a space, ? or #");
        length = asprintf(&source->store, S3_SCHEME "%.*s@%s%.*s", bucket_length, bucket,
                          address.origin, path_length, address.rest);
    }
    if (length < 0) {
        source->store = NULL;
        return error_no_memory(err);
    }
    if (length > STORE_LENGTH_MAX)
        return error_set(err, -ENAMETOOLONG, "its bucket and endpoint are over %d bytes",
                         STORE_LENGTH_MAX);
    return 0;
}

/* As with the AWS CLI, the key in an s3:// URL is literal: it has no escapes. */
static int parse_s3(struct source *source, const char *bucket, struct error *err)
{
    int length = (int)strcspn(bucket, "/");

    source->kind = SOURCE_S3;
    if (length == 0)
        return error_set(err, -EINVAL, "it names no bucket; write s3://BUCKET/PREFIX");
    for (int i = 0; i < length; i++) {
        bool punctuation = i > 0 && strchr(".-_", bucket[i]);
        if (!isalnum((unsigned char)bucket[i]) && !punctuation)
            return error_set(err, -EINVAL,
                             "a bucket's name has only letters, digits and \".-_\"; give a server "
                             "with --endpoint");
    }
    char *endpoint;
    int rc = s3_endpoint_find(&source->settings, &endpoint, err);
    if (rc == 0)
        rc = set_s3_store(source, bucket, length, endpoint, err);
    free(endpoint);
    return rc < 0 ? rc : set_prefix(source, bucket + length, err);
}

static int parse_http(struct source *source, const char *url, struct error *err)
{
    struct web_address address;

    source->kind = SOURCE_HTTP;
    int rc = url_parse(url, &address, err);
    if (rc < 0)
        return rc;
    if (strchr(address.rest, '?'))
        return error_set(err, -EINVAL, "a web folder's URL has no query; write a ? as %%3F");

    source->store = strdup(address.origin);
    char *path = strndup(address.rest, strcspn(address.rest, "#"));
    if (!source->store || !path)
        rc = error_no_memory(err);
    else if (!url_decode(path, false))
        rc = error_set(err, -EINVAL, "its path holds %%00");
    else
        rc = set_prefix(source, path, err);
    free(path);
    return rc < 0 ? rc : web_check_headers(&source->settings, err);
}

/* A directory that exists here goes by its real path, so that every way to name it agrees. */
static int parse_local(struct source *source, const char *path, struct error *err)
{
    char real[PATH_MAX];

    source->kind = SOURCE_LOCAL;
    source->store = strdup(LOCAL_STORE);
    if (!source->store)
        return error_no_memory(err);
    int rc = local_resolve(path, real, err);
    if (rc == 0)
        return set_prefix(source, real, err);
    if (rc == -EIO)
        return rc;
    if (path[0] == '/')
        return set_prefix(source, path, err);
    return error_sys(err, rc, "it is not an s3://, http:// or https:// URL, nor a directory");
}

size_t source_scheme_length(const char *url)
{
    size_t length = 0;

    while (isalnum((unsigned char)url[length]) || url[length] == '+' || url[length] == '-')
        length++;
    return text_starts_with(url + length, "://") ? length + 3 : 0;
}

static int parse_url(struct source *source, const char *url, struct error *err)
{
    size_t length = source_scheme_length(url);

    if (*url == '\0')
        return error_set(err, -EINVAL, "it is empty");
    if (length == 0 || strncasecmp(url, LOCAL_STORE, length) == 0)
        return parse_local(source, url + length, err);
    if (strncasecmp(url, S3_SCHEME, length) == 0)
        return parse_s3(source, url + length, err);
    if (strncasecmp(url, "http://", length) == 0 || strncasecmp(url, "https://", length) == 0)
        return parse_http(source, url, err);
    return error_set(err, -EINVAL,
                     "the scheme %.*s is unknown; use s3://, http://, https:// or a directory",
                     (int)length, url);
}

/* libcurl's own complaint would quote the address, password and all. */
static int check_proxy(const char *proxy, struct error *err)
{
    static const char *const schemes[] = {"http://",    "https://",  "socks://",  "socks4://",
                                          "socks4a://", "socks5://", "socks5h://"};
    size_t length = source_scheme_length(proxy);
    bool is_known = length == 0;
    CURLU *url = curl_url();

    if (!url)
        return error_no_memory(err);
    for (size_t i = 0; i < ARRAY_SIZE(schemes); i++)
        is_known = is_known || strncasecmp(proxy, schemes[i], length) == 0;
    CURLUcode code =
        curl_url_set(url, CURLUPART_URL, proxy, CURLU_NON_SUPPORT_SCHEME | CURLU_GUESS_SCHEME);
    curl_url_cleanup(url);
    if (!is_known || code != CURLUE_OK)
        return error_set(err, -EINVAL,
                         "--proxy is none, or http://, https:// or socks5:// and then "
                         "[USER:PASSWORD@]HOST:PORT, with the password percent-encoded");
    return 0;
}

/* The settings borrow from the source's own copy of the flags. */
static int apply_flags(struct source *source, const struct strings *flags, struct error *err)
{
    const struct option_group groups[] = {{.specs = source_options, .values = &source->settings},
                                          {0}};
    struct strings operands = {0};
    int rc = 0;

    for (size_t i = 0; flags && i < flags->count && rc == 0; i++)
        rc = source_flag_add(&source->flags, flags->items[i], NULL, err);
    if (rc == 0 && source->flags.count > 0)
        rc = options_parse(groups, source->flags.items, &operands, err);
    if (rc > 0 || operands.count > 0)
        rc = error_set(err, -EINVAL, "a setting is written --name=value");
    strings_free(&operands);
    return rc == 0 && source->settings.proxy ? check_proxy(source->settings.proxy, err) : rc;
}

static void source_free(struct source *source)
{
    free(source->name);
    free(source->store);
    free(source->prefix);
    free(source->working_dir);
    strings_free(&source->flags);
    source_settings_free(&source->settings);
}

static int append(struct sources *sources, const struct source *source, struct error *err)
{
    struct source *items = reallocarray(sources->items, sources->count + 1, sizeof *items);

    if (!items)
        return error_no_memory(err);
    items[sources->count++] = *source;
    sources->items = items;
    return 0;
}

/* Names the source in an error, leaving out what may be a password or a signed query. */
static int blame(const char *url, struct error *err)
{
    int scheme = (int)source_scheme_length(url);
    const char *rest = url + scheme;

    if (scheme == 0)
        return error_wrap(err, "source \"%s\"", url);
    const char *at_sign = url_login_end(rest);
    if (at_sign)
        rest = at_sign + 1;
    return error_wrap(err, "source %.*s%.*s", scheme, url, (int)MIN(strcspn(rest, "?"), 200U),
                      rest);
}

int sources_add(struct sources *sources, const char *name, const char *url,
                const struct strings *flags, struct error *err)
{
    struct source source = {.settings = SOURCE_SETTINGS_INIT, .name = name ? strdup(name) : NULL};

    source.working_dir = getcwd(NULL, 0);
    int rc = name && !source.name ? error_no_memory(err) : apply_flags(&source, flags, err);
    if (rc == 0)
        rc = parse_url(&source, url, err);
    if (rc == 0)
        rc = append(sources, &source, err);
    if (rc == 0)
        return 0;
    source_free(&source);
    return blame(url, err);
}

void sources_note_idle_flags(const struct sources *sources, const struct strings *flags)
{
    for (size_t i = 0; i < flags->count; i++)
        source_flag_note_idle(flags->items[i], NULL, sources->items, sources->count);
}

void sources_free(struct sources *sources)
{
    for (size_t i = 0; i < sources->count; i++)
        source_free(&sources->items[i]);
    free(sources->items);
    *sources = (struct sources){0};
}

void sources_put(struct writer *writer, const struct sources *sources)
{
    put_u32(writer, (uint32_t)sources->count);
    for (size_t i = 0; i < sources->count; i++) {
        const struct source *source = &sources->items[i];

        put_u8(writer, (uint8_t)source->kind);
        put_string(writer, source->name ?: "");
        put_string(writer, source->store);
        put_string(writer, source->prefix);
        put_string(writer, source->working_dir ?: "");
        strings_put(writer, &source->flags);
    }
}

static int get_source(struct reader *reader, struct source *source, struct error *err)
{
    const uint8_t kind = get_u8(reader);
    const char *name = get_string(reader, NAME_LENGTH_MAX);
    struct strings flags = {0};

    source->kind = kind;
    source->name = *name ? strdup(name) : NULL;
    source->store = strdup(get_string(reader, STORE_LENGTH_MAX));
    source->prefix = strdup(get_string(reader, PATH_LENGTH_MAX));
    const char *folder = get_string(reader, UINT16_MAX);
    source->working_dir = *folder ? strdup(folder) : NULL;
    if ((*name && !source->name) || !source->store || !source->prefix ||
        (*folder && !source->working_dir))
        return error_no_memory(err);
    int rc = strings_get(reader, &flags, err);
    if (rc == 0 && (reader->failed || kind > SOURCE_LOCAL || !path_is_valid(source->prefix)))
        rc = error_set(err, -EPROTO, "a source's record is malformed");
    if (rc == 0)
        rc = apply_flags(source, &flags, err);
    strings_free(&flags);
    return rc;
}

int sources_get(struct reader *reader, struct sources *out, struct error *err)
{
    for (uint32_t left = get_u32(reader); left > 0; left--) {
        struct source source = {.settings = SOURCE_SETTINGS_INIT};

        if (get_source(reader, &source, err) < 0 || append(out, &source, err) < 0) {
            source_free(&source);
            return err->code;
        }
    }
    return 0;
}

/* The index of the first flag from `index` that matters to an under-store. */
static size_t skip_cache_flags(const struct strings *flags, size_t index)
{
    while (index < flags->count && (text_starts_with(flags->items[index], "--metadata-ttl=") ||
                                    text_starts_with(flags->items[index], "--replicas=")))
        index++;
    return index;
}

bool source_opens_alike(const struct source *one, const struct source *other)
{
    if (strcmp(one->store, other->store) != 0 || strcmp(one->prefix, other->prefix) != 0)
        return false;
    for (size_t i = 0, k = 0;; i++, k++) {
        i = skip_cache_flags(&one->flags, i);
        k = skip_cache_flags(&other->flags, k);
        if (i == one->flags.count || k == other->flags.count)
            return i == one->flags.count && k == other->flags.count;
        if (strcmp(one->flags.items[i], other->flags.items[k]) != 0)
            return false;
    }
}

bool sources_equal(const struct sources *one, const struct sources *other)
{
    bool is_equal = one->count == other->count;

    for (size_t i = 0; is_equal && i < one->count; i++) {
        const struct source *a = &one->items[i];
        const struct source *b = &other->items[i];

        is_equal = strcmp(a->name ? a->name : "", b->name ? b->name : "") == 0 &&
                   source_opens_alike(a, b) && a->settings.replicas == b->settings.replicas &&
                   a->settings.metadata_ttl_ms == b->settings.metadata_ttl_ms;
    }
    return is_equal;
}

uint64_t source_view_digest(const struct source *source)
{
    const struct source_settings *settings = &source->settings;
    bool is_web = source->kind == SOURCE_HTTP;
    uint64_t digest =
        (settings->manifest ? 1U : 0) + (is_web && settings->bearer_token_file ? 2U : 0);

    for (size_t i = 0; is_web && i < settings->headers.count; i++)
        digest += XXH3_64bits(settings->headers.items[i], strcspn(settings->headers.items[i], ":"));
    for (size_t i = 0; source->kind == SOURCE_LOCAL && i < settings->link_targets.count; i++)
        digest +=
            XXH3_64bits(settings->link_targets.items[i], strlen(settings->link_targets.items[i]));
    return digest;
}

const char *source_endpoint(const struct source *source)
{
    const char *at_sign = strchr(source->store, '@');

    return at_sign ? at_sign + 1 : NULL;
}

bool source_store_matches(const char *wanted, const char *offered)
{
    size_t length = strlen(wanted);

    if (strncmp(wanted, offered, length) != 0)
        return false;
    return offered[length] == '\0' ||
           (offered[length] == '@' && text_starts_with(wanted, S3_SCHEME) && !strchr(wanted, '@'));
}

void source_format_url(char out[SOURCE_URL_MAX], const char *store, const char *path)
{
    if (strcmp(store, LOCAL_STORE) == 0) {
        (void)snprintf(out, SOURCE_URL_MAX, "/%s", path);
    } else if (text_starts_with(store, S3_SCHEME)) {
        (void)snprintf(out, SOURCE_URL_MAX, "%.*s%s%s", (int)strcspn(store, "@"), store,
                       *path ? "/" : "", path);
    } else {
        struct writer writer = writer_over(out, SOURCE_URL_MAX - 1);
        url_put(&writer, store);
        url_put(&writer, "/");
        url_put_encoded(&writer, path, "/");
        out[writer.size] = '\0';
    }
}
