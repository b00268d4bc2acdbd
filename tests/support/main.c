/* The runner of every test program. Criterion runs each test in a process of its own. */
#include <criterion/criterion.h>
#include <criterion/internal/ordered-set.h>
#include <criterion/options.h>
#include <fnmatch.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TEST_LIMIT_S 300

static bool is_users_setting(const char *variable)
{
    bool minio_key = fnmatch("AWS_ACCESS_KEY_ID=*", variable, 0) == 0 ||
                     fnmatch("AWS_SECRET_ACCESS_KEY=*", variable, 0) == 0;

    if (minio_key && getenv("WARMFS_TEST_S3_ENDPOINT"))
        return false;
    if (fnmatch("WARMFS_*", variable, 0) == 0)
        return fnmatch("WARMFS_TEST_*", variable, 0) != 0;
    return fnmatch("AWS_*", variable, 0) == 0 || fnmatch("*_proxy=*", variable, FNM_CASEFOLD) == 0;
}

/* Keeps tests away from the user's cloud account and from any host but their own servers. */
static bool isolate_environment(void)
{
    char **kept = environ;

    for (char **variable = environ; *variable; variable++) {
        if (!is_users_setting(*variable))
            *kept++ = *variable;
    }
    *kept = NULL;
    return setenv("WARMFS_CONFIG", "", 1) == 0 &&
           setenv("AWS_EC2_METADATA_DISABLED", "true", 1) == 0 &&
           setenv("AWS_CONFIG_FILE", "/dev/null", 1) == 0 &&
           setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", 1) == 0;
}

/* Criterion's own --timeout only shortens the limits that tests already have. */
static void limit_tests(const struct criterion_test_set *tests)
{
    const struct criterion_suite_set *suite;
    const struct criterion_test *test;

    FOREACH_SET(suite, tests->suites) {
        if (!suite->tests || (suite->suite.data && suite->suite.data->timeout > 0))
            continue;
        FOREACH_SET(test, suite->tests) {
            if (test->data->timeout == 0)
                test->data->timeout = TEST_LIMIT_S;
        }
    }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)remove(path);
    return 0;
}

int main(int argc, char *argv[])
{
    const char *parent = getenv("TMPDIR");
    char scratch[PATH_MAX];
    bool passed = true;

    (void)snprintf(scratch, sizeof scratch, "%s/warmfs-XXXXXX", parent ? parent : "/tmp");
    if (!isolate_environment() || !mkdtemp(scratch) || setenv("TMPDIR", scratch, 1) < 0) {
        perror(scratch);
        return 1;
    }
    struct criterion_test_set *tests = criterion_initialize();
    limit_tests(tests);
    if (criterion_handle_args(argc, argv, true))
        passed = criterion_run_all_tests(tests);
    criterion_finalize(tests);
    (void)nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);

    /* Leaks count in the tests' processes. Those in this one are Criterion's. */
    (void)fflush(NULL);
    _exit(!passed);
}
