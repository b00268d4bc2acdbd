/* Credentials that a service issues: a container's agent, the instance metadata service, and STS.
 */
#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "ufs/aws_xml.h"
#include "ufs/credentials_call.h"
#include "ufs/sigv4.h"
#include "ufs/url.h"

#define ECS_AGENT "169.254.170.2"
#define INSTANCE_SERVICE "http://169.254.169.254"
#define ROLES_PATH "/latest/meta-data/iam/security-credentials/"
#define TOKEN_BYTES_MAX (64 * KIB)

/* Their issuers rotate such files, so they are read for each request. */
static int read_token(const struct provider *provider, const char *file, char **out,
                      struct error *err)
{
    char *path = aws_path(provider->context->folder, file);

    int rc = path ? text_read_file(path, TOKEN_BYTES_MAX, out, err) : error_no_memory(err);
    free(path);
    return rc < 0 ? (err->code = -EIO) : 0; /* a file's mode is no refusal by the issuer */
}

static int add_token(struct call *call, const char *header, char *token, struct error *err)
{
    token = text_trim(token);
    for (const char *at = token; *at; at++)
        if (iscntrl((unsigned char)*at))
            return error_set(err, -EINVAL, "its token holds a line break or control character");
    http_add_header(&call->request, "%s: %s", header, token);
    return 0;
}

/* Begins the call's URL, without a slash at its end. */
static int address_service(struct call *call, const char *endpoint, struct error *err)
{
    struct web_address address;

    if (url_parse(endpoint, &address, err) < 0)
        return error_wrap(err, "its endpoint");
    size_t length = strcspn(address.rest, "?#");
    while (length > 0 && address.rest[length - 1] == '/')
        length--;
    url_put(&call->request.url, address.origin);
    put_bytes(&call->request.url, address.rest, length);
    return 0;
}

bool provider_may_ask_container(const char *url)
{
    static const char *const hosts[] = {ECS_AGENT, "169.254.170.23", "[fd00:ec2::23]", "localhost",
                                        "[::1]"};
    struct web_address address;
    struct error ignored;
    struct in_addr ip;

    if (url_parse(url, &address, &ignored) < 0)
        return false;
    if (text_starts_with(address.origin, "https://"))
        return true;
    char *host = address.origin + strlen("http://");
    char *port = strrchr(host, ':');
    if (port && !strchr(port, ']'))
        *port = '\0';
    for (size_t i = 0; i < ARRAY_SIZE(hosts); i++)
        if (strcmp(host, hosts[i]) == 0)
            return true;
    return inet_pton(AF_INET, host, &ip) == 1 && ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET;
}

