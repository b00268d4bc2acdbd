/* What S3 and STS answer: the XML itself, and whole listings, refusals and reads. */
#include <stdlib.h>

#include "tests/fuzz/support/script.h"
#include "ufs/aws_xml.h"
#include "ufs/s3_page.h"

#define DEPTH_MAX 8

static struct sources sources;

static bool lies_in(struct xml part, struct xml whole)
{
    return whole.at <= part.at && part.at <= part.end && part.end <= whole.end;
}

/* NOLINTNEXTLINE(misc-no-recursion): to DEPTH_MAX */
static bool walk(struct xml content, int depth)
{
    size_t room = (size_t)(content.end - content.at) + 1;
    char *text = malloc(room);
    char *roomier = malloc(2 * room);
    struct xml_element child;
    int found;

    require(xml_copy(content, text, room) == xml_copy(content, roomier, 2 * room));
    require(same(text, roomier));
    free(text);
    free(roomier);
    for (struct xml rest = content; (found = xml_next(&rest, &child)) > 0;) {
        require(lies_in(child.name, content) && lies_in(child.content, content));
        if (depth < DEPTH_MAX)
            walk(child.content, depth + 1);
    }
    return found == 0;
}

static bool try_xml(struct input input)
{
    struct xml document = xml_over(input.bytes, input.size);
    char code[8];

    require(xml_field(document, "ErrorResponse/Error/Code", code, sizeof code) || !*code);
    return walk(document, 0);
}

static bool try_time(struct input input)
{
    return aws_parse_time(input.text) != 0;
}

static bool try_page(struct input input)
{
    struct s3_page page;
    struct error err;

    if (!succeeded(s3_page_parse(input.bytes, input.size, LIST_ENCODING_AUTO, &page, &err), &err))
        return false;
    for (const struct s3_item *item = page.items; item < page.items + page.count; item++)
        require(item->key && (!item->etag || (*item->etag && fits_header(item->etag))));
    require(!page.next || *page.next);
    s3_page_free(&page);

    /* A listing that is cut short must not pass for a shorter one. */
    struct xml document = xml_over(input.bytes, input.size);
    struct xml_element root;
    require(xml_next(&document, &root) > 0);
    size_t size = (size_t)(document.at - (const char *)input.bytes);
    require(s3_page_parse(input.bytes, size - 1, LIST_ENCODING_AUTO, &page, &err) < 0);
    require(s3_page_parse(input.bytes, size / 2, LIST_ENCODING_AUTO, &page, &err) < 0);
    return true;
}

/* Any key comes back as it was, whichever way the store spells it. */
static bool try_key(struct input input)
{
    static const char *const spellings[][2] = {{"&#%u;", "none"}, {"%%%02x", "url"}};

    for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
        struct s3_page page;
        struct error err;
        size_t size;
        char *xml;
        FILE *out = open_memstream(&xml, &size);

        (void)fputs("<ListBucketResult><Contents><Key>", out);
        for (const uint8_t *at = (const uint8_t *)input.text; *at; at++)
            (void)fprintf(out, strchr("<&%+", *at) ? spellings[i][0] : "%c", *at);
        (void)fprintf(out, "</Key></Contents><EncodingType>%s</EncodingType></ListBucketResult>",
                      spellings[i][1]);
        require(fclose(out) == 0);
        require(s3_page_parse(xml, size, LIST_ENCODING_AUTO, &page, &err) == 0);
        require(page.count == 1 && same(page.items->key, input.text));
        s3_page_free(&page);
        free(xml);
    }
    return true;
}

static bool try_listing(struct input input)
{
    return script_list(sources.items, input);
}

static bool try_read(struct input input)
{
    return script_read(sources.items, input);
}

fuzz_part *const fuzz_parts[] = {try_xml, try_time, try_page, try_key, try_listing, try_read, NULL};

#define OK "HTTP/1.1 200 OK\r\n"
#define PAGE(content) "<ListBucketResult>" content "</ListBucketResult>"
#define OBJECT_A                                                            \
    "<Contents><Key>top/a</Key><Size>100</Size><ETag>&quot;v1&quot;</ETag>" \
    "<LastModified>2013-05-24T00:00:00.000Z</LastModified></Contents>"
#define FOLDER "<CommonPrefixes><Prefix>top/d%20e/</Prefix></CommonPrefixes>"
#define MORE "<IsTruncated>true</IsTruncated>"
#define PROBE OK "\r\n" PAGE("<Contents><Key>top/</Key></Contents>") "\f"
#define HEAD_OF_A OK "ETag: \"v1\"\r\nContent-Length: 100\r\n\r\n"
#define RANGE(range) \
    "HTTP/1.1 206\r\nETag: \"v1\"\r\nContent-Range: bytes " range "/100\r\n\r\n" FIFTY_BYTES "\f"
#define REFUSAL(status, content) "HTTP/1.1 " status "\r\n\r\n<Error>" content "</Error>\f"

void fuzz_sow(void)
{
    char *flags[] = {"--endpoint=http://127.0.0.1:9", "--no-sign-request=on", NULL};
    struct error err;

    require(sources_add(&sources, NULL, "s3://bucket/top", &(struct strings){flags, 2}, &err) == 0);
    seed_text(try_xml, "<?xml version='1.0'?><!-- c --><!DOCTYPE d><s:ErrorResponse xmlns:s=\"a>\">"
                       "<Error><Code>&#x20ac;&#65;&lt;&x</Code><M><![CDATA[<&]]></M><E/></Error>"
                       "</s:ErrorResponse>");
    seed_text(try_time, "2013-05-24T00:00:00.000+02:00");
    seed_text(try_key, "top/a b+%41&amp;<\r\x01\xff");
    seed_text(try_page, PAGE(OBJECT_A FOLDER MORE "<EncodingType>url</EncodingType>"
                                                  "<NextMarker>top/d%20e</NextMarker>"));
    seed_text(try_page, PAGE(OBJECT_A MORE));
    /* clang-format off */
    seed_text(try_listing,
              PROBE
              OK "\r\n" PAGE(FOLDER MORE "<NextContinuationToken>t</NextContinuationToken>") "\f"
              OK "\r\n" PAGE("<Contents><Key>top/a</Key></Contents>") "\f"
              HEAD_OF_A "\f"
              OK "\r\n" PAGE("") "\f"
              HEAD_OF_A "\f");
    seed_text(try_listing,
              REFUSAL("301", "<Code>PermanentRedirect</Code><Region>eu-west-1</Region>")
              REFUSAL("501", "<Code>NotImplemented</Code>")
              PROBE
              REFUSAL("400", "<Code>SlowDown</Code>")
              OK "\r\n" PAGE(OBJECT_A MORE) "\f"
              OK "\r\n" PAGE(FOLDER) "\f"
              OK "\r\n" PAGE("") "\f"
              REFUSAL("403", "")
              REFUSAL("403", "<Code>AccessDenied</Code>")
              OK "\r\n" PAGE(OBJECT_A));
    seed_text(try_read,
              PROBE
              REFUSAL("403", "<Code>RequestTimeTooSkewed</Code>"
                             "<ServerTime>2013-05-24T00:00:00Z</ServerTime>")
              RANGE("20-69") RANGE("0-49") RANGE("50-99"));
    seed_text(try_read,
              PROBE
              HEAD_OF_A FIFTY_BYTES FIFTY_BYTES "\f"
              HEAD_OF_A FIFTY_BYTES "\f"
              RANGE("50-99"));
    /* clang-format on */
}
