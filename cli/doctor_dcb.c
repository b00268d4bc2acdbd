/* Asks a NIC's driver about pause frames, by ethtool's ioctl, and about DCB, by netlink. */
#include <linux/dcbnl.h>
#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/bytes.h"
#include "cli/doctor_qos.h"

#define REPLY_BYTES_MAX (16 * KIB)

struct attribute {
    unsigned type;
    struct reader value;
};

struct qos qos_unknown(void)
{
    struct qos qos = {.pause = QOS_UNKNOWN,
                      .dcb.pfc_mask = QOS_UNKNOWN,
                      .is_tagged = QOS_UNKNOWN,
                      .ecn_mask = QOS_UNKNOWN,
                      .tos = QOS_UNKNOWN,
                      .service_level = QOS_UNKNOWN};

    for (size_t i = 0; i < QOS_DSCPS; i++)
        qos.dcb.priority_of_dscp[i] = QOS_UNKNOWN;
    return qos;
}

/* False at the end, and on a length that does not fit, which sets `failed`. */
static bool next_attribute(struct reader *list, struct attribute *out)
{
    struct nlattr head = {0};

    if (list->left == 0)
        return false;
    get_bytes(list, &head, sizeof head);
    size_t size = head.nla_len - sizeof head;
    if (list->failed || head.nla_len < sizeof head || size > list->left) {
        list->failed = true;
        return false;
    }
    *out = (struct attribute){head.nla_type & NLA_TYPE_MASK, reader_over(list->next, size)};
    size = MIN(round_up(size, NLA_ALIGNTO), list->left);
    *list = reader_over(list->next + size, list->left - size);
    return true;
}

static bool parse_applications(struct reader table, struct dcb *dcb)
{
    for (struct attribute entry; next_attribute(&table, &entry);) {
        struct dcb_app application = {0};

        if (entry.type != DCB_ATTR_IEEE_APP)
            continue;
        get_bytes(&entry.value, &application, sizeof application);
        if (entry.value.failed)
            return false;
        if (application.selector == IEEE_8021QAZ_APP_SEL_DSCP && application.protocol < QOS_DSCPS &&
            application.priority < QOS_PRIORITIES) {
            int *priority = &dcb->priority_of_dscp[application.protocol];

            *priority = MAX(*priority, application.priority);
            dcb->trust = TRUST_DSCP;
        }
    }
    return !table.failed;
}

static bool parse_ieee(struct reader settings, struct dcb *dcb)
{
    for (struct attribute setting; next_attribute(&settings, &setting);) {
        struct ieee_pfc pfc = {0};

        if (setting.type == DCB_ATTR_IEEE_APP_TABLE && !parse_applications(setting.value, dcb))
            return false;
        if (setting.type != DCB_ATTR_IEEE_PFC)
            continue;
        get_bytes(&setting.value, &pfc, sizeof pfc);
        if (setting.value.failed)
            return false;
        dcb->pfc_mask = pfc.pfc_en;
    }
    /* The kernel gives an empty table even for a driver that has nothing to say. */
    if (dcb->trust == TRUST_UNKNOWN && dcb->pfc_mask != QOS_UNKNOWN)
        dcb->trust = TRUST_PCP;
    return !settings.failed;
}

void dcb_parse(const void *reply, size_t size, struct dcb *out)
{
    const size_t lead = NLMSG_SPACE(sizeof(struct dcbmsg));
    struct dcb dcb = qos_unknown().dcb;
    struct nlmsghdr head;

    if (size < lead)
        return;
    memcpy(&head, reply, sizeof head);
    if (head.nlmsg_type != RTM_GETDCB || head.nlmsg_len < lead || head.nlmsg_len > size)
        return;
    struct reader list = reader_over((const uint8_t *)reply + lead, head.nlmsg_len - lead);
    for (struct attribute attribute; next_attribute(&list, &attribute);)
        if (attribute.type == DCB_ATTR_IEEE && !parse_ieee(attribute.value, &dcb))
            return;
    if (!list.failed)
        *out = dcb;
}

static void ask_about_dcb(struct qos *qos)
{
    struct {
        struct nlmsghdr head;
        struct dcbmsg message;
        struct nlattr attribute;
        char interface[IF_NAMESIZE];
    } request = {{sizeof request, RTM_GETDCB, NLM_F_REQUEST},
                 {AF_UNSPEC, DCB_CMD_IEEE_GET},
                 {sizeof request.attribute + IF_NAMESIZE, DCB_ATTR_IFNAME}};
    uint8_t reply[REPLY_BYTES_MAX];
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

    if (fd < 0)
        return;
    memcpy(request.interface, qos->interface, IF_NAMESIZE);
    /* The kernel has answered by the time that send() returns. */
    if (send(fd, &request, sizeof request, 0) > 0) {
        ssize_t size = recv(fd, reply, sizeof reply, MSG_DONTWAIT);
        dcb_parse(reply, (size_t)MAX(size, 0), &qos->dcb);
    }
    close(fd);
}

/* Under autonegotiation the flags are only an offer, which the switch may have declined. */
int pause_parse(const struct ethtool_pauseparam *reply)
{
    if (!reply->rx_pause || !reply->tx_pause)
        return 0;
    return reply->autoneg ? QOS_UNKNOWN : 1;
}

static void ask_about_pause(struct qos *qos)
{
    struct ethtool_pauseparam pause = {.cmd = ETHTOOL_GPAUSEPARAM};
    struct ifreq request = {.ifr_data = (char *)&pause};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return;
    memcpy(request.ifr_name, qos->interface, IF_NAMESIZE);
    if (ioctl(fd, SIOCETHTOOL, &request) == 0)
        qos->pause = pause_parse(&pause);
    close(fd);
}

void qos_ask_driver(struct qos *qos)
{
    ask_about_pause(qos);
    ask_about_dcb(qos);
}
