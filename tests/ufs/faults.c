/* Faults that MinIO and nginx will not produce, from a scripted server on loopback. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/ufs/store.h"
#include "ufs/fellows.h"

#define SEED 3
#define STEPS_MAX 16
#define DEADLINE_MS (20 * WAIT_LIMIT_MS)
#define TAG "ETag: \"v1\"\r\n"
#define RANGE(first, last, length)                                                              \
    "206 Partial\r\nContent-Range: bytes " #first "-" #last "/1000\r\nContent-Length: " #length \
    "\r\n"
#define PAGE(xml)                                                            \
    {                                                                        \
        "200 OK\r\n", .text = "<ListBucketResult>" xml "</ListBucketResult>" \
    }
#define OBJECT(key) "<Contents><Key>" key "</Key><Size>1</Size><ETag>\"v\"</ETag></Contents>"
#define MORE(token) \
    "<IsTruncated>true</IsTruncated><NextContinuationToken>" token "</NextContinuationToken>"
#define LEADS_TO(token) PAGE(OBJECT("d/x") MORE(token))

/* One reply, on a connection of its own. The last step repeats. */
struct step {
    const char *head; /* from the status on; "" to hang up, and "..." to say nothing */
    uint64_t offset;  /* the body is the pattern's bytes from here, */
    size_t size;
    const char *text; /* or else this */
    bool stays_open;  /* and silent, while the server goes on to the next */
    int64_t takes_ms; /* by which the clock skips first */
};

static const struct found file = {.version = "v1", .size = 1000};

static struct {
    struct store store;
    unsigned transfers; /* 1 unless it is set */
    int listener;
    pthread_t thread;
    const struct step *steps;
    size_t step_count;
    _Atomic size_t served;
    char requests[STEPS_MAX][2048];
} mock;

static void play(int fd, const struct step *step)
{
    char body[2048];

    clock_skip_ms(step->takes_ms);
    if (strcmp(step->head, "...") == 0) {
        while (read(fd, body, sizeof body) > 0)
            continue;
    } else if (*step->head) {
        char head[1024];
        char length[64] = "";
        if (step->text && !strstr(step->head, "Content-Length") && !strstr(step->head, "chunked"))
            (void)snprintf(length, sizeof length, "Content-Length: %zu\r\n", strlen(step->text));
        int size = snprintf(head, sizeof head, "HTTP/1.1 %s%sConnection: close\r\n\r\n", step->head,
                            length);
        pattern_fill(SEED, step->offset, body, step->size);
        send(fd, head, (size_t)size, MSG_NOSIGNAL);
        send(fd, step->text ? step->text : body, step->text ? strlen(step->text) : step->size,
             MSG_NOSIGNAL);
    }
}

static void *serve(void *arg)
{
    static const struct step opening = PAGE(OBJECT("x"));
    bool opened = false;

    for (int fd; (fd = accept(mock.listener, NULL, NULL)) >= 0; opened = true) {
        size_t number = mock.served;
        char *request = mock.requests[MIN(number, STEPS_MAX - 1U)];
        ssize_t size = read(fd, request, sizeof *mock.requests - 1);
        request[MAX(size, 0)] = '\0';
        mock.served += opened;
        const struct step *step = opened ? &mock.steps[MIN(number, mock.step_count - 1)] : &opening;
        play(fd, step);
        if (!step->stays_open)
            close(fd);
    }
    return NULL;
}

static void start(enum store_kind kind, int64_t deadline_ms, const struct step *steps, size_t count)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    struct error err;
    char url[64];

    mock.steps = steps;
    mock.step_count = count;
    mock.served = 0;
    mock.store = (struct store){0};
    mock.listener = socket(AF_INET, SOCK_STREAM, 0);
    cr_assert(bind(mock.listener, (struct sockaddr *)&address, size) == 0 &&
              getsockname(mock.listener, (struct sockaddr *)&address, &size) == 0 &&
              listen(mock.listener, 16) == 0);
    assert_ok(thread_start(&mock.thread, "mock", serve, NULL, &err), err);
    (void)snprintf(url, sizeof url, "http://127.0.0.1:%u", ntohs(address.sin_port));
    setenv("AWS_ENDPOINT_URL", url, 1);
    assert_ok(store_open(&mock.store, kind == STORE_S3 ? "s3://bucket" : url, "--no-sign-request",
                         (struct ufs_limits){.transfers = MAX(mock.transfers, 1U),
                                             .deadline_ms = deadline_ms},
                         &err),
              err);
}

#define SCRIPT(kind, deadline_ms, ...)          \
    const struct step steps_[] = {__VA_ARGS__}; \
    start(kind, deadline_ms, steps_, ARRAY_SIZE(steps_))

