#include "client/etcd.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"

#define DEFAULT_PORT "2379"
#define SERVERS_PERIOD_MS 10000
#define CALL_LIMIT_MS 2500
/* etcd hashes the password with bcrypt, and all nodes may come at once. */
#define SIGN_IN_LIMIT_MS 5000
#define PASSWORD_BYTES_MAX 4096

int etcd_init(struct etcd *etcd, const struct finder_config *config, const char *servers,
              struct error *err)
{
    struct hostlist list;

    *etcd = (struct etcd){.config = config};
    int rc = hosts_init(&etcd->servers, SERVERS_PERIOD_MS, config->wake_fd, err);
    if (rc == 0)
        rc = hostlist_parse(servers, DEFAULT_PORT, &list, err);
    if (rc == 0)
        rc = hosts_set(&etcd->servers, &list, err);
    return rc < 0 ? rc : etcd_http_create(config, &etcd->http, err);
}

void etcd_free(struct etcd *etcd)
{
    etcd_http_destroy(etcd->http);
    hosts_free(&etcd->servers);
    free(etcd->token);
}

static size_t count_addresses(const struct etcd *etcd)
{
    size_t count = 0;

    for (size_t i = 0; i < etcd->servers.count; i++)
        count += etcd->servers.items[i].count;
    return count;
}

/* For the current server. Some server has an address. */
static struct etcd_request request_for(struct etcd *etcd, const char *path, const json_t *body,
                                       int64_t limit_ms)
{
    const struct host *host = etcd->servers.items;
    size_t index = etcd->current % MAX(count_addresses(etcd), 1);

    for (; index >= host->count; host++)
        index -= host->count;
    return (struct etcd_request){
        .server = host->name,
        .address = host->addresses[index],
        .path = path,
        .body = body,
        .token = etcd->token,
        .new_connection = etcd->new_connection,
        .parting = etcd->parting_ms != 0,
        .timeout_ms = etcd->parting_ms ? etcd->parting_ms - clock_now_ms() : limit_ms,
    };
}

static int read_credentials(const struct finder_config *config, json_t **out, struct error *err)
{
    char *password;

    if (text_read_file(config->password_file, PASSWORD_BYTES_MAX, &password, err) < 0)
        return error_wrap(err, "--etcd-password-file");
    size_t size = strlen(password);
    size_t length = strcspn(password, "\n");
    *out =
        length ? json_pack("{ss ss%}", "name", config->user, "password", password, length) : NULL;
    explicit_bzero(password, size);
    free(password);
    if (!*out)
        return error_set(err, -EINVAL, "the first line of %s is not a password in UTF-8",
                         config->password_file);
    return 0;
}

static int sign_in(struct etcd *etcd, struct error *err)
{
    json_t *body = NULL;
    json_t *reply = NULL;

    int rc = read_credentials(etcd->config, &body, err);
    if (rc < 0)
        return rc;
    struct etcd_request request = request_for(etcd, "auth/authenticate", body, SIGN_IN_LIMIT_MS);
    request.token = NULL;
    rc = etcd_http_call(etcd->http, &request, &reply, err);
    json_decref(body);
    /* That one says that authentication is off, as it is while a cluster is being set up. */
    if (rc < 0 && rc != -ENOTSUP)
        return error_wrap(err, "signing in as %s", etcd->config->user);

    const char *token = json_string_value(json_object_get(reply, "token"));
    free(etcd->token);
    etcd->token = token ? strndup(token, strcspn(token, "\r\n")) : NULL;
    etcd->signed_in = true;
    json_decref(reply);
    return 0;
}

static int call_current(struct etcd *etcd, const char *path, const json_t *body, json_t **reply,
                        struct error *err)
{
    int rc = -EKEYEXPIRED;

