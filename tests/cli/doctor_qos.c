/* What only a card tells: its DCB replies, laid out as linux/dcbnl.h has them, and the verdicts. */
#include "cli/doctor_qos.h"

#include <linux/dcbnl.h>
#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "tests/cli/doctor_rig.h"

TestSuite(doctor_qos, .init = rig_clear, .fini = rig_clear);

static void put_attribute(struct writer *out, uint16_t type, const void *value, size_t size)
{
    put_bytes(out, &(struct nlattr){(uint16_t)(NLA_HDRLEN + size), type}, NLA_HDRLEN);
    if (size > 0)
        put_bytes(out, value, size);
    while (out->size % NLA_ALIGNTO)
        put_u8(out, 0);
}

static void put_nested(struct writer *out, uint16_t type, struct writer *inner)
{
    put_attribute(out, type, inner->data, inner->size);
    writer_free(inner);
}

static struct writer reply_with(const struct ieee_pfc *pfc, const struct dcb_app *applications,
                                size_t count)
{
    struct writer table = {0}, ieee = {0}, reply = {0};

    for (size_t i = 0; i < count; i++)
        put_attribute(&table, DCB_ATTR_IEEE_APP, &applications[i], sizeof *applications);
    put_attribute(&ieee, DCB_ATTR_IEEE_ETS, &(struct ieee_ets){0}, sizeof(struct ieee_ets));
    if (pfc)
        put_attribute(&ieee, DCB_ATTR_IEEE_PFC, pfc, sizeof *pfc);
    put_nested(&ieee, DCB_ATTR_IEEE_APP_TABLE | NLA_F_NESTED, &table);
    put_attribute(&ieee, DCB_ATTR_IEEE_PEER_PFC, &(struct ieee_pfc){8, 0xff}, sizeof *pfc);
    put_bytes(&reply, &(struct nlmsghdr){.nlmsg_type = RTM_GETDCB}, NLMSG_HDRLEN);
    put_bytes(&reply, &(struct dcbmsg){.cmd = DCB_CMD_IEEE_GET}, sizeof(struct dcbmsg));
    put_attribute(&reply, DCB_ATTR_IFNAME, "eth0", sizeof "eth0");
    put_nested(&reply, DCB_ATTR_IEEE, &ieee);
    cr_assert(!reply.failed);
    memcpy(reply.data, &(uint32_t){(uint32_t)reply.size}, sizeof(uint32_t));
    return reply;
}

static struct dcb parse(struct writer reply)
{
    struct dcb dcb = qos_unknown().dcb;

    dcb_parse(reply.data, reply.size, &dcb);
    writer_free(&reply);
    return dcb;
}

static const struct ieee_pfc on_3 = {.pfc_cap = 8, .pfc_en = 1 << 3};
static const struct dcb_app applications[] = {{IEEE_8021QAZ_APP_SEL_DGRAM, 5, 48},
                                              {IEEE_8021QAZ_APP_SEL_DSCP, 3, 26},
                                              {IEEE_8021QAZ_APP_SEL_DSCP, 0, 0},
                                              {IEEE_8021QAZ_APP_SEL_DSCP, 1, 4791}};

static struct qos lossless(void)
{
    return (struct qos){.interface = "eth0",
                        .dcb = parse(reply_with(&on_3, applications, ARRAY_SIZE(applications))),
                        .ecn_mask = 1 << 3,
                        .tos = 106};
}

static void judge(struct qos qos)
{
    rig_clear();
    qos_judge(&qos, "mlx5_0/1", &rig_findings);
}

Test(doctor_qos, a_reply_gives_our_own_pfc_and_the_code_points)
{
    struct dcb dcb = lossless().dcb;

    cr_assert_eq(dcb.pfc_mask, 1 << 3);
    cr_assert_eq(dcb.trust, TRUST_DSCP);
    cr_assert_eq(dcb.priority_of_dscp[26], 3);
    cr_assert_eq(dcb.priority_of_dscp[0], 0);
    cr_assert_eq(dcb.priority_of_dscp[48], QOS_UNKNOWN);
    cr_assert_eq(parse(reply_with(&on_3, applications, 1)).trust, TRUST_PCP);
    dcb = parse(reply_with(NULL, NULL, 0));
    cr_assert(dcb.trust == TRUST_UNKNOWN && dcb.pfc_mask == QOS_UNKNOWN);
}

