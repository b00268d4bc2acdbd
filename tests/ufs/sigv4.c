#include "ufs/sigv4.h"

#include <curl/curl.h>
#include <string.h>

#include "tests/support/support.h"
#include "ufs/url.h"

/* The keys, time and signature are those of the listing example in the S3 API reference. */
Test(sigv4, matches_the_published_example)
{
    const struct credentials keys = {"AKIAIOSFODNN7EXAMPLE",
                                     "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
    struct http_request request = {0};

    url_put(&request.url, "https://examplebucket.s3.amazonaws.com/?max-keys=2&prefix=J");
    sigv4_sign(&request, &keys, "us-east-1", 1369353600);
    const struct curl_slist *last = request.headers;
    while (last->next)
        last = last->next;
    cr_assert_not_null(strstr(
        last->data, "Signature=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"));
    curl_slist_free_all(request.headers);
    writer_free(&request.url);
}
