/*
 * The keys, time and signatures are Amazon's, from the examples under "Signature Calculations for
 * the Authorization Header" in the Amazon S3 API Reference.
 */
#include "ufs/sigv4.h"

#include <curl/curl.h>
#include <string.h>

#include "tests/support/support.h"
#include "ufs/url.h"

Test(sigv4, matches_the_published_examples)
{
    const struct credentials keys = {"AKIAIOSFODNN7EXAMPLE",
                                     "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
    const struct {
        const char *target, *header, *ending;
    } examples[] = {
        {"/test.txt", "range:bytes=0-9",
         "SignedHeaders=host;range;x-amz-content-sha256;x-amz-date,"
         "Signature=f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41"},
        {"/?lifecycle=", NULL,
         "Signature=fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543"},
        {"/?max-keys=2&prefix=J", NULL,
         "Signature=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(examples); i++) {
        struct http_request request = {0};

        url_put(&request.url, "https://examplebucket.s3.amazonaws.com");
        url_put(&request.url, examples[i].target);
        sigv4_sign(&request,
                   &(struct sigv4){&keys, "us-east-1", "s3", 1369353600, examples[i].header});
        const struct curl_slist *last = request.headers;
        while (last->next)
            last = last->next;
        cr_assert_not_null(strstr(last->data, examples[i].ending), "%s", last->data);
        http_request_free(&request);
    }
}
