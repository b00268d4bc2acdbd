/* Verdicts on what no test machine has: small limits, a link that damages bytes, old workers. */
#include <string.h>

#include "cli/doctor_machine.h"
#include "cli/doctor_nic.h"
#include "cli/doctor_worker.h"
#include "tests/cli/doctor_rig.h"
#include "transport/pattern.h"

TestSuite(doctor, .init = rig_clear, .fini = rig_clear);

static void judge_memlock(const struct settings *settings, uint64_t limit, unsigned devices,
                          const char *words)
{
    rig_clear();
    doctor_judge_memlock(settings, (struct memlock){limit, devices}, &rig_findings);
    assert_says("memlock", words);
}

Test(doctor, memlock_must_hold_what_each_role_pins_for_each_device)
{
    struct settings settings = {.cache_bytes = GIB, .buffer_bytes = 128 * MIB};

    judge_memlock(&settings, UINT64_MAX, 1, "pass: there is no limit");
    judge_memlock(&settings, 64 * KIB, 0, "pass: ");
    judge_memlock(&settings, 2 * GIB, 1, "pass: ");
    judge_memlock(&settings, 2 * GIB, 4, "warn: the limit of 2.0 GiB, over 4 devices, is too low");
    settings.members.workers = "gpu01";
    settings.transport = TRANSPORT_RDMA;
    judge_memlock(&settings, 256 * MIB, 1, "pass: ");
    judge_memlock(&settings, 8 * MIB, 1, "warn: the limit of 8.0 MiB lets RDMA use only part");
    judge_memlock(&settings, 64 * KIB, 1, "fail: ");
    settings.listen = ":7460";
    judge_memlock(&settings, 256 * MIB, 1, "fail: the limit of 256.0 MiB is too low for a worker");
}

Test(doctor, a_card_that_pages_on_demand_works_under_a_low_memlock)
{
    struct settings settings = {.cache_bytes = GIB,
                                .buffer_bytes = 128 * MIB,
                                .transport = TRANSPORT_RDMA,
                                .listen = ":7460"};
    const struct memlock memlock = {8 * MIB, 1, .pages_on_demand = true};

    settings.rdma.paging = RDMA_PAGING_AUTO;
    doctor_judge_memlock(&settings, memlock, &rig_findings);
    assert_says("memlock", "warn: the limit of 8.0 MiB is too low to pin all");
    rig_clear();
    settings.rdma.paging = RDMA_PAGING_ON;
    doctor_judge_memlock(&settings, memlock, &rig_findings);
    assert_says("memlock", "pass: ");
}

Test(doctor, infiniband_needs_an_ip_address)
{
    static const char *const words[] = {[ADDRESSING_UNKNOWN] = "unknown: ",
                                        [ADDRESSING_NONE] = "unused -> give ib0 an IP address",
                                        [ADDRESSING_IP] = "pass: "};
    const struct rdma_port port = {.link_layer = "InfiniBand"};

    for (unsigned i = 0; i < ARRAY_SIZE(words); i++) {
        rig_clear();
        nic_judge(&(struct nic){&port, "ib0", .addressing = i, .gids.is_shown = true},
                  &(struct nic_demands){&(struct rdma_settings){0}}, "mlx5_0/1", &rig_findings);
        assert_says("gids", words[i]);
    }
}

Test(doctor, a_long_list_ends_in_a_whole_item_and_says_that_there_are_more)
{
    struct phrase list = {""};

    for (int i = 0; i < 64; i++)
        phrase_add(&list, "gpu%02d has 22.39.1002", i);
    phrase_add(&list, "x");
    cr_assert_str_eq(strrchr(list.text, '.'), ".1002, and more");
}

static void judge_verbs(struct verbs verbs, struct rdma_settings rdma, size_t workers)
{
    const struct rdma_port port = {.link_layer = "InfiniBand"};

    rig_clear();
    nic_judge(&(struct nic){&port, .verbs = verbs}, &(struct nic_demands){&rdma, true, workers},
              "mlx5_0/1", &rig_findings);
}

