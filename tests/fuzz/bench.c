/* What fsbench and the doctor read: agents' orders, saved results, requests, and a driver's DCB. */
#include <linux/dcbnl.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>

#include "base/path.h"
#include "base/text.h"
#include "bench/change/comparison.h"
#include "bench/files/stamp.h"
#include "bench/nodes/order.h"
#include "bench/nodes/permit.h"
#include "bench/nodes/protocol.h"
#include "bench/origin/reply.h"
#include "bench/run/result_json.h"
#include "cli/doctor_qos.h"
#include "tests/fuzz/support/fuzz.h"

#define ALLOWED "s3://bucket/top"

static struct dataset *dataset;

/* Returns the messages up to the first fault, which is a null. */
static json_t *take_messages(struct input input, size_t piece)
{
    struct evbuffer *stream = evbuffer_new();
    json_t *messages = json_array();
    json_t *message;
    struct error err;
    int rc = 0;

    for (size_t at = 0; rc == 0 && at < input.size; at += piece) {
        evbuffer_add(stream, input.bytes + at, MIN(piece, input.size - at));
        while ((rc = message_take(stream, &message, &err)) > 0)
            json_array_append_new(messages, message);
    }
    if (!succeeded(rc, &err))
        json_array_append_new(messages, json_null());
    evbuffer_free(stream);
    return messages;
}

/* Only operands that are URLs are tried, since the others would be looked for on this machine. */
static bool permit(const struct order *order)
{
    const struct strings urls = {(char *[]){ALLOWED, NULL}, 1};
    struct strings args = {0};
    struct error err;

    if (!succeeded(permit_command(order->mode, &order->flags, &err), &err))
        return false;
    for (size_t i = 0; i < order->flags.count; i++)
        require(strchr(order->flags.items[i], '=') &&
                !text_starts_with(order->flags.items[i], "--key-file"));
    for (size_t i = 0; i < order->operands.count; i++)
        if (!same(order->mode, "cloud") || !text_starts_with(order->operands.items[i], "s3://"))
            return false;
    int rc = permit_places(&(struct confines){fuzz_folder(), &urls}, order->mode, &order->flags,
                           &order->operands, &args, &err);
    for (size_t i = 0; i < args.count; i++)
        require(path_below(ALLOWED, args.items[i]));
    strings_free(&args);
    return succeeded(rc, &err);
}

static bool try_order(struct input input)
{
    json_t *whole = take_messages(input, input.size);
    json_t *split = take_messages(input, 1 + input.size / 7);
    struct order order = {0};
    struct trial trial = {0};
    struct error err;

    require(json_equal(whole, split));
    bool is_taken = succeeded(order_read(json_array_get(whole, 0), &order, &trial, &err), &err);
    require(!is_taken || (trial.node < trial.node_count && trial.node_names[trial.node]));
    is_taken = is_taken && permit(&order);
    order_free(&order);
    json_decref(whole);
    json_decref(split);
    return is_taken;
}

/* Returns how many regressions there are. */
static double compare(const struct saved *results, size_t count)
{
    json_t *comparison, *printed;
    struct error err;
    size_t size;
    char *text;
    FILE *out = open_memstream(&text, &size);

    require(comparison_make(results, count, &(struct tolerances){5, 20}, &comparison, &err) == 0);
    result_print_json(comparison, out);
    require(fflush(out) == 0 && (printed = json_loads(text, 0, NULL)));
    require(comparison_print(comparison, out, &err) == 0 && fclose(out) == 0);
    require(!strchr(text, '\x1b'));
    double regressions = result_number(comparison, "regressions");
    json_decref(comparison);
    json_decref(printed);
    free(text);
    return regressions;
}

#define RESULT(rate)                                                                        \
    "{\"schema\":1,\"mode\":\"read\",\"version\":\"0.1.0\",\"parameters\":{\"threads\":2}," \
    "\"machine\":{\"cpus\":2,\"kernel\":\"6.1\"},\"nodes\":[{\"name\":\"a\"}],\"phases\":[" \
    "{\"name\":\"cold\",\"figure\":\"mb_per_s\",\"mb_per_s\":" rate ",\"p99_ms\":1.5,"      \
    "\"errors\":0,\"complete\":true,\"seconds\":3,\"runs\":{\"mb_per_s\":[" rate ",90,110]}}]}"

static struct saved baseline;