int provider_address_container(struct writer *url, struct error *err)
{
    const char *relative = aws_variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *full = aws_variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");

    if (relative && *relative != '/') /* or it would be part of the host's name */
        return error_set(err, -EINVAL, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI must begin with /");
    if (!relative && (!full || !provider_may_ask_container(full)))
        return error_set(err, -EINVAL,
                         "AWS_CONTAINER_CREDENTIALS_FULL_URI must use HTTPS, or name loopback or "
                         "the agent of ECS or EKS");
    url_put(url, relative ? "http://" ECS_AGENT : "");
    url_put(url, relative ? relative : full);
    return 0;
}

int provider_ask_container(const struct provider *provider, struct credentials *out,
                           struct error *err)
{
    const char *token_file = aws_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    const char *given = aws_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN");
    struct call call = {.method = "GET", .is_nearby = true};
    char *token = NULL;

    int rc = provider_address_container(&call.request.url, err);
    if (rc == 0 && token_file)
        rc = read_token(provider, token_file, &token, err);
    else if (rc == 0 && given && !(token = strdup(given)))
        rc = error_no_memory(err);
    if (rc == 0 && token)
        rc = add_token(&call, "Authorization", token, err);
    if (rc == 0)
        rc = call_make(&call, provider->context, err);
    if (rc == 0)
        rc = credentials_from_json(out, CREDENTIALS_OF_METADATA, call.reply.data, call.reply.size,
                                   err);
    secret_free(token);
    call_free(&call);
    return rc;
}

/* Without a `session` it asks for one, as IMDSv2 demands. */
static int call_instance(const struct provider *provider, struct call *call,
                         const struct call *session, const char *role, struct error *err)
{
    const char *endpoint = aws_variable("AWS_EC2_METADATA_SERVICE_ENDPOINT");

    *call = (struct call){
        .method = session ? "GET" : "PUT", .body = session ? NULL : "", .is_nearby = true};
    int rc = address_service(call, endpoint ? endpoint : INSTANCE_SERVICE, err);
    url_put(&call->request.url, session ? ROLES_PATH : "/latest/api/token");
    url_put_encoded(&call->request.url, role, "+=,@");
    if (!session)
        http_add_header(&call->request, "X-aws-ec2-metadata-token-ttl-seconds: 60");
    else if (rc == 0)
        rc = add_token(call, "X-aws-ec2-metadata-token", (char *)session->reply.data, err);
    return rc < 0 ? rc : call_make(call, provider->context, err);
}

int provider_ask_instance(const struct provider *provider, struct credentials *out,
                          struct error *err)
{
    struct call session;
    struct call role = {0};
    struct call keys = {0};

    int rc = call_instance(provider, &session, NULL, "", err);
    if (rc == 0)
        rc = call_instance(provider, &role, &session, "", err);
    if (rc == 0)
        rc = call_instance(provider, &keys, &session, text_trim((char *)role.reply.data), err);
    if (rc == 0)
        rc = credentials_from_json(out, CREDENTIALS_OF_METADATA, keys.reply.data, keys.reply.size,
                                   err);
    else if (session.status != 200 || role.status == 404)
        error_wrap(err,
                   "%s; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, give --profile, or give "
                   "--no-sign-request for a public bucket",
                   role.status == 404 ? "it has none" : "no metadata service (IMDSv2) answers");
    call_free(&session);
    call_free(&role);
    call_free(&keys);
    return rc;
}

static struct writer begin_form(const char *action, const char *role, const char *session)
{
    struct writer form = {0};

    url_put_parameter(&form, "Action", action);
    url_put_parameter(&form, "Version", "2011-06-15");
    url_put_parameter(&form, "RoleArn", role);
    url_put_parameter(&form, "RoleSessionName", session ? session : "warmfs");
    return form;
}

static int read_sts_reply(const struct writer *reply, const char *action, struct credentials *out,
                          struct error *err)
{
    struct {
        char key_id[256], secret[256], token[CALL_REPLY_BYTES_MAX], expiration[64];
    } keys;
    struct xml found;
    char path[128];

    (void)snprintf(path, sizeof path, "%sResponse/%sResult/Credentials", action, action);
    if (!xml_find(xml_over(reply->data, reply->size), path, &found))
        return error_set(err, -EIO, "its answer holds no credentials");
    xml_field(found, "AccessKeyId", keys.key_id, sizeof keys.key_id);
    xml_field(found, "SecretAccessKey", keys.secret, sizeof keys.secret);
    xml_field(found, "SessionToken", keys.token, sizeof keys.token);
    xml_field(found, "Expiration", keys.expiration, sizeof keys.expiration);
    int rc = credentials_set(out, keys.key_id, keys.secret, keys.token, err);
    if (rc == 0)
        out->expires_s = aws_parse_time(keys.expiration);
    explicit_bzero(&keys, sizeof keys);
    return rc;
}

/* Takes the form. It goes unsigned if `signer` is NULL. */
static int call_sts(const struct provider *provider, const char *action, struct writer *form,
                    const struct credentials *signer, struct credentials *out, struct error *err)
{
    const struct provider_context *context = provider->context;
    const char *endpoint = aws_endpoint(&provider->profile, AWS_STS);
    char regional[128];

    (void)snprintf(regional, sizeof regional, "https://sts.%s.%s", context->region,
                   aws_domain(context->region));
    put_u8(form, '\0');
    struct call call = {.method = "POST", .body = (const char *)form->data};
    int rc = form->failed ? error_no_memory(err)
                          : address_service(&call, endpoint ? endpoint : regional, err);
    url_put(&call.request.url, "/");
    if (rc == 0 && signer)
        sigv4_sign(&call.request, &(struct sigv4){.credentials = signer,
                                                  .region = context->region,
                                                  .service = "sts",
                                                  .now_s = http_site_now_s(context->site),
                                                  .body = call.body});
    if (rc == 0)
        rc = call_make(&call, context, err);
    if (rc == 0)
        rc = read_sts_reply(&call.reply, action, out, err);
    call_free(&call);
    if (form->data)
        explicit_bzero(form->data, form->size);
    writer_free(form);
    return rc < 0 ? error_wrap(err, "STS") : 0;
}

static int trade_token(const struct provider *provider, const char *file, const char *role,
                       const char *session, struct credentials *out, struct error *err)
{
    static const char action[] = "AssumeRoleWithWebIdentity";
    char *token;

    if (!role)
        return error_set(err, -EACCES,
                         "it names no role; set AWS_ROLE_ARN or the profile's role_arn");
    int rc = read_token(provider, file, &token, err);
    if (rc < 0)
        return rc;
    struct writer form = begin_form(action, role, session);
    url_put_parameter(&form, "WebIdentityToken", text_trim(token));
    secret_free(token);
    return call_sts(provider, action, &form, NULL, out, err);
}

static const char *variable_or_setting(const struct provider *provider, const char *name,
                                       const char *key)
{
    return aws_variable(name) ? aws_variable(name) : aws_profile_get(&provider->profile, key);
}

int provider_trade_variable_token(const struct provider *provider, struct credentials *out,
                                  struct error *err)
{
    return trade_token(provider, aws_variable("AWS_WEB_IDENTITY_TOKEN_FILE"),
                       variable_or_setting(provider, "AWS_ROLE_ARN", "role_arn"),
                       variable_or_setting(provider, "AWS_ROLE_SESSION_NAME", "role_session_name"),
                       out, err);
}

int provider_trade_profile_token(const struct provider *provider, struct credentials *out,
                                 struct error *err)
{
    const struct aws_profile *profile = &provider->profile;

    return trade_token(provider, aws_profile_get(profile, "web_identity_token_file"),
                       aws_profile_get(profile, "role_arn"),
                       aws_profile_get(profile, "role_session_name"), out, err);
}

int provider_assume_role(const struct provider *provider, struct credentials *out,
                         struct error *err)
{
    static const char action[] = "AssumeRole";
    const struct aws_profile *profile = &provider->profile;
    struct credentials base;

    int rc = provider_fetch(provider->base, &base, err);
    if (rc < 0)
        return rc;
    struct writer form = begin_form(action, aws_profile_get(profile, "role_arn"),
                                    aws_profile_get(profile, "role_session_name"));
    url_put_parameter(&form, "ExternalId", aws_profile_get(profile, "external_id"));
    url_put_parameter(&form, "DurationSeconds", aws_profile_get(profile, "duration_seconds"));
    rc = call_sts(provider, action, &form, &base, out, err);
    credentials_free(&base);
    return rc;
}
