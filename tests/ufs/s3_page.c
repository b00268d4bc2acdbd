#include "ufs/s3_page.h"

#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"

static const char listing[] =
    "\xef\xbb\xbf<?xml version='1.0'?>\n<!-- <Contents> -->\n<s3:ListBucketResult xmlns:s3='a>b'>"
    "<Prefix/><IsTruncated> True </IsTruncated>"
    "<Contents><Owner><Key>no</Key></Owner><Key>a&#x3;b&#13;&#x1F600;</Key><Size> 5 </Size>"
    "<ETag>&quot;v&#34;</ETag></Contents>"
    "<Contents><Key> c\r\n\x03\xff </Key></Contents>"
    "<Contents><Key>d&amp;lt;&e;&#;&<![CDATA[</Key>&amp;]]></Key></Contents>"
    "<Contents><Key>z&#0;</Key></Contents>"
    "<CommonPrefixes><Prefix>b/</Prefix></CommonPrefixes></s3:ListBucketResult>";

Test(s3_page, keys_come_out_byte_for_byte)
{
    const char *keys[] = {"a\003b\r\xf0\x9f\x98\x80", " c\r\n\x03\xff ", "d&lt;&e;&#;&</Key>&amp;",
                          "z&#0;", "b/"};
    struct s3_page page;
    struct error err;

    assert_ok(s3_page_parse(listing, strlen(listing), LIST_ENCODING_AUTO, &page, &err), err);
    cr_assert_eq(page.count, ARRAY_SIZE(keys));
    for (size_t i = 0; i < page.count; i++) {
        cr_assert_str_eq(page.items[i].key, keys[i]);
        cr_assert_eq(page.items[i].is_garbled, i == 3);
    }
    cr_assert(page.items[0].size == 5 && strcmp(page.items[0].etag, "v") == 0);
    cr_assert(page.items[1].size < 0 && !page.items[1].etag);
    cr_assert(page.next_is_marker && strcmp(page.next, keys[2]) == 0);
    s3_page_free(&page);
}

Test(s3_page, no_part_of_a_listing_passes_for_the_whole)
{
    struct s3_page page;
    struct error err;

    for (size_t size = 1; size < strlen(listing); size++) {
        char *part = memcpy(malloc(size), listing, size); /* so that a sanitizer sees an overrun */
        cr_assert_lt(s3_page_parse(part, size, LIST_ENCODING_AUTO, &page, &err), 0, "%zu", size);
        free(part);
    }
}

Test(s3_page, a_damaged_listing_is_read_within_its_bounds)
{
    static const char marks[] = "<>/&#;!?[]'\":x\0";
    size_t size = sizeof listing - 1;
    uint64_t seed = 1;
    int refused = 0;

    for (int round = 0; round < 5000; round++) {
        char *damaged = memcpy(malloc(size), listing, size);
        struct s3_page page;
        struct error err;

        for (int i = 0; i < 3; i++)
            damaged[random_next(&seed) % size] = marks[random_next(&seed) % sizeof marks];
        refused += s3_page_parse(damaged, size, LIST_ENCODING_URL, &page, &err) < 0;
        s3_page_free(&page);
        free(damaged);
    }
    cr_assert(refused > 0 && refused < 5000);
}
