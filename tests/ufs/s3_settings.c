/* What is decided before any request: profiles, addresses, and who may be asked for keys. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"
#include "ufs/aws_xml.h"
#include "ufs/s3_bucket.h"

static void use_config(const char *text)
{
    const char *path = path_in(temp_folder(), "config");

    write_text(path, text);
    clearenv();
    setenv("AWS_CONFIG_FILE", path, 1);
    setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", 1);
}

Test(s3_settings, a_profile_is_read_as_people_save_it)
{
    struct aws_profile profile;
    struct error err;

    use_config("\xef\xbb\xbf[profile  \"my work\" ] # mine\r\n"
               "; region = commented\r\n"
               "  Region=eu-west-3  # Paris\r\n"
               "s3 =\r\n"
               "  region = nested\r\n"
               "\taddressing_style = path\r\n"
               "aws_secret_access_key : a=b #c\r\n"
               "services = mine\r\n"
               "endpoint_url = http://general\r\n"
               "[my work]\r\nca_bundle = of a section that is no profile\r\n"
               "[services mine]\r\ns3 =\r\n  endpoint_url = http://special");
    assert_ok(aws_profile_load(&profile, "my work", NULL, &err), err);
    cr_assert_str_eq(aws_profile_get(&profile, "region"), "eu-west-3");
    cr_assert_str_eq(aws_profile_get(&profile, "s3.addressing_style"), "path");
    cr_assert_str_eq(aws_profile_get(&profile, "aws_secret_access_key"), "a=b #c");
    cr_assert_null(aws_profile_get(&profile, "ca_bundle"));
    cr_assert_str_eq(aws_endpoint(&profile, AWS_S3), "http://special");
    cr_assert_str_eq(aws_endpoint(&profile, AWS_STS), "http://general");
    setenv("AWS_ENDPOINT_URL", "http://variable", 1);
    cr_assert_str_eq(aws_endpoint(&profile, AWS_S3), "http://variable");
    setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true", 1);
    cr_assert_null(aws_endpoint(&profile, AWS_S3));
    aws_profile_free(&profile);
}

static void assert_address(struct s3_bucket *bucket, const char *url)
{
    struct http_exchange exchange = {0};
    struct http_request request = {0};

    assert_ok(s3_bucket_prepare(bucket, "k", "", &exchange, &request), exchange.error);
    put_u8(&request.url, '\0');
    cr_assert_str_eq((char *)request.url.data, url);
    http_request_free(&request);
}

/* The requests are only prepared, and the redirect is made up. */
Test(s3_settings, a_bucket_is_addressed_as_its_store_needs)
{
    const struct {
        char *source, *flag;
        const char *url, *region, *redirected;
    } cases[] = {
        {"s3://b", NULL, "https://b.s3.eu-west-1.amazonaws.com/k", "eu-west-1",
         "https://b.s3.ap-east-1.amazonaws.com/k"},
        {"s3://a.b", NULL, "https://s3.eu-west-1.amazonaws.com/a.b/k", "eu-west-1",
         "https://s3.ap-east-1.amazonaws.com/a.b/k"},
        {"s3://A_b", "--endpoint=https://s3.amazonaws.com/",
         "https://s3.eu-west-1.amazonaws.com/A_b/k", "eu-west-1",
         "https://s3.ap-east-1.amazonaws.com/A_b/k"},
        {"s3://b", "--region=cn-north-1", "https://b.s3.cn-north-1.amazonaws.com.cn/k",
         "cn-north-1", "https://b.s3.ap-east-1.amazonaws.com/k"},
        {"s3://b", "--addressing-style=path", "https://s3.eu-west-1.amazonaws.com/b/k", "eu-west-1",
         "https://s3.ap-east-1.amazonaws.com/b/k"},
        {"s3://b", "--endpoint=https://s3.eu-west-2.amazonaws.com",
         "https://b.s3.eu-west-2.amazonaws.com/k", "eu-west-2"},
        {"s3://a.b", "--endpoint=http://s3-us-west-2.amazonaws.com",
         "http://a.b.s3-us-west-2.amazonaws.com/k", "us-west-2"},
        {"s3://b", "--endpoint=https://store.invalid:9000/s3/", "https://store.invalid:9000/s3/b/k",
         "eu-west-1"},
    };
    struct error err;

    use_config("[default]\nregion = overridden");
    setenv("AWS_DEFAULT_REGION", "eu-west-1", 1);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        const struct strings flags = {(char *[]){"--no-sign-request", cases[i].flag, NULL},
                                      cases[i].flag ? 2 : 1};
        struct http_exchange moved = {.reply = {.status = 301, .bucket_region = "ap-east-1"}};
        struct sources sources = {0};
        struct http_site site = {0};
        struct s3_bucket bucket;

        assert_ok(sources_add(&sources, NULL, cases[i].source, &flags, &err), err);
        assert_ok(s3_bucket_init(&bucket, sources.items, &site, &err), err);
        assert_address(&bucket, cases[i].url);
        cr_assert_str_eq(bucket.route.region, cases[i].region);
        cr_assert_eq(s3_refusal(&bucket, &moved), HTTP_NEXT);
        assert_address(&bucket, cases[i].redirected ? cases[i].redirected : cases[i].url);
        s3_bucket_free(&bucket);
        sources_free(&sources);
    }
}

