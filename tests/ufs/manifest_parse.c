/* Manifests as people save them. */
#include "ufs/manifest_parse.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tests/support/support.h"

#define WEB "http://host/top"
#define BUCKET "s3://bucket/top"
#define FOLDER "/no/such/top"

static int parse_bytes(const char *url, const void *bytes, size_t size,
                       struct manifest_table **table, struct error *err)
{
    struct sources sources = {0};
    struct writer raw = {0};
    char *text = NULL;

    assert_ok(sources_add(&sources, NULL, url, NULL, err), *err);
    put_bytes(&raw, bytes, size);
    int rc = text_decode("it", &raw, &text, err);
    if (rc == 0)
        rc = manifest_parse(sources.items, text, table, err);
    free(text);
    sources_free(&sources);
    return rc;
}

static struct manifest_table *parse(const char *url, const char *text)
{
    struct manifest_table *table = NULL;
    struct error err;

    cr_assert_eq(parse_bytes(url, text, strlen(text), &table, &err), 0, "%s: %s", text, err.text);
    return table;
}

/* Each row is written <path=size#etag?signature>, less what it lacks. Releases the table. */
static void assert_rows(struct manifest_table *table, const char *expected)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    for (size_t i = 0; i < manifest_table_count(table); i++) {
        struct manifest_row row = manifest_table_row(table, i);

        (void)fprintf(out, "<%s", row.path);
        if (row.size != MANIFEST_NO_SIZE)
            (void)fprintf(out, "=%" PRId64, row.size);
        (void)fprintf(out, "%s%s%s%s>", *row.etag ? "#" : "", row.etag, *row.signature ? "?" : "",
                      row.signature);
    }
    (void)fclose(out);
    cr_expect_str_eq(text, expected, "%s is not %s", text, expected);
    free(text);
    manifest_table_release(table);
}

Test(manifest_parse, every_way_to_save_a_list_gives_the_same_rows)
{
    const char *const texts[] = {
        "a.jpg 12\nd/b c 0\n",
        "d/b c,0\na.jpg,12",
        "./a.jpg\t12\r\n\r\n  \r\n././d/b c\t0\r\n",
        "a.jpg;12;;\rd/b c;0;;\r;;;\r",
        " a.jpg | 12 \nd/b c | 0\na.jpg | 12\n",
        "\"a.jpg\",\"12\"\n\"d/b c\" 0\n",
        "a.jpg      12\nd/b c       0\n",
        "\xef\xbb\xbfpath,size\r\na.jpg,12\r\n,\r\nd/b c,0\r\n",
        " Size (bytes) ;Label; File Name ;\n12;\"x;\"\"y\"\"\nz\";a.jpg;\n0;;d/b c;\n",
        "KEY\tBYTES\na.jpg\t12.0\nd/b c\t0\n",
        "path size\na.jpg   12\n\"d/b c\" 0\n",
        "# path|content_length\na.jpg|12\nd/b c|0\n",
        "sep=;\nfile;length\na.jpg;12\nd/b c;0\n",
        "\"sep=:\"\na.jpg:12\nd/b c:0\n",
        ",name,url,size\n0,x,http://host/top/a.jpg,12\n1,y,HTTP://HOST:80/top/d/b%20c#end,0\n",
        "Training set\n\npath,size\na.jpg,12\nd/b c,0\n",
        "path,size\na.jpg,12\n\xef\xbb\xbfpath,size\nd/b c,0\na.jpg,NA\n",
        "http://host/top/a.jpg 12\n/top/d/b c 0\n",
    };

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        assert_rows(parse(WEB, texts[i]), "<a.jpg=12><d/b c=0>");
}

Test(manifest_parse, utf16_is_read_and_packed_or_binary_files_are_refused)
{
    const char utf16[] = "\xff\xfe\xe9\0\t\0"
                         "7\0\r\0\n";
    struct manifest_table *table = NULL;
    struct error err;

    assert_ok(parse_bytes(WEB, utf16, sizeof utf16, &table, &err), err);
    assert_rows(table, "<\xc3\xa9=7>");
    assert_error(parse_bytes(WEB, "\x1f\x8b\x08\0", 4, &table, &err), err, -EINVAL, "gunzip");
    assert_error(parse_bytes(WEB, "PAR1\0", 5, &table, &err), err, -EINVAL, "not a text file");
}