static void finish(void)
{
    store_finish(&mock.store);
    shutdown(mock.listener, SHUT_RDWR);
    pthread_join(mock.thread, NULL);
    close(mock.listener);
}

static int read_range(uint64_t offset, uint64_t length, struct error *err)
{
    return store_read(&mock.store, "f", &file, SEED, offset, length, err);
}

/* Once finished. */
static bool was_asked(size_t number, const char *words)
{
    return strstr(mock.requests[number], words);
}

Test(faults, passing_trouble_is_retried_and_a_cut_body_resumes_at_its_offset)
{
    struct error err;

    SCRIPT(STORE_S3, 0, {"503 Slow Down\r\n", .text = "<Code>SlowDown</Code>"}, {""},
           {"200 OK\r\nContent-Length: 1000\r\n" TAG, 0, 300}, {"429 Later\r\n"},
           {RANGE(300, 999, 700) TAG, 300, 1}, {RANGE(301, 499, 199) TAG, 301, 199},
           {RANGE(500, 999, 500) TAG, 500, 500});
    assert_ok(read_range(0, 1000, &err), err);
    cr_assert_eq(ufs_engine_counters(mock.store.engine).bytes, 1000);
    finish();
    cr_assert(!was_asked(2, "Range:") && was_asked(2, "If-Match: \"v1\""));
    cr_assert(was_asked(4, "bytes=300-999") && was_asked(6, "bytes=500-999"));
}

Test(faults, a_file_that_changes_between_attempts_is_stale)
{
    struct error err;

    SCRIPT(STORE_S3, 0, {"200 OK\r\nContent-Length: 1000\r\n" TAG, 0, 300},
           {RANGE(300, 999, 700) "ETag: \"v2\"\r\n", 5, 700});
    assert_error(read_range(0, 1000, &err), err, -ESTALE, "was v1 and is v2");
    finish();
}

Test(faults, a_server_that_ignores_the_range_still_gives_the_right_bytes)
{
    struct error err;

    SCRIPT(STORE_HTML, 0, {"200 OK\r\nContent-Length: 1000\r\n" TAG, 0, 1000});
    assert_ok(read_range(400, 100, &err), err);
    finish();
}

Test(faults, a_stretch_that_is_sent_in_place_of_the_whole_file_is_refused)
{
    struct error err;

    SCRIPT(STORE_HTML, 0, {"200 OK\r\n" TAG, 0, 1000},
           {"200 OK\r\nContent-Range: bytes 1-1000/1001\r\nContent-Length: 1000\r\n" TAG, 1, 1000});
    assert_error(read_range(400, 100, &err), err, -EIO, "holds other bytes");
    finish();
}

Test(faults, a_reply_that_may_hold_other_bytes_is_refused)
{
    const struct {
        struct step step;
        int code;
        const char *words;
    } cases[] = {
        {{RANGE(401, 499, 99) TAG, 401, 99}, -EIO, "asked for bytes from 400"},
        {{RANGE(400, 499, 1000) TAG, 0, 1000}, -EIO, "asked for bytes from 400"},
        {{"206 Partial\r\n" TAG, 0, 100}, -EIO, "does not say which bytes"},
        {{RANGE(400, 499, 100), 0, 100}, -EIO, "neither ETag nor Last-Modified"},
        {{"200 OK\r\nContent-Encoding: gzip\r\n" TAG, 1, 1000}, -EIO, "compressed"},
        {{"200 OK\r\nContent-Length: 999\r\n" TAG, 1, 999}, -ESTALE, "size was 1000"},
        {{"200 OK\r\nETag: W/\"v1\"\r\n", 1, 1000}, -ESTALE, "changed"},
        {{"204 None\r\n" TAG}, -EIO, "HTTP 204"},
        {{"403 No\r\n", .text = "<Code>Denied</Code><Token>secret</Token>"}, -EACCES, "403 Denied"},
    };
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        start(STORE_HTML, 0, &cases[i].step, 1);
        assert_error(read_range(400, 100, &err), err, cases[i].code, cases[i].words);
        cr_assert_null(strstr(err.text, "secret"));
        finish();
        cr_assert_eq(mock.served, 1);
    }
}

#define OOPS(ms)                                                               \
    {                                                                          \
        "500 Oops\r\n", .text = "<Code>InternalError</Code>", .takes_ms = (ms) \
    }

Test(faults, lasting_trouble_ends_at_the_deadline_with_its_cause)
{
    struct found found;
    struct error err;

    SCRIPT(STORE_S3, DEADLINE_MS, OOPS(0), OOPS(0), OOPS(0), OOPS(DEADLINE_MS - WAIT_LIMIT_MS),
           OOPS(WAIT_LIMIT_MS), OOPS(DEADLINE_MS));
    int64_t start_ms = clock_true_ms();
    assert_error(read_range(0, 10, &err), err, -EIO, "5 attempts: HTTP 500 InternalError");
    /* The four pauses are of at least 25, 50, 100 and 200 ms, by a coarse clock. */
    cr_assert_geq(clock_true_ms() - start_ms, 300, "there was no back-off");
    assert_error(store_stat(&mock.store, "f", &found, &err), err, -EIO, "s3://bucket/f");
    finish();
}