Test(doctor_qos, a_refusal_or_a_short_reply_tells_nothing)
{
    struct writer whole = reply_with(&on_3, applications, ARRAY_SIZE(applications));

    for (uint32_t size = NLMSG_HDRLEN; size < whole.size; size++) {
        struct writer cut = {0};

        put_bytes(&cut, whole.data, size);
        if (size % 2)
            memcpy(cut.data, &size, sizeof size);
        cr_assert_eq(parse(cut).pfc_mask, QOS_UNKNOWN, "cut at %u", size);
    }
    memcpy(whole.data + offsetof(struct nlmsghdr, nlmsg_type), &(uint16_t){NLMSG_ERROR}, 2);
    cr_assert_eq(parse(whole).pfc_mask, QOS_UNKNOWN);
}

Test(doctor_qos, the_kernel_has_nothing_to_say_of_loopback)
{
    struct qos qos = qos_unknown();

    strcpy(qos.interface, "lo");
    qos_ask_driver(&qos);
    judge(qos);
    cr_assert_eq(rig_findings.counts[GRADE_UNKNOWN], 6);
}

Test(doctor_qos, a_lossless_class_passes_all)
{
    judge(lossless());
    cr_assert_eq(rig_findings.counts[GRADE_PASS], 6);
    assert_says("tos", "pass: TOS 106 (DSCP 26) lands on priority 3");
}

Test(doctor_qos, a_lossy_class_is_told_the_lossless_one)
{
    struct qos qos = lossless();

    qos.tos = 0;
    judge(qos);
    assert_says("tos", "warn: TOS 0 (DSCP 0) lands on priority 0, which is lossy");
    assert_says("tos", "-> give the mount --rdma-tos 104");
    assert_says("ecn", "warn: off for priority 0");
    qos.is_tos_forced = true;
    judge(qos);
    assert_says("tos", "-> write 104 to the device's tc/");
}

Test(doctor_qos, a_class_that_is_not_shown_does_not_pass)
{
    const int classes[] = {QOS_UNKNOWN, 40};
    struct qos qos = lossless();

    for (size_t i = 0; i < ARRAY_SIZE(classes); i++) {
        qos.tos = classes[i];
        judge(qos);
        assert_says("tos", "unknown: ");
        assert_says("ecn", "unknown: ");
    }
}

Test(doctor_qos, without_trust_in_dscp_the_vlan_decides)
{
    struct qos qos = lossless();

    qos.dcb = parse(reply_with(&on_3, NULL, 0));
    qos.service_level = 3;
    judge(qos);
    assert_says("trust", "warn: DSCP is not trusted");
    assert_says("vlan", "warn: ");
    assert_says("tos", "warn: TOS 106 (DSCP 26) lands on priority 0");
    qos.is_tagged = 1;
    judge(qos);
    cr_assert_eq(rig_findings.counts[GRADE_PASS], 6);
}

Test(doctor_qos, a_port_needs_pause_frames_or_pfc_but_not_both)
{
    struct qos qos = lossless();

    qos.pause = 1;
    judge(qos);
    assert_says("pause", "warn: pause frames and PFC are both on");
    qos.dcb.pfc_mask = 0;
    judge(qos);
    cr_assert_eq(rig_findings.counts[GRADE_PASS], 6);
    qos.pause = 0;
    judge(qos);
    assert_says("pause", "warn: ");
    assert_says("pfc", "warn: ");
    assert_says("tos", "warn: ");
    qos.dcb = qos_unknown().dcb;
    judge(qos);
    assert_says("pause", "unknown: ");
}

Test(doctor_qos, pause_frames_that_are_only_offered_do_not_pass)
{
    struct ethtool_pauseparam reply = {.rx_pause = 1, .tx_pause = 1};
    struct qos qos = lossless();

    cr_assert_eq(pause_parse(&reply), 1);
    reply.autoneg = 1;
    qos.pause = pause_parse(&reply);
    qos.dcb.pfc_mask = 0;
    judge(qos);
    assert_says("pause", "unknown: ");
    assert_says("pfc", "unknown: ");
    assert_says("tos", "unknown: ");
    reply.tx_pause = 0;
    cr_assert_eq(pause_parse(&reply), 0);
}
