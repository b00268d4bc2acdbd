/*
 * RoCE recovers slowly from a lost packet, so a fabric pauses instead: every priority by pause
 * frames, or some by PFC. A packet's priority follows from its DSCP or from its VLAN tag, whichever
 * the NIC trusts. Only this end of the cable can be seen.
 */
#include "cli/doctor_qos.h"

#define ALL_PRIORITIES ((1 << QOS_PRIORITIES) - 1)
#define TOS_PER_DSCP 4

static struct phrase priorities_in(int mask)
{
    struct phrase list = {""};

    for (int priority = 0; priority < QOS_PRIORITIES; priority++)
        if (mask & 1 << priority)
            phrase_add(&list, "%d", priority);
    return list;
}

static int our_priority(const struct qos *qos)
{
    if (qos->dcb.trust == TRUST_DSCP && qos->tos != QOS_UNKNOWN)
        return qos->dcb.priority_of_dscp[qos->tos / TOS_PER_DSCP];
    if (qos->dcb.trust == TRUST_PCP && qos->is_tagged != QOS_UNKNOWN)
        return qos->is_tagged ? qos->service_level : 0;
    return QOS_UNKNOWN;
}

static struct phrase how_to_see_dcb(const struct qos *qos, const char *part)
{
    return phrase("try dcb %s show dev %s on the host, or the vendor's tool", part, qos->interface);
}

static struct phrase how_to_see_pause(const struct qos *qos)
{
    return phrase("try ethtool -a %s on the host", qos->interface);
}

static struct phrase how_to_be_lossless(const struct qos *qos)
{
    return phrase("dcb pfc set dev %s prio-pfc 3:on, and the same on the switch; or rely on ECN",
                  qos->interface);
}

static void judge_pause(const struct qos *qos, struct check check)
{
    int pfc_mask = qos->dcb.pfc_mask;

    if (qos->pause == QOS_UNKNOWN)
        check_unknown(check, how_to_see_pause(qos).text,
                      "the driver does not say whether pause frames are in use");
    else if (qos->pause && pfc_mask > 0)
        check_warn(check, phrase("ethtool -A %s rx off tx off", qos->interface).text,
                   "pause frames and PFC are both on, and a port can use only one");
    else if (qos->pause)
        check_pass(check, "pause frames are on, for all traffic alike");
    else if (pfc_mask > 0)
        check_pass(check, "pause frames are off, as PFC needs");
    else if (pfc_mask == 0)
        check_warn(check,
                   phrase("turn on PFC, or else ethtool -A %s rx on tx on", qos->interface).text,
                   "pause frames are off, and so is PFC");
    else
        check_unknown(check, how_to_see_dcb(qos, "pfc").text,
                      "pause frames are off, which is right only if PFC is on");
}

static void judge_pfc(const struct qos *qos, struct check check)
{
    if (qos->dcb.pfc_mask == QOS_UNKNOWN)
        check_unknown(check, how_to_see_dcb(qos, "pfc").text,
                      "the driver does not say whether PFC is on");
    else if (qos->dcb.pfc_mask > 0)
        check_pass(check, "on for priority %s", priorities_in(qos->dcb.pfc_mask).text);
    else if (qos->pause == 1)
        check_pass(check, "off, and pause frames take its place");
    else if (qos->pause == QOS_UNKNOWN)
        check_unknown(check, how_to_see_pause(qos).text,
                      "off, which is right only if pause frames are in use");
    else
        check_warn(check, how_to_be_lossless(qos).text, "off, so congestion drops packets");
}

static void judge_trust(const struct qos *qos, struct check check)
{
    if (qos->dcb.trust == TRUST_UNKNOWN)
        check_unknown(check, how_to_see_dcb(qos, "app").text,
                      "the driver does not say how it gives packets a priority");
    else if (qos->dcb.trust == TRUST_DSCP)
        check_pass(check, "a packet's priority follows from its DSCP");
    else if (qos->is_tagged == 1)
        check_pass(check, "a packet's priority follows from its VLAN tag");
    else if (qos->dcb.pfc_mask == 0)
        check_pass(check, "DSCP is not trusted, which does not matter without PFC");
    else
        check_warn(check,
                   phrase("dcb app add dev %s dscp-prio 26:3, or mlnx_qos -i %s --trust dscp",
                          qos->interface, qos->interface)
                       .text,
                   "DSCP is not trusted, so --rdma-tos chooses no priority");
}