/* Lets a third of the deadline go by on the read's first connection. */
static void begin_silent_read(struct reading *reading)
{
    size_t served = mock.served;

    reading_start(reading, &mock.store, "f", &file, SEED, 0, 10);
    wait_until(mock.served == served + 1);
    clock_skip_ms(DEADLINE_MS / 3);
    wait_until(mock.served == served + 2);
}

Test(faults, a_silent_connection_is_given_up_for_a_new_one)
{
    struct reading reading;
    struct error err;

    clock_expect_skips();
    SCRIPT(STORE_HTML, DEADLINE_MS, {"..."}, {RANGE(0, 9, 10) TAG, 0, 10}, {"..."});
    begin_silent_read(&reading);
    assert_ok(reading_finish(&reading, &err), err);
    begin_silent_read(&reading);
    clock_skip_ms(DEADLINE_MS - DEADLINE_MS / 3);
    assert_error(reading_finish(&reading, &err), err, -EIO, "no answer");
    finish();
}

Test(faults, a_straggler_is_raced_from_where_it_has_got_to)
{
    struct reading straggler;
    struct error err;

    mock.transfers = 4;
    SCRIPT(STORE_HTML, DEADLINE_MS,
           {"200 OK\r\nContent-Length: 1000\r\n" TAG, 0, 300, .stays_open = true},
           {RANGE(0, 9, 10) TAG, 0, 10}, {RANGE(300, 999, 700) TAG, 300, 700});
    reading_start(&straggler, &mock.store, "f", &file, SEED, 0, 1000);
    wait_until(ufs_engine_counters(mock.store.engine).bytes == 300);
    clock_sleep_ms(600);
    cr_assert_eq(mock.served, 1, "it was raced with no fellow to compare it with");
    assert_ok(read_range(0, 10, &err), err);
    assert_ok(reading_finish(&straggler, &err), err);
    cr_assert_eq(ufs_engine_counters(mock.store.engine).bytes, 1010);
    cr_assert_eq(ufs_engine_counters(mock.store.engine).raced_bytes, 700);
    finish();
    cr_assert(was_asked(2, "bytes=300-999"));
}

Test(fellows, races_are_rationed)
{
    struct fellows fellows = {0};
    int races = 0;

    for (int64_t i = 0; i < 1000; i++) {
        fellows_note(&fellows, MIB, 5000 + i, 5020 + i);
        cr_assert_not(fellows_allow_race(&fellows, MIB, 4990 + i, 5020 + i));
        races += fellows_allow_race(&fellows, MIB, 1000, 5020 + i);
        cr_assert(races <= (i + 1) / 20, "races may cost a twentieth of the bytes at most");
    }
    cr_assert(races >= 10 && races <= 12);
}

Test(faults, a_wait_that_the_server_asks_for_is_kept)
{
    struct error err;

    SCRIPT(STORE_HTML, 0, {"503 Later\r\nRetry-After: 1\r\n"}, {RANGE(0, 9, 10) TAG, 0, 10});
    int64_t start_ms = clock_now_ms();
    assert_ok(read_range(0, 10, &err), err);
    cr_assert_geq(clock_now_ms() - start_ms, 1000);
    finish();
}

Test(faults, stopping_cancels_what_runs_and_what_waits)
{
    struct reading readings[3];
    struct error err;

    SCRIPT(STORE_HTML, 0, {"..."});
    for (size_t i = 0; i < ARRAY_SIZE(readings); i++)
        reading_start(&readings[i], &mock.store, "f", &file, SEED, 0, 10);
    wait_until(mock.served == 1);
    ufs_engine_stop(mock.store.engine);
    for (size_t i = 0; i < ARRAY_SIZE(readings); i++)
        assert_error(reading_finish(&readings[i], &err), err, -ECANCELED, "shutting down");
    finish();
}

Test(faults, an_s3_listing_survives_empty_and_broken_pages_and_hides_impossible_names)
{
    struct found listed[3];
    struct error err;

    SCRIPT(STORE_S3, 0, PAGE(MORE("a+b=")), {"200 OK\r\n", .text = "<ListBucketResult><Conte"},
           PAGE(OBJECT("d/") OBJECT("d/..") OBJECT("other") OBJECT("d/1+%41") MORE("c")),
           PAGE("<EncodingType>url</EncodingType>" OBJECT("d%2F2+%41") OBJECT("d/x%00y")));
    cr_assert_eq(store_list(&mock.store, "d", listed, 3, &err), 2);
    cr_assert_str_eq(listed[0].name, "1+%41");
    cr_assert_str_eq(listed[1].name, "2 A");
    finish();
    cr_assert(was_asked(2, "continuation-token=a%2Bb%3D&"));
}

