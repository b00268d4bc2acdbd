/* Whether RoCE's packets are kept from being dropped: the facts, and the verdicts. */
#pragma once

#include <net/if.h>

#include "cli/doctor_findings.h"

#define QOS_PRIORITIES 8
#define QOS_DSCPS 64
#define QOS_UNKNOWN (-1)

/* What a driver says by Data Center Bridging's netlink. A mask has a bit for each priority. */
struct dcb {
    int pfc_mask;
    /* A driver that sorts by DSCP lists the code points; with none it goes by the VLAN tag. */
    enum trust { TRUST_UNKNOWN, TRUST_PCP, TRUST_DSCP } trust;
    int priority_of_dscp[QOS_DSCPS];
};

/* Any number may be QOS_UNKNOWN. */
struct qos {
    char interface[IF_NAMESIZE]; /* the card's own, under any VLAN or bond */
    int pause;                   /* 1 if it both sends and obeys pause frames */
    struct dcb dcb;
    int is_tagged;
    int ecn_mask;       /* of the priorities on which it both notifies and reacts */
    int tos;            /* that our packets would carry */
    bool is_tos_forced; /* by the driver, whatever a program asks for */
    int service_level;  /* that the kernel derives from it, and a VLAN tag carries */
};

/* With every fact unknown. */
struct qos qos_unknown(void);

/* Asks the driver of `interface` about pause and DCB, and changes nothing. */
void qos_ask_driver(struct qos *qos);

/* Reads the kernel's reply to DCB_CMD_IEEE_GET. `out` stays as it is unless that is sound. */
void dcb_parse(const void *reply, size_t size, struct dcb *out);

/* Reads its reply to ETHTOOL_GPAUSEPARAM. */
struct ethtool_pauseparam;
int pause_parse(const struct ethtool_pauseparam *reply);

void qos_judge(const struct qos *qos, const char *subject, struct findings *findings);