/* Against itself no result is a regression. */
static bool try_result(struct input input)
{
    struct saved results[COMPARISON_HISTORY_MIN + 1];
    struct saved saved;
    struct error err;

    int rc = saved_load(fuzz_file("result.json", input.bytes, input.size), &saved, &err);
    if (succeeded(rc, &err)) {
        require(compare((struct saved[]){saved, saved}, 2) == 0);
        compare((struct saved[]){baseline, saved}, 2);
        for (size_t i = 0; i < ARRAY_SIZE(results); i++)
            results[i] = i % 2 ? baseline : saved;
        compare(results, ARRAY_SIZE(results));
    }
    saved_free(&saved);
    return rc == 0;
}

static bool try_stamp(struct input input)
{
    char name[STAMP_NAME_BYTES];
    struct stamp stamp;

    if (!stamp_parse(input.text, &stamp))
        return false;
    stamp_name(&stamp, name);
    require(same(name, input.text));
    return true;
}

/* To the simulated cloud. */
static bool try_request(struct input input)
{
    static struct origin_reply reply;

    if (input.size >= ORIGIN_REQUEST_MAX)
        return false;
    origin_reply_to(dataset, input.text, &reply);
    uint64_t size = reply.index ? strlen(reply.index) : reply.file.size;
    require(reply.length == 0 || (reply.offset < size && reply.length <= size - reply.offset));
    require(reply.head_size < sizeof reply.head);
    require(memmem(reply.head, reply.head_size, "\r\n\r\n", 4) == reply.head + reply.head_size - 4);
    free(reply.index);
    return reply.length > 0;
}

static bool try_dcb(struct input input)
{
    struct dcb dcb = qos_unknown().dcb;

    dcb_parse(input.bytes, input.size, &dcb);
    for (size_t i = 0; i < QOS_DSCPS; i++)
        require(dcb.priority_of_dscp[i] >= QOS_UNKNOWN && dcb.priority_of_dscp[i] < QOS_PRIORITIES);
    return dcb.trust == TRUST_DSCP;
}

fuzz_part *const fuzz_parts[] = {try_order, try_result, try_stamp, try_request, try_dcb, NULL};

static void sow_dcb(void)
{
    const struct {
        struct nlmsghdr head;
        struct dcbmsg message;
        struct nlattr ieee, table, entry;
        struct dcb_app application;
    } reply = {{sizeof reply, RTM_GETDCB}, {.cmd = DCB_CMD_IEEE_GET},
               {16, DCB_ATTR_IEEE},        {12, DCB_ATTR_IEEE_APP_TABLE},
               {8, DCB_ATTR_IEEE_APP},     {IEEE_8021QAZ_APP_SEL_DSCP, 3, 26}};
    struct writer bytes = {0};

    put_bytes(&bytes, &reply, sizeof reply);
    seed(try_dcb, &bytes);
}

void fuzz_sow(void)
{
    const struct dataset_shape shape = {1, {{"small", 6, 100, 3}}};
    const char *file = fuzz_file("result.json", RESULT("100"), strlen(RESULT("100")));
    char name[STAMP_NAME_BYTES];
    struct error err;

    require(dataset_create(&shape, &dataset, &err) == 0);
    require(saved_load(file, &baseline, &err) == 0);
    baseline.path = "baseline.json";
    /* The words are --size=1M, --region=a, s3://bucket/top/a and n. */
    seed_text(try_order, "{\"mode\":\"cloud\",\"flags\":[\"2d2d73697a653d314d\","
                         "\"2d2d726567696f6e3d61\"],"
                         "\"operands\":[\"73333a2f2f6275636b65742f746f702f61\"],\"repeat\":1,"
                         "\"nodes\":[\"6e\"],\"node\":0,\"token\":7}\n{\"go\":true}\n");
    seed_text(try_result, RESULT("20"));
    stamp_name(&(struct stamp){0, 2, 1, 4, 4096, 7}, name);
    seed_text(try_stamp, name);
    seed_text(try_request, "GET /small/0000/0000001.bin HTTP/1.1\r\nRange: bytes=10-19\r\n"
                           "Connection: close");
    seed_text(try_request, "GET /small/ HTTP/1.0");
    seed_text(try_request, "GET /data?list-type=2&prefix=small%2F0000%2F&delimiter=%2F&max-keys=2"
                           "&continuation-token=1 HTTP/1.1");
    sow_dcb();
}