Test(manifest_parse, lines_mean_what_their_source_and_their_neighbours_say)
{
    const char *const cases[][3] = {
        {WEB, "a\nb\nphoto 12\n", "<a><b><photo 12>"},
        {WEB, "a 1\nd/\nphoto 12\n", "<a=1><d/><photo=12>"},
        {WEB, "a\t1\nb\t2\nphoto 12\n", "<a=1><b=2><photo 12>"},
        {WEB, "a,\nphoto,12\n", "<a><photo=12>"},
        {WEB, "a.jpg 12\nb.jpg\n", "<a.jpg=12><b.jpg>"},
        {WEB, "\"photo 12\"\n", "<photo 12>"},
        {WEB, "path\nphoto 12\na,b\n", "<a,b><photo 12>"},
        {WEB, "file,12\nname,13\n", "<file=12><name=13>"},
        {WEB, "a,1\nb,2\nTotal,3\n", "<a=1><b=2>"},
        {WEB, "a,1\nb,2\nTotal,4\n", "<Total=4><a=1><b=2>"},
        {WEB, "file one.txt\n", "<file one.txt>"},
        {WEB, "\" a \"\"b\"\"\"\n#c\n", "< a \"b\"><#c>"},
        {WEB, "a%20b\nhttp://host/top/a%2520c+d?x=%2F,y\n", "<a%20b><a%20c+d?x=%2F,y>"},
        {BUCKET, "s3://bucket/top/a%20b?c\n", "<a%20b?c>"},
        {BUCKET, "key,size,ETag\na,1,\"\"\"x-2\"\"\"\nb,2,W/\"y\"\nc,3,\n", "<a=1#x-2><b=2><c=3>"},
        {FOLDER, ".\n/no/such/top\n/no/such/top/a\nfile:///no/such/top/b\n", "<a><b>"},
        {BUCKET, "/\n/x\na//b\na/./c\na/../d\n../e\na/ok\n", "<a/ok>"},
        {BUCKET, "a\na-x\na.txt\na/b\ne\ne/\n", "<a-x><a.txt><a/b><e/>"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_rows(parse(cases[i][0], cases[i][1]), cases[i][2]);
}

Test(manifest_parse, a_name_that_is_too_long_hides_no_sibling)
{
    char text[8192];
    char expected[512];

    (void)snprintf(text, sizeof text, "d/%0255d\nd/%0256d\nd/%04000d\nd/ok\n", 0, 0, 0);
    (void)snprintf(expected, sizeof expected, "<d/%0255d><d/ok>", 0);
    assert_rows(parse(BUCKET, text), expected);
}

Test(manifest_parse, an_ambiguous_line_is_refused_with_its_number_and_no_secret)
{
    const char *const cases[][3] = {
        {WEB, "photo 12\n", "line 1: the number at its end may be a size"},
        {WEB, "a.jpg 1\nb.jpg\n\nphoto 12\n", "line 4: the number at its end may be a size"},
        {WEB, "a.jpg,1\nb.jpg,1\na.jpg,2\n", "line 3: \"a.jpg\" has another size on line 1"},
        {WEB, "path,etag\na,x\na,y\n", "line 3: \"a\" has another ETag"},
        {WEB, "http://host/top/a?SECRET\nhttp://host/top/a?SECRET2\n", "another query"},
        {WEB, "path,size\n\"a\nb\",1\nc,1.2E+09\n", "line 4: the size 1.2E+09 may be rounded"},
        {WEB, "a.jpg 4.0K\n", "line 1: the size 4.0K may be rounded"},
        {WEB, "path;size\na;12.000\n", "line 2: the size 12.000 may be rounded"},
        {WEB, "a.jpg;12\nb.jpg;13\nc.jpg;1,234\n", "line 3: what follows the name"},
        {WEB, "a.jpg,1,234\nb.jpg,2,345\n", "line 1: it ends in two numbers"},
        {WEB, "path,size\na,-1\n", "line 2: its size is not a number"},
        {WEB, "path,size\na,99999999999999999999\n", "line 2: its size is larger"},
        {WEB, "path,size\na,b,1\n", "line 2: it has 3 fields"},
        {WEB, "path,size\n,1\n", "line 2: it names no file"},
        {WEB, "path,size,Size\na,1,2\n", "line 1: two columns have one name"},
        {WEB, "12\ta.jpg\n", "line 1: it is not a name and a size"},
        {WEB, "a\n\"b\nc\n", "line 2: a quote is never closed"},
        {WEB, "path,size\n\"a\"b,1\n", "line 2: text follows a closing quote"},
        {WEB, "a\nhttp://host/topper/a?SECRET\n", "line 2: it is not under http://host/top"},
        {WEB, "http://hostile/top/a?SECRET\n", "line 1: it is not under"},
        {WEB, "http://me:SECRET@host/top/a\n", "line 1: a URL may not hold a user name"},
        {WEB, "http://host/top/a%00\n", "line 1: the URL holds %00"},
        {BUCKET, "s3://bucket2/top/a\n", "line 1: it is not under s3://bucket/top"},
        {BUCKET, "caf\xe9\n", "line 1: it is not UTF-8"},
        {BUCKET, "\n/a\n/b\n", "from line 2 on"},
        {FOLDER, "/etc/passwd\n", "line 1: it is not under /no/such/top"},
        {WEB, "path,size\n\n", "it lists no file"},
        {WEB, "", "it lists no file"},
        {WEB, "<!DOCTYPE html>\n<p>Log in\n", "it is HTML"},
    };
    struct manifest_table *table = NULL;
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        int rc = parse_bytes(cases[i][0], cases[i][1], strlen(cases[i][1]), &table, &err);
        cr_assert_lt(rc, 0, "%s", cases[i][1]);
        assert_error(rc, err, -EINVAL, cases[i][2]);
        cr_assert_null(strstr(err.text, "SECRET"), "%s", err.text);
    }
}

Test(manifest_parse, a_time_is_read_only_if_it_has_one_meaning)
{
    const char *const same[] = {"1700000000", "1700000000.25", "2023-11-14T22:13:20.000Z",
                                "2023-11-14 22:13:20", "2023-11-14 23:13:20 +01:00"};
    const char *const unclear[] = {"", "01/02/2024 10:00", "2023-11-14", "20231114", "45244.9"};

    for (size_t i = 0; i < ARRAY_SIZE(same); i++)
        cr_assert_eq(manifest_parse_time(same[i]), 1700000000, "%s", same[i]);
    for (size_t i = 0; i < ARRAY_SIZE(unclear); i++)
        cr_assert_eq(manifest_parse_time(unclear[i]), 0, "%s", unclear[i]);
}

static struct manifest_table *reload(struct manifest_table *old, const char *text,
                                     const char *version)
{
    struct manifest_table *table = parse(WEB, text);
    struct error err;

    assert_ok(manifest_table_inherit(table, old, version, &err), err);
    manifest_table_release(old);
    return table;
}

Test(manifest_parse, a_row_keeps_its_version_and_its_distrust_until_it_changes)
{
    const char *const versions[] = {"first", "second", "third", "third", "first"};
    struct manifest_table *table =
        reload(NULL, "path,size,mtime\na,1\nc,1\nd,1,noon\ngone,1\nz,1\n", "first");

    manifest_table_distrust(table, 0);
    manifest_table_distrust(table, 1);
    table = reload(table, "path,size,mtime\na,1\nb,1\nc,1\nd,1,noon\nz,1\n", "second");
    table = reload(table, "path,size,mtime\na,1\nb,1\nc,2\nd,1,dusk\n" WEB "/z?new,1\n", "third");
    for (size_t i = 0; i < ARRAY_SIZE(versions); i++) {
        cr_assert_str_eq(manifest_table_row(table, i).issued, versions[i]);
        cr_assert_eq(manifest_table_row(table, i).is_distrusted, i == 0);
    }
    manifest_table_release(table);
}