Test(doctor, a_card_is_held_to_the_queues_that_are_asked_of_it)
{
    struct verbs verbs = {.limits = {2048, 256, 4096}, .mtu = 2048, .mtu_max = 4096};

    judge_verbs(verbs, (struct rdma_settings){.queue_depth = 128}, 2048);
    assert_says("queue-pairs", "pass: 2048 queue pairs");
    assert_says("mtu", "warn: a packet carries 2048 bytes, and could carry 4096 -> raise");
    judge_verbs(verbs, (struct rdma_settings){.queue_pairs = 2}, 1025);
    assert_says("queue-pairs", "warn: 1025 workers need 2050 queue pairs");
    judge_verbs(verbs, (struct rdma_settings){.queue_pairs = 4}, 1);
    assert_says("queue-pairs", "-> give --rdma-queue-pairs 2");
    judge_verbs(verbs, (struct rdma_settings){.queue_depth = 512}, 1);
    assert_says("queue-pairs", "-> give --rdma-queue-depth 256");
    verbs.limits.queue_entries = 2;
    judge_verbs(verbs, (struct rdma_settings){0}, 1);
    assert_says("queue-pairs", "fail: ");
}

/* Answers as a worker does, but spoils its third reply. */
struct saboteur {
    struct service service;
    enum harm { HARM_NONE, HARM_FLIP, HARM_CUT, HARM_REPEAT, HARMS } harm;
    unsigned calls;
    uint8_t buffer[PATTERN_BYTES_MAX];
};

static void ignore(struct call *call)
{
}

static void answer_badly(struct service *service, struct call *call)
{
    struct saboteur *saboteur = CONTAINER_OF(service, struct saboteur, service);
    enum harm harm = ++saboteur->calls == 3 ? saboteur->harm : HARM_NONE;
    struct call honest = *call;

    honest.done = ignore;
    pattern_answer(&honest);
    cr_assert_eq(honest.error.code, 0);
    if (harm != HARM_REPEAT)
        memcpy(saboteur->buffer, honest.data, honest.size);
    lease_release(honest.lease);
    saboteur->buffer[honest.size - 1] ^= harm == HARM_FLIP;
    call_reply(call, saboteur->buffer, honest.size - (harm == HARM_CUT), NULL);
}

Test(doctor, a_transfer_notices_a_flipped_a_missing_and_a_stale_byte)
{
    for (enum harm harm = HARM_NONE; harm < HARMS; harm++) {
        struct saboteur saboteur = {{answer_badly}, harm};
        struct error err;
        uint64_t bytes;

        int rc = visit_transfer(&saboteur.service, &bytes, &err);
        cr_assert_eq(rc, harm == HARM_NONE ? 0 : -EBADMSG);
        cr_assert_eq(bytes / PATTERN_BYTES_MAX, harm == HARM_NONE ? 15 : 2 - (harm == HARM_REPEAT));
    }
}

Test(doctor, a_pattern_is_refused_without_a_seed_or_beyond_its_size)
{
    const uint8_t seed[PATTERN_BODY_BYTES] = {1};
    struct call call = {OP_PATTERN, CALL_PROMPT, seed, sizeof seed - 1, 8, ignore};

    pattern_answer(&call);
    cr_assert_eq(call.error.code, -EINVAL);
    call = (struct call){OP_PATTERN, CALL_PROMPT, seed, sizeof seed, PATTERN_BYTES_MAX + 1, ignore};
    pattern_answer(&call);
    cr_assert_eq(call.error.code, -EINVAL);
}

static json_t *metrics_with(int retransmits)
{
    return json_pack("{s[{ss s{ss} si} {ss s{ssss} si}]}", "series", "name", "warmfs_build_info",
                     "labels", "version", "0.0.9", "value", 1, "name",
                     "warmfs_rdma_port_retransmits_total", "labels", "device", "mlx5_0", "port",
                     "1", "value", retransmits);
}

Test(doctor, a_worker_that_sends_again_or_is_of_another_release_is_named)
{
    struct visit visit = {{"gpu01:7460"}, .exam.state = EXAM_DONE};
    json_t *before = metrics_with(5), *after = metrics_with(12);

    visit_judge_rdma(before, after, true, (struct check){&rig_findings, "worker-rdma"});
    assert_says("worker-rdma", "warn: rising: mlx5_0/1 retransmits +7");
    visit_note_traits(&visit, after);
    visits_compare(&visit, 1, &rig_findings);
    assert_says("alike",
                "warn: 1 of 1 workers differ from " WARMFS_VERSION ": gpu01:7460 has 0.0.9");
    json_decref(before);
    json_decref(after);
}