static void judge_vlan(const struct qos *qos, struct check check)
{
    if (qos->is_tagged == QOS_UNKNOWN)
        check_unknown(check, "run this in the network namespace that has the interface",
                      "the interface is not shown");
    else if (qos->is_tagged)
        check_pass(check, "RDMA's address is on a VLAN, whose tag carries a priority");
    else if (qos->dcb.trust == TRUST_UNKNOWN)
        check_unknown(check, how_to_see_dcb(qos, "app").text,
                      "there is no VLAN, and it is not shown whether priorities need one");
    else if (qos->dcb.trust == TRUST_PCP && qos->dcb.pfc_mask > 0)
        check_warn(check, "put RDMA's address on a VLAN, or have the NIC trust DSCP",
                   "priorities follow from VLAN tags, and there is no VLAN");
    else
        check_pass(check, "there is no VLAN, and none is needed");
}

/* DSCP 26 is the custom for RoCE, so it comes first. */
static struct phrase how_to_reach_lossless(const struct qos *qos)
{
    for (int i = 0; i < QOS_DSCPS; i++) {
        int dscp = (26 + i) % QOS_DSCPS;
        int priority = qos->dcb.priority_of_dscp[dscp];

        if (priority == QOS_UNKNOWN || !(qos->dcb.pfc_mask & 1 << priority))
            continue;
        return phrase(qos->is_tos_forced ? "write %d to the device's tc/PORT/traffic_class in sysfs"
                                         : "give the mount --rdma-tos %d",
                      dscp * TOS_PER_DSCP);
    }
    return phrase("map a DSCP to priority %s with dcb app, or else by the VLAN's egress-qos-map",
                  priorities_in(qos->dcb.pfc_mask).text);
}

static void judge_tos(const struct qos *qos, struct check check)
{
    int priority = our_priority(qos);
    int pfc_mask = qos->dcb.pfc_mask;
    struct phrase tos = phrase("the system's TOS, which is not shown,");

    if (qos->tos != QOS_UNKNOWN)
        tos = phrase("TOS %d (DSCP %d%s)", qos->tos, qos->tos / TOS_PER_DSCP,
                     qos->is_tos_forced ? ", forced by the driver" : "");
    if (pfc_mask == QOS_UNKNOWN)
        check_unknown(check, how_to_see_dcb(qos, "pfc").text,
                      "%s may or may not be lossless: PFC is not shown", tos.text);
    else if (pfc_mask == 0 && qos->pause == 1)
        check_pass(check, "%s is lossless, like all traffic, by pause frames", tos.text);
    else if (pfc_mask == 0 && qos->pause == QOS_UNKNOWN)
        check_unknown(check, how_to_see_pause(qos).text,
                      "%s is lossless only if pause frames are in use", tos.text);
    else if (pfc_mask == 0)
        check_warn(check, how_to_be_lossless(qos).text, "%s is lossy: no priority has PFC",
                   tos.text);
    else if (priority == QOS_UNKNOWN)
        check_unknown(check, how_to_reach_lossless(qos).text,
                      "%s lands on a priority that is not shown", tos.text);
    else if (pfc_mask & 1 << priority)
        check_pass(check, "%s lands on priority %d, which is lossless", tos.text, priority);
    else
        check_warn(check, how_to_reach_lossless(qos).text,
                   "%s lands on priority %d, which is lossy; PFC is on for %s", tos.text, priority,
                   priorities_in(pfc_mask).text);
}

static void judge_ecn(const struct qos *qos, struct check check)
{
    int priority = our_priority(qos);
    int needed = priority == QOS_UNKNOWN ? ALL_PRIORITIES : 1 << priority;

    if (qos->ecn_mask == QOS_UNKNOWN)
        check_unknown(check, "look with the vendor's tool", "the driver does not show it in sysfs");
    else if ((qos->ecn_mask & needed) == needed)
        check_pass(check, "on for priority %s", priorities_in(needed).text);
    else if (priority == QOS_UNKNOWN && qos->ecn_mask != 0)
        check_unknown(check, "see the check tos", "on for priority %s, and ours is not shown",
                      priorities_in(qos->ecn_mask).text);
    else
        check_warn(check,
                   phrase("write 1 to /sys/class/net/%s/ecn/roce_{np,rp}/enable/PRIORITY, and have "
                          "the switch mark packets",
                          qos->interface)
                       .text,
                   "off for priority %s, so senders do not slow down for congestion",
                   priorities_in(needed).text);
}

void qos_judge(const struct qos *qos, const char *subject, struct findings *findings)
{
    judge_pause(qos, (struct check){findings, "pause", subject});
    judge_pfc(qos, (struct check){findings, "pfc", subject});
    judge_trust(qos, (struct check){findings, "trust", subject});
    judge_vlan(qos, (struct check){findings, "vlan", subject});
    judge_tos(qos, (struct check){findings, "tos", subject});
    judge_ecn(qos, (struct check){findings, "ecn", subject});
}
