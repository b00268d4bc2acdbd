/* What the page makes of results that no small run gives. It is well-formed XML, so it is parsed.
 */
#include "bench/page/page.h"

#include <libxml/parser.h>
#include <libxml/xpath.h>
#include <string.h>

#include "bench/page/page_file.h"
#include "bench/run/result_json.h"
#include "tests/support/support.h"

#define ODD "</title></svg><script>'\"&amp;%s é"

static xmlDoc *document;

static void forget(void)
{
    xmlFreeDoc(document);
    document = NULL;
}

TestSuite(page, .fini = forget);

/* Takes `result`. */
static void render(json_t *result, bool is_chart)
{
    struct error err;
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);

    cr_assert(result && out);
    assert_ok((is_chart ? page_print_chart : page_print)(result, NULL, out, &err), err);
    cr_assert_eq(fclose(out), 0);
    forget();
    document = xmlReadMemory(text, (int)size, NULL, NULL, XML_PARSE_NONET);
    cr_assert(document && !strstr(text, "nan") && !strstr(text, "inf"), "%s", text);
    free(text);
    json_decref(result);
}

static bool holds(const char *question)
{
    xmlXPathContext *context = xmlXPathNewContext(document);
    xmlXPathObject *answer = xmlXPathEvalExpression((const xmlChar *)question, context);
    bool is_true = answer && xmlXPathCastToBoolean(answer);

    xmlXPathFreeObject(answer);
    xmlXPathFreeContext(context);
    return is_true;
}

#define assert_holds(question) cr_assert(holds(question), "%s", question)

static json_t *phase(const char *name, double rate)
{
    return json_pack("{s:s, s:s, s:f, s:b}", "name", name, "figure", "mb_per_s", "mb_per_s", rate,
                     "complete", true);
}

/* Takes `object`. */
static json_t *with(json_t *object, const char *more)
{
    cr_assert_eq(json_object_update_new(object, json_loads(more, 0, NULL)), 0, "%s", more);
    return object;
}

static json_t *result_of(const char *mode, json_t *phases)
{
    return json_pack("{s:s, s:o}", "mode", mode, "phases", phases);
}

static json_t *simulated_cloud(void)
{
    json_t *warm = with(phase("warm", 800), "{\"spread\": {\"low\": 600, \"high\": 1000}}");

    return with(result_of("cloud", json_pack("[o, o]", phase("direct", 250), warm)),
                "{\"simulated\": {\"delay_ms\": 20, \"mb_per_s\": 90}}");
}

Test(page, bars_and_whiskers_are_to_scale_and_a_simulation_is_stamped_on_the_chart)
{
    render(simulated_cloud(), false);
    assert_holds("//g[title='direct: 250 MB/s']/rect[@width='25.00%']");
    assert_holds("//g[title='warm: 800 MB/s']/line[@x1='60.00%'][@x2='100.00%']");
    assert_holds("count(//figure) = count(//figure[.//svg/text[contains(., 'SIMULATED')]])");
    render(simulated_cloud(), true);
    assert_holds("/*[local-name()='svg'][namespace-uri()='http://www.w3.org/2000/svg']");
    assert_holds("count(//*[@class='stamp'][contains(., 'SIMULATED origin: 20 ms')]) = 1");
}

Test(page, the_last_interval_has_its_true_rate)
{
    json_t *steady = with(phase("read", 10), "{\"seconds\": 0.27, \"timeline\": {\"interval_ms\": "
                                             "100, \"bytes\": [1000000, 1000000, 700000]}}");

    render(result_of("read", json_pack("[o]", steady)), false);
    assert_holds("//figure[.//h3='Throughput over time']//polyline"
                 "[@points='0.00,0.0 18.52,0.0 55.56,0.0 87.04,0.0 100.00,0.0 ']");
}

Test(page, the_straggler_among_two_hundred_nodes_comes_first)
{
    json_t *total = phase("read", 20000);
    json_t *nodes = json_array();

    for (int i = 0; i < 200; i++) {
        json_t *node = phase("read", i == 77 ? 10 : 100);

        json_object_update_new(
            node, json_pack("{s:o, s:b}", "node", json_sprintf("n%d", i), "straggler", i == 77));
        json_array_append_new(nodes, node);
    }
    json_object_set_new(total, "nodes", nodes);
    render(result_of("read", json_pack("[o]", total)), false);
    assert_holds("count(//figure//rect) = 200 and count(//rect[contains(@class, 'flagged')]) = 1");
    assert_holds("//figure//rect[1][contains(@class, 'flagged')][title='n77: 10.0 MB/s']");
    assert_holds("count(//details//tbody/tr) = 200 and //tr[@class='bad'][th='n77']");
}

/* Takes `x`. */
static json_t *point(const char *sweep, const char *series, json_t *x, double gbit, bool is_flagged)
{
    json_t *made = phase(sweep, gbit * 125);

    json_object_update_new(made,
                           json_pack("{s:s, s:s, s:o, s:s, s:f, s:s?}", "sweep", sweep, "series",
                                     series, "x", x, "x_label", "message bytes", "gbit_per_s", gbit,
                                     "flagged", is_flagged ? "far below" : NULL));
    return made;
}