Test(faults, a_listing_that_cannot_be_whole_is_an_error)
{
    const struct {
        struct step step;
        const char *words;
    } cases[] = {
        {PAGE(MORE("same")), "again and again"},
        {PAGE(OBJECT("d/a") "<IsTruncated>true</IsTruncated>"), "again and again"},
        {PAGE("<IsTruncated>true</IsTruncated>"), "no way to go on"},
        {PAGE("<Contents><Size>1</Size></Contents>"), "without a key"},
        {{"200 OK\r\n", .text = "<html>Log in</html>"}, "not an S3 listing"},
        {{"404 No\r\n", .text = "<Code>NoSuchBucket</Code>"}, "no such bucket"},
        {{"301 Moved\r\nx-amz-bucket-region: eu-west-1\r\n"}, "--region eu-west-1"},
    };
    struct found found;
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        start(STORE_S3, 0, &cases[i].step, 1);
        assert_error(store_list(&mock.store, "d", &found, 1, &err), err, -EIO, cases[i].words);
        finish();
    }
}

Test(faults, an_s3_listing_that_goes_in_a_circle_is_an_error)
{
    struct found found;
    struct error err;

    SCRIPT(STORE_S3, 0, LEADS_TO("start"), LEADS_TO("a"), LEADS_TO("b"), LEADS_TO("c"),
           LEADS_TO("a"), LEADS_TO("b"), LEADS_TO("c"), PAGE(""));
    assert_error(store_list(&mock.store, "d", &found, 1, &err), err, -EIO, "again and again");
    finish();
}

Test(faults, an_s3_entry_without_size_or_etag_costs_one_head_and_fails_no_other)
{
    struct found listed[3];
    struct error err;

    SCRIPT(STORE_S3, 0,
           PAGE("<Contents><Key>d/a</Key></Contents><Contents><Key>d/b</Key></Contents>" OBJECT(
               "d/c")),
           {"200 OK\r\nContent-Length: 5\r\n" TAG}, {"200 OK\r\n"});
    cr_assert_eq(store_list(&mock.store, "d", listed, 3, &err), 3);
    cr_assert(listed[0].size == 5 && strcmp(listed[0].version, "v1") == 0);
    cr_assert(!*listed[1].version && listed[2].size == 1);
    finish();
    cr_assert(was_asked(1, "HEAD /bucket/d/a ") && was_asked(2, "HEAD /bucket/d/b "));
}

Test(faults, a_request_that_s3_timed_out_is_made_again)
{
    struct error err;

    SCRIPT(STORE_S3, 0, {"400 Bad\r\n", .text = "<Error><Code>RequestTimeout</Code></Error>"},
           {RANGE(0, 9, 10) TAG, 0, 10});
    assert_ok(read_range(0, 10, &err), err);
    finish();
}

Test(faults, an_index_page_gives_only_its_own_children_once)
{
    struct found listed[3];
    struct error err;

    SCRIPT(STORE_HTML, 0,
           {"200 OK\r\n", .text =
                              "<a href=../>up</a> <a href='?C=N;O=D'>sort</a> <a href=#top>.</a>"
                              "<a href=http://other.invalid/d/x>out</a> <a href=s/deep>deep</a>"
                              "<A HREF='a&amp;b'>1.2K</A> <a href=/d/a%26b#x>again</a>"
                              "<a href=x%2Fy>slash</a> <a href=./s/>s</a> <a href=z>dead</a>"},
           {"200 OK\r\nContent-Length: 1234\r\n" TAG}, {"404 No\r\n"});
    cr_assert_eq(store_list(&mock.store, "d", listed, 3, &err), 2);
    cr_assert(strcmp(listed[0].name, "a&b") == 0 && listed[0].size == 1234);
    cr_assert(strcmp(listed[1].name, "s") == 0 && S_ISDIR(listed[1].mode));
    finish();
    cr_assert_eq(mock.served, 3);
}

Test(faults, a_file_that_cannot_be_asked_about_is_listed_bare_and_says_why_itself)
{
    struct found found;
    struct error err;

    SCRIPT(STORE_HTML, 0, {"200 OK\r\n", .text = "<a href=f>f</a>"}, {"200 OK\r\n" TAG});
    cr_assert_eq(store_list(&mock.store, "d", &found, 1, &err), 1);
    cr_assert_str_empty(found.version);
    assert_error(store_stat(&mock.store, "d/f", &found, &err), err, -EIO,
                 "d/f: the server does not give the file's size");
    finish();
}
