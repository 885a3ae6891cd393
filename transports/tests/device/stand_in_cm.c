/* A stand-in for librdmacm, built against the real headers, for joins on InfiniBand. It also has
 * the functions of libibverbs that are found through that library. It aborts on a call that the
 * kernel would refuse, and logs the rest. Group 13 is refused, group 14 has another key, and group
 * 15 cannot be attached. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#undef NDEBUG
#include <assert.h>

static char text[1 << 12];
static size_t used;
#define LOG(...) (used += snprintf(text + used, sizeof text - used, __VA_ARGS__), assert(used < sizeof text))

static int live, unacknowledged;
static struct rdma_cm_event pending;
struct channel { struct rdma_event_channel public; int users; };

const char *stand_in_take_log(void) { text[used] = 0; used = 0; return text; }
int stand_in_live(void) { return live; }

static const char *show(const void *gid) {
    static char name[INET6_ADDRSTRLEN];
    return inet_ntop(AF_INET6, gid, name, sizeof name);
}

/* Logs an address, and gives it as a GID. */
static union ibv_gid take(const char *call, const struct sockaddr *address) {
    union ibv_gid gid = {.raw = {[10] = 0xff, [11] = 0xff}};
    if (address->sa_family == AF_IB) {
        const struct sockaddr_ib *ib = (const void *)address;
        assert(be64toh(ib->sib_sid) == RDMA_IB_IP_PS_UDP && be64toh(ib->sib_sid_mask) == RDMA_IB_IP_PS_MASK);
        memcpy(&gid, &ib->sib_addr, sizeof gid);
        LOG("%s ib %s pkey=%x\n", call, show(&gid), be16toh(ib->sib_pkey));
    } else if (address->sa_family == AF_INET6) {
        memcpy(&gid, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof gid);
        LOG("%s ipv6 %s\n", call, show(&gid));
    } else {
        assert(address->sa_family == AF_INET);
        memcpy(gid.raw + 12, &((const struct sockaddr_in *)address)->sin_addr, 4);
        LOG("%s ipv4 %s\n", call, show(&gid));
    }
    return gid;
}

struct rdma_event_channel *rdma_create_event_channel(void) {
    struct channel *channel = calloc(1, sizeof *channel);
    channel->public.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    live++;
    return &channel->public;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel) {
    assert(((struct channel *)channel)->users == 0);
    close(channel->fd);
    free(channel);
    live--;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
                   enum rdma_port_space space) {
    assert(space == RDMA_PS_UDP);
    *id = calloc(1, sizeof **id);
    **id = (struct rdma_cm_id){.channel = channel, .context = context};
    ((struct channel *)channel)->users++;
    live++;
    return 0;
}

int rdma_destroy_id(struct rdma_cm_id *id) {
    assert(unacknowledged == 0);
    LOG("leave\n");
    ((struct channel *)id->channel)->users--;
    free(id);
    live--;
    return 0;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address) {
    take("bind", address);
    id->port_num = 1;
    return 0;
}

int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *address, void *context) {
    assert(id->port_num);
    union ibv_gid gid = take("join", address);
    int group = gid.raw[15];
    pending = (struct rdma_cm_event){
        .id = id,
        .event = group == 13 ? RDMA_CM_EVENT_MULTICAST_ERROR : RDMA_CM_EVENT_MULTICAST_JOIN,
        .status = group == 13 ? -EINVAL : 0,
        .param.ud = {
            .private_data = context,
            .ah_attr = {.grh = {.dgid = gid, .hop_limit = 2}, .dlid = 0xc000 + group, .is_global = 1, .port_num = 1},
            .qp_num = 0xffffff,
            .qkey = group == 14 ? 0xb1b : RDMA_UDP_QKEY,
        },
    };
    return eventfd_write(id->channel->fd, 1);
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event) {
    eventfd_t count;
    assert(eventfd_read(channel->fd, &count) == 0);
    *event = &pending;
    unacknowledged++;
    return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *event) {
    memset(event, 0xee, sizeof *event);
    unacknowledged--;
    return 0;
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid) {
    assert(qp->qp_type == IBV_QPT_UD);
    if (gid->raw[15] == 15) return ENOMEM;
    LOG("attach %s lid=%x\n", show(gid), lid);
    live++;
    return 0;
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid) {
    assert(qp->qp_type == IBV_QPT_UD);
    LOG("detach %s lid=%x\n", show(gid), lid);
    live--;
    return 0;
}