    for (int tries = 0; tries < 2 && rc == -EKEYEXPIRED; tries++) {
        if (etcd->config->user && (tries > 0 || !etcd->signed_in) && sign_in(etcd, err) < 0)
            return err->code;
        struct etcd_request request = request_for(etcd, path, body, CALL_LIMIT_MS);
        rc = etcd_http_call(etcd->http, &request, reply, err);
    }
    if (rc == -EKEYEXPIRED) {
        err->code = -EACCES;
        return error_wrap(err, etcd->config->user
                                   ? "it refuses its own token"
                                   : "it wants --etcd-user and --etcd-password-file");
    }
    return rc;
}

static int blame_current(struct etcd *etcd, struct error *err)
{
    return error_wrap(err, "etcd %s", request_for(etcd, NULL, NULL, 0).server);
}

int etcd_call(struct etcd *etcd, const char *path, json_t *body, json_t **reply, struct error *err)
{
    size_t left = count_addresses(etcd);
    json_t *answer = NULL;
    int rc = -EHOSTUNREACH;

    if (!body)
        return error_no_memory(err);
    if (left == 0) {
        if (hosts_trouble(&etcd->servers, err) == 0)
            (void)error_set(err, -EHOSTUNREACH, "its address is not known yet");
        (void)error_wrap(err, "etcd");
    }
    for (; left > 0 && rc == -EHOSTUNREACH; left--) {
        rc = call_current(etcd, path, body, &answer, err);
        if (rc < 0)
            (void)blame_current(etcd, err);
        if (rc == -EHOSTUNREACH) {
            etcd->current++;
            /* A token names a place in etcd's log, and one that has lost its data waits to reach
             * that place before it answers. */
            etcd->signed_in = false;
        }
    }
    json_decref(body);
    if (reply)
        *reply = answer;
    else
        json_decref(answer);
    return rc;
}

int etcd_watch(struct etcd *etcd, json_t *body, struct error *err)
{
    struct etcd_request request = request_for(etcd, "watch", body, CALL_LIMIT_MS);
    int rc = body ? etcd_http_open_stream(etcd->http, &request, err) : error_no_memory(err);

    json_decref(body);
    return rc;
}

int etcd_next_change(struct etcd *etcd, json_t **message, struct error *err)
{
    if (etcd_http_read_stream(etcd->http, message, err) == 0)
        return 0;
    etcd->signed_in = false;
    return blame_current(etcd, err);
}

int etcd_call_afresh(struct etcd *etcd, const char *path, json_t *body, struct error *err)
{
    const bool was_signed_in = etcd->signed_in;

    etcd->signed_in = false;
    etcd->new_connection = true;
    int rc = etcd_call(etcd, path, body, NULL, err);
    etcd->new_connection = false;
    if (rc < 0 && rc != -EHOSTUNREACH)
        etcd->signed_in |= was_signed_in;
    return rc;
}

void etcd_begin_parting(struct etcd *etcd, int64_t limit_ms)
{
    etcd->parting_ms = clock_now_ms() + limit_ms;
}

int64_t etcd_number(const json_t *object, const char *field)
{
    const json_t *value = json_object_get(object, field);
    const char *digits = json_string_value(value);

    return digits ? strtoll(digits, NULL, 10) : json_integer_value(value);
}

json_t *etcd_number_to_json(int64_t number)
{
    return json_sprintf("%" PRId64, number);
}

char *etcd_text(const json_t *object, const char *field)
{
    const char *encoded = json_string_value(json_object_get(object, field));
    size_t length = encoded ? strlen(encoded) : 0;
    char *text = length > 0 && length % 4 == 0 ? calloc(1, length) : NULL;

    if (!text)
        return NULL;
    int size = EVP_DecodeBlock((unsigned char *)text, (const unsigned char *)encoded, (int)length);
    int padding = (encoded[length - 1] == '=') + (encoded[length - 2] == '=');
    if (size - padding == (int)strlen(text))
        return text;
    free(text);
    return NULL;
}

json_t *etcd_text_to_json(const char *text)
{
    size_t length = strlen(text);
    char *encoded = malloc(length / 3 * 4 + 5);

    if (!encoded)
        return NULL;
    (void)EVP_EncodeBlock((unsigned char *)encoded, (const unsigned char *)text, (int)length);
    json_t *string = json_string(encoded);
    free(encoded);
    return string;
}
