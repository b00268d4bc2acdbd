/* Sources as users write them, on a command line and in a file. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/support.h"
#include "ufs/source_flags.h"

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
        {"http://%48ost", NULL, "http://host", ""},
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
        {"s3://key:secret/secret+@b/x", NULL, "a bucket's name"},
        {"s3://b", "--endpoint=https://key:secret/secret@host", "user name or password"},
        {"http://me:secret?secret@host/", NULL, "user name or password"},
        {"s3://key:/secret@b", NULL, "a bucket's name"},
        {"http://me:1secret/@host/", NULL, "user name or password"},
        {"http://host:81/a@b/../", NULL, "source http://host:81/a@b/../: "},
        {"http://[::1]:81/a@b/../", NULL, "source http://[::1]:81/a@b/../: "},
        {"s3://b/../x", NULL, "may not hold"},
        {"s3://b", "--endpoint=host:9000", "begins with http://"},
        {"http://me:secret@host/", NULL, "user name or password"},
        {"http://host/?token=secret", NULL, "no query"},
        {"http://host:99999/", NULL, "not a web address"},
        {"http://host/%2e%2e/", NULL, "may not hold"},
        {"http://host/", "--proxy=ftp://me:secret@proxy", "--proxy is none, or"},
        {"http://host/", "--proxy=http://me:secret/@proxy:1", "percent-encoded"},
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
        {"region = x\nregion = y\n", "line 2: region is set twice"},
        {"[a]\nurl = \"s3://b\n", "line 2: a quote is not closed"},
        {"[a]\nheader = X: secret #1\n", "line 2: the # may begin a comment"},
        {"[a]\nheader = Cookie: a=1 ; b=secret\n", "line 2: the ; may begin a comment"},
        {"[a]\nheader = \"X: \\\"secret\\\"\"\n", "line 2: it is unclear where"},
        {"[a]\nheader = \"X: \" #secret\"\n", "line 2: it is unclear where"},
        {"[a]\nheader = X: one\n  secret==\n", "line 3: its key is unknown"},
        {"[a]\nheader = X:\u00a0secret\n", "line 2: the header holds a no-break space"},
        {"[a]\nheader X secret\n", "line 2: write KEY = VALUE"},
    };
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct sources sources = {0};
        cr_assert_lt(read_text(cases[i][0], &sources, &err), 0);
        cr_assert_not_null(strstr(err.text, cases[i][1]), "%s", err.text);
        cr_assert_null(strstr(err.text, "secret"), "%s", err.text);
        sources_free(&sources);
    }
}

Test(sources, a_header_in_a_file_is_taken_whole)
{
    const char *const cases[][2] = {
        {"header = X: a#b;c: d=e", "X: a#b;c: d=e"},
        {"header: Cookie: a=1; b=\"2\"", "Cookie: a=1; b=\"2\""},
        {"header = X: 'a' \"b\"", "X: 'a' \"b\""},
        {"header = 'X: \"a\" #b ;c' # note", "X: \"a\" #b ;c"},
        {"Header = \u201cX: it's #1\u201d", "X: it's #1"},
    };
    char text[256];
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct sources sources = {0};
        (void)snprintf(text, sizeof text, "[set #1]\nurl = http://host/\n%s\n", cases[i][0]);
        assert_ok(read_text(text, &sources, &err), err);
        cr_assert_str_eq(sources.items[0].name, "set #1");
        cr_assert_str_eq(sources.items[0].settings.headers.items[0], cases[i][1]);
        sources_free(&sources);
    }
}

Test(sources, lists_add_up_but_a_header_replaces_its_namesake_from_the_top)
{
    struct sources sources = {0};
    struct error err;

    assert_ok(read_text("header = A: top\nheader = AB: top\nallow-links-into = /1\n"
                        "[a]\nurl = http://host/\nheader = a: 1\nheader = a: 2\n"
                        "[b]\nurl = /b\nallow_links_into = /2\nallow-links-into = /3\n",
                        &sources, &err),
              err);
    const struct strings *headers = &sources.items[0].settings.headers;
    cr_assert_eq(headers->count, 3);
    cr_assert_str_eq(headers->items[0], "AB: top");
    cr_assert_str_eq(headers->items[2], "a: 2");
    cr_assert_eq(sources.items[1].settings.link_targets.count, 3);
    sources_free(&sources);
}

Test(sources, paths_start_from_where_they_are_written_and_keep_their_links)
{
    const struct strings flags = {
        (char *[]){"--bearer-token-file=token", "--manifest=https://host/list", NULL}, 2};
    char *folder = realpath(temp_folder(), NULL);
    struct sources sources = {0};
    struct error err;

    cr_assert_eq(chdir(folder), 0);
    setenv("HOME", "/home/me", 1);
    write_text(path_in(folder, "token.1"), "1");
    cr_assert_eq(symlink("token.1", "token"), 0);
    write_text(path_in(folder, "etc/sources.ini"),
               "ca-bundle = ~/ca.pem\n[a]\nurl = http://host/\n"
               "[b]\nurl = /b\nmanifest = list.csv\nallow-links-into = ../blobs\n");
    assert_ok(sources_read_file(&sources, "etc/sources.ini", &flags, &err), err);

    const struct source_settings *web = &sources.items[0].settings;
    const struct source_settings *local = &sources.items[1].settings;
    cr_assert_str_eq(web->bearer_token_file, path_in(folder, "token"));
    cr_assert_str_eq(web->manifest, "https://host/list");
    cr_assert_str_eq(web->ca_bundle, "/home/me/ca.pem");
    cr_assert_str_eq(local->manifest, path_in(folder, "etc/list.csv"));
    cr_assert_str_eq(local->link_targets.items[0], path_in(folder, "etc/../blobs"));
    sources_free(&sources);
    free(folder);
}

Test(sources, a_flag_is_shown_without_its_secret)
{
    const char *const cases[][2] = {
        {"--header=X-Key: secret", "--header=X-Key: ***"},
        {"--header=Bearer secret:1", "--header=***"},
        {"--proxy=http://me:se@cret@host:1", "--proxy=http://***@host:1"},
        {"--proxy=me:secret@host:1", "--proxy=***@host:1"},
        {"--proxy=http://host:1", "--proxy=http://host:1"},
        {"--manifest=https://host/list?sig=secret", "--manifest=https://host/list?***"},
        {"--manifest=https://host/list?as=me@secret", "--manifest=https://***"},
        {"--manifest=/me@home/list?", "--manifest=/me@home/list?"},
        {"/a/source", "/a/source"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        const struct shown_flag shown = source_flag_shown(cases[i][0]);
        cr_assert_str_eq(shown.text, cases[i][1]);
        cr_assert_eq(source_flag_is_secret(cases[i][0]), strstr(cases[i][1], "***") != NULL);
    }
}