Test(s3_settings, only_s3_itself_counts_as_aws)
{
    char region[S3_REGION_SIZE];

    cr_assert(s3_endpoint_is_aws("https://s3-fips.dualstack.us-gov-west-1.amazonaws.com", region));
    cr_assert_str_eq(region, "us-gov-west-1");
    cr_assert(
        s3_endpoint_is_aws("https://bucket.vpce-1a-2b.s3.eu-west-1.vpce.amazonaws.com", region));
    cr_assert_not(s3_endpoint_is_aws("https://s3.amazonaws.com.example.com", region));
    cr_assert_not(s3_endpoint_is_aws("https://example.com/x.s3.amazonaws.com", region));
    cr_assert_not(s3_endpoint_is_aws("https://s3-1.us-east-1.elb.amazonaws.com", region));
}

Test(s3_settings, the_instance_is_asked_only_for_aws_or_by_name)
{
    cr_assert(provider_may_ask_instance(true, NULL, NULL));
    cr_assert(provider_may_ask_instance(true, "false", NULL));
    cr_assert(provider_may_ask_instance(false, NULL, "http://127.0.0.1:1"));
    cr_assert_not(provider_may_ask_instance(false, NULL, NULL));
    cr_assert_not(provider_may_ask_instance(true, "true", NULL));
    cr_assert_not(provider_may_ask_instance(true, "TRUE", "http://127.0.0.1:1"));
}

Test(s3_settings, a_container_token_goes_in_the_clear_only_to_this_host)
{
    const char *allowed[] = {"https://example.com/x",    "http://127.8.0.1:81/x",
                             "http://LOCALHOST/x",       "http://[::1]:81/x",
                             "http://169.254.170.23/v1", "http://[fd00:ec2::23]/v1"};
    const char *refused[] = {"http://example.com/x", "http://127.0.0.1.example.com/",
                             "http://localhost@example.com/", "http://169.254.170.24/",
                             "file:///x"};

    for (size_t i = 0; i < ARRAY_SIZE(allowed); i++)
        cr_assert(provider_may_ask_container(allowed[i]), "%s", allowed[i]);
    for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
        cr_assert_not(provider_may_ask_container(refused[i]), "%s", refused[i]);
}

/* The URL is only built. */
Test(s3_settings, a_relative_uri_comes_first_and_stays_at_the_agent_of_ecs)
{
    struct writer url = {0};
    struct error err;

    use_config("");
    setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1:1/full", 1);
    setenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/v2/credentials/1", 1);
    assert_ok(provider_address_container(&url, &err), err);
    put_u8(&url, '\0');
    cr_assert_str_eq((char *)url.data, "http://169.254.170.2/v2/credentials/1");
    setenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", ".invalid/", 1);
    assert_error(provider_address_container(&url, &err), err, -EINVAL, "must begin with /");
    writer_free(&url);
}

Test(s3_settings, a_command_is_split_and_never_expanded)
{
    const char *expected[] = {"/my tools/x", "a b", "", "$HOME;*", "q\"\\n", "\\"};
    struct strings words = {0};
    struct error err;

    assert_ok(provider_split_command(" \"/my tools\"/x a\\ b\t'' $HOME;* \"q\\\"\\n\" '\\' ",
                                     &words, &err),
              err);
    cr_assert_eq(words.count, ARRAY_SIZE(expected));
    for (size_t i = 0; i < words.count; i++)
        cr_assert_str_eq(words.items[i], expected[i]);
    assert_error(provider_split_command("x 'y", &words, &err), err, -EINVAL, "quotes");
    assert_error(provider_split_command("x \\", &words, &err), err, -EINVAL, "escape");
    strings_free(&words);
}

Test(s3_settings, a_time_of_expiry_may_have_a_fraction_and_a_zone)
{
    cr_assert_eq(aws_parse_time("2013-05-24T00:00:00Z"), 1369353600);
    cr_assert_eq(aws_parse_time("2013-05-24T02:30:00.999+02:30"), 1369353600);
    cr_assert_eq(aws_parse_time("2013-05-23 19:00:00-0500"), 1369353600);
    cr_assert_eq(aws_parse_time("tomorrow"), 0);
}
