/* Sources as users write them, on a command line and in a file. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"
#include "ufs/s3_bucket.h"

static void clear_environment(void)
{
    const char *const names[] = {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION",
                                 "AWS_DEFAULT_REGION"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        unsetenv(names[i]);
}

TestSuite(sources, .init = clear_environment);

static int add(struct sources *sources, const char *url, const char *flag, struct error *err)
{
    const struct strings flags = {(char *[]){(char *)flag, NULL}, flag ? 1 : 0};

    return sources_add(sources, NULL, url, &flags, err);
}

Test(sources, every_spelling_of_a_place_gives_one_store_and_prefix)
{
    const char *const cases[][4] = {
        {"s3://b", NULL, "s3://b", ""},
        {"S3://b//x/y%41//", NULL, "s3://b", "x/y%41"},
        {"s3://b/x", "--endpoint=HTTPS://Host:443/", "s3://b@https://host", "x"},
        {"s3://b/x", "--endpoint=http://[::1]:9000/s3/", "s3://b@http://[::1]:9000/s3", "x"},
        {"http://Host:80", NULL, "http://host", ""},
        {"https://host:8443/a%20b/c+d/#top", NULL, "https://host:8443", "a b/c+d"},
        {"file:///no/such//place/", NULL, "file://", "no/such/place"},
        {"/usr/../usr", NULL, "file://", "usr"},
    };
    char url[SOURCE_URL_MAX];
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct sources sources = {0};
        assert_ok(add(&sources, cases[i][0], cases[i][1], &err), err);
        source_format_url(url, sources.items[0].store, sources.items[0].prefix);
        assert_ok(add(&sources, url, cases[i][1], &err), err);
        for (size_t k = 0; k < 2; k++) {
            cr_assert_str_eq(sources.items[k].store, cases[i][2]);
            cr_assert_str_eq(sources.items[k].prefix, cases[i][3]);
        }
        sources_free(&sources);
    }
}

Test(sources, a_bad_one_is_refused_without_showing_secrets)
{
    const char *const cases[][3] = {
        {"gs://b", NULL, "scheme gs:// is unknown"},
        {"s3://", NULL, "names no bucket"},
        {"s3://key:secret@b/x", NULL, "a bucket's name"},
        {"s3://b/../x", NULL, "may not hold"},
        {"s3://b", "--endpoint=host:9000", "begins with http://"},
        {"http://me:secret@host/", NULL, "user name or password"},
        {"http://host/?token=secret", NULL, "no query"},
        {"http://host:99999/", NULL, "not a web address"},
        {"http://host/%2e%2e/", NULL, "may not hold"},
        {"", NULL, "empty"},
    };
    struct sources sources = {0};
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_error(add(&sources, cases[i][0], cases[i][1], &err), err, -EINVAL, cases[i][2]);
        cr_assert_null(strstr(err.text, "secret"));
    }
    cr_assert_eq(sources.count, 0);
}

Test(sources, a_bucket_without_an_endpoint_matches_it_at_any)
{
    cr_assert(source_store_matches("s3://b", "s3://b@http://h"));
    cr_assert_not(source_store_matches("s3://b", "s3://bb"));
    cr_assert_not(source_store_matches("s3://b@http://h", "s3://b"));
    cr_assert_not(source_store_matches("http://h", "http://h:81"));
}

Test(sources, aws_is_addressed_by_host_unless_the_bucket_has_a_dot)
{
    const char *const cases[][2] = {{"s3://b-1", "https://b-1.s3.eu-west-1.amazonaws.com"},
                                    {"s3://a.b", "https://s3.eu-west-1.amazonaws.com/a.b"}};
    struct sources sources = {0};
    struct s3_bucket bucket;
    struct error err;

    setenv("AWS_DEFAULT_REGION", "eu-west-1", 1);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_ok(add(&sources, cases[i][0], "--no-sign-request", &err), err);
        assert_ok(s3_bucket_init(&bucket, &sources.items[i], &err), err);
        cr_assert_str_eq(bucket.url, cases[i][1]);
        s3_bucket_free(&bucket);
    }
    sources_free(&sources);
}

static int read_text(const char *text, struct sources *sources, struct error *err)
{
    const struct strings flags = {(char *[]){"--region=given", NULL}, 1};
    const char *file = path_in(temp_folder(), "sources.ini");

    write_text(file, text);
    return sources_read_file(sources, file, &flags, err);
}

Test(sources, a_file_as_people_save_it_reads_like_a_clean_one)
{
    const char *const texts[] = {
        "metadata-ttl = 1m\n[a b]\nurl = s3://b/x#1\nregion = own\nno-sign-request = true\n"
        "[c]\nurl = data\n",
        "\xef\xbb\xbf; note\r\nMetadata_TTL: 1m\r\n\r\n [ a b ] # note\r\n\tURL=\"s3://b/x#1\" ; "
        "x\r\n"
        "region = own # note\r\n--no-sign-request\r\n[c]\r\nurl = 'data'",
    };
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        struct sources sources = {0};
        assert_ok(read_text(texts[i], &sources, &err), err);
        const struct source *first = &sources.items[0];
        const struct source *second = &sources.items[1];
        cr_assert_eq(sources.count, 2);
        cr_assert(strcmp(first->name, "a b") == 0 && strcmp(first->prefix, "x#1") == 0);
        cr_assert(first->settings.no_sign_request && !second->settings.no_sign_request);
        cr_assert_str_eq(first->settings.region, "own");
        cr_assert_str_eq(second->settings.region, "given");
        cr_assert_eq(second->settings.metadata_ttl_ms, 60000);
        cr_assert(second->kind == SOURCE_LOCAL && strcmp(path_name(second->prefix), "data") == 0);
        sources_free(&sources);
    }
}

Test(sources, a_mistake_in_a_file_is_given_with_its_line)
{
    const char *const cases[][2] = {
        {"# nothing\n", "names no source"},
        {"url = s3://b\n", "line 1: url needs a [NAME]"},
        {"[a]\n\n[b]\nurl = s3://b\n", "line 1: [a] has no url"},
        {"[a]\nurl = s3://b\n[a]\n", "line 3: [a] is there twice"},
        {"[a]\nurl = s3://b\nurl = s3://c\n", "line 3: [a] has a second url"},
        {"[a]\nregion = x\nRegion = y\n", "line 3: [a] sets Region twice"},
        {"[a]\nurl = s3://b\nendpiont = x\n", "endpoint"},
        {"[a]\nmetadata-ttl\n", "line 2"},
        {"[a]\ns3://b\n", "line 2: a URL needs its key"},
        {"[a/b]\n", "cannot be a directory's name"},
        {"[a\n", "[NAME] and nothing more"},
    };
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct sources sources = {0};
        cr_assert_lt(read_text(cases[i][0], &sources, &err), 0);
        cr_assert_not_null(strstr(err.text, cases[i][1]), "%s", err.text);
        sources_free(&sources);
    }
}
