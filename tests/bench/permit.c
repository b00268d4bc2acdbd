/* What a node refuses by itself, whatever its coordinator has checked. */
#include "bench/nodes/permit.h"

#include "tests/support/support.h"

static const struct strings urls = {(char *[]){"s3://bucket/data/", "http://127.0.0.1:9000"}, 2};

/* Only judges the words: nothing is opened or contacted. */
static bool permits(const char *mode, char *flag, char *operand)
{
    struct strings args = {0};
    struct error err;

    int rc = permit_places(&(struct confines){"/", &urls}, mode, &(struct strings){&flag, !!flag},
                           &(struct strings){&operand, !!operand}, &args, &err);
    strings_free(&args);
    return rc == 0;
}

Test(permit, only_modes_that_measure_are_run)
{
    static const char *const modes[] = {"agent",  "passthrough", "origin",    "compare",
                                        "layers", "rea",         "read meta", ""};

    cr_assert(permits("read", NULL, "/"));
    for (size_t i = 0; i < ARRAY_SIZE(modes); i++)
        cr_assert_not(permits(modes[i], NULL, NULL), "%s", modes[i]);
}

Test(permit, no_flag_names_a_file_or_opens_a_port)
{
    static char *const flags[] = {
        "--report=x",
        "--key-file=x",
        "--no-auth=on",
        "--nodes=x",
        "--state-dir=x",
        "--log-file=x",
        "--sources=x",
        "--manifest=x",
        "--disk-cache=x",
        "--staging-dir=x",
        "--listen=x",
        "--metrics=x",
        "--profile=x",
        "--proxy=x",
        "--ca-bundle=x",
        "--rw=on",
        "--workers=@x",
        "--region=x/",
        "--threads",
        "--=x",
        "--",
        "-f",
        "x",
        "",
    };

    cr_assert(permits("cloud", "--threads=1", NULL));
    for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
        cr_assert_not(permits("cloud", flags[i], NULL), "%s", flags[i]);
}

Test(permit, a_url_is_allowed_with_what_lies_below_it)
{
    cr_assert(permits("cloud", "--endpoint=http://127.0.0.1:9000/", "s3://bucket/data"));
    cr_assert(permits("cloud", NULL, "s3://bucket/data/train"));
    cr_assert_not(permits("cloud", NULL, "s3://bucket/database"));
    cr_assert_not(permits("cloud", NULL, "s3://bucket"));
    cr_assert_not(permits("cloud", "--endpoint=http://127.0.0.1:90001", NULL));
    cr_assert_not(permits("cloud", "--endpoint=http://127.0.0.1:9000/another-bucket", NULL));
    cr_assert_not(permits("cloud", "--endpoint=http://127.0.0.1:9000@127.0.0.2", NULL));
}