Test(page, a_sweep_is_lines_or_bars_or_a_grid)
{
    json_t *phases = json_array();

    for (int i = 0; i < 6; i++)
        json_array_append_new(phases, point("size", i % 2 ? "rdma" : "tcp",
                                            json_integer(1024 << i / 2), 10 + i, i == 3));
    json_array_append_new(phases, point("verb", "rdma", json_string("send"), 5, false));
    json_array_append_new(phases, with(point("pairs", "tcp", json_string("a b"), 2, true),
                                       "{\"from\": \"a\", \"to\": \"b\"}"));
    render(with(result_of("net", phases),
                "{\"recommended\": [{\"flag\": \"--x 1\", \"reason\": \"faster\"}],"
                " \"notes\": [\"rxe0 is Soft-RoCE.\"]}"),
           false);
    assert_holds("//figure[1][count(.//polyline) = 2][count(.//circle[@class='ring']) = 1]"
                 "[.//text='4 KiB'][.//text[contains(., 'Soft-RoCE')]]");
    assert_holds("//g[title='rdma, send: 5.00 Gb/s']");
    assert_holds("//rect[contains(@class, 'flagged')][title='a to b: 2.00']");
    assert_holds("count(//tr[@class='bad'][td='flagged: far below']) = 2");
    assert_holds("//li[code='--x 1'][contains(., 'faster')]");
}

Test(page, what_failed_is_marked_wherever_its_figure_shows)
{
    json_t *quick = with(point("polling", "rdma", json_string("busy"), 0, false),
                         "{\"figure\": \"operations_per_s\", \"p50_ms\": 0, \"errors\": 3}");
    json_t *link = with(point("pairs", "tcp", json_string("a b"), 2, false),
                        "{\"from\": \"a\", \"to\": \"b\", \"complete\": false}");

    render(result_of("net", json_pack("[o, o]", quick, link)), false);
    assert_holds("//g[.//tspan='has errors']/rect[contains(@class, 'flagged')]");
    assert_holds("//rect[contains(@class, 'flagged')][title='a to b: 2.00']");
    assert_holds("//figcaption/p[starts-with(., '2.00 Gb/s')]");

    json_t *brief = with(phase("epoch 2", 9), "{\"seconds\": 1, \"complete\": false}");
    render(result_of("epochs",
                     json_pack("[o, o]", with(phase("epoch 1", 9), "{\"seconds\": 60}"), brief)),
           false);
    assert_holds("//section[@class='tiles']/div[span='epoch 2'][contains(small, 'cut short')]");
    assert_holds("//figure[.//h3='Time of each epoch']//tspan='cut short'");
}

Test(page, a_small_cost_is_not_shown_as_none)
{
    json_t *cheap = with(point("transport", "rdma", json_string("rdma"), 90, false),
                         "{\"cpu_s_per_gb\": 0.0042}");

    render(result_of("net", json_pack("[o]", cheap)), false);
    assert_holds("//g[title='rdma: 0.0042 s/GB']");
}

Test(page, every_text_stays_text)
{
    json_t *node = json_pack("{s:s, s:s, s:s, s:{s:s}}", "node", ODD, "state", ODD, "error", ODD,
                             "machine", "host", ODD "\xef\xbf\xbf\x01");
    json_t *plain = phase(ODD, 1);
    json_t *pair = point(ODD "pairs", ODD, json_string(ODD), 1, false);

    json_object_update_new(plain, json_pack("{s:[s], s:[O, O], s:s}", "failures", ODD, "nodes",
                                            node, node, "served_by", ODD));
    json_object_update_new(pair, json_pack("{s:s, s:s}", "from", ODD, "to", ODD));
    render(json_pack("{s:s, s:s, s:[s], s:{s:[s]}, s:[o], s:[s], s:[o, o, o]}", "mode", ODD,
                     "error", ODD, "notes", ODD, "parameters", ODD, ODD, "nodes", node,
                     "recommended", ODD, "phases", plain, pair,
                     point(ODD, ODD, json_string(ODD), 1, false)),
           false);
    assert_holds("not(//script) and //dd[starts-with(., '</title></svg><script>')]"
                 "[contains(., '&amp;%s é')]");
}

Test(page, figures_that_make_no_sense_still_give_a_page)
{
    const char *const phases[] = {
        "{}",
        "{\"seconds\": 1e-300, \"timeline\": {\"interval_ms\": 1e300, \"bytes\": [1, -5, \"x\"]}}",
        "{\"seconds\": 9, \"timeline\": {\"interval_ms\": 50, \"bytes\": [0, 0, 0]}}",
        "{\"latency\": {\"ns\": [0, 9e18], \"counts\": [1e18]}, \"spread\": {}}",
        "{\"sweep\": \"s\", \"x\": -1e300, \"x_label\": \"bytes\", \"gbit_per_s\": 1e300}",
    };

    for (size_t i = 0; i < 2 * ARRAY_SIZE(phases); i++)
        render(result_of("read", json_pack("[o]", with(phase("p", 0), phases[i / 2]))), i % 2);
}

Test(page, a_file_that_comes_during_the_run_is_kept)
{
    const char *path = path_in(temp_folder(), "report.html");
    json_t *result = simulated_cloud();
    struct error err;

    assert_ok(page_file_check(path, &err), err);
    write_text(path, "mine");
    assert_error(page_file_write(path, result, NULL, &err), err, -EEXIST, "not a report");
    json_decref(result);
}
