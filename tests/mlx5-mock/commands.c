/* The kernel's side of uverbs: the commands that libibverbs writes to a device file. The limits that they
 * report are plausible for a ConnectX-6, but were not read from one. */
#include "commands.h"

/* Handles name completion queues and queue pairs. A shared receive queue's handle is its number. Freed
 * handles are used again, so that the mock's heap does not hide a leak of the program's. */
static void **objects;
static uint32_t object_count = 1;

uint32_t new_handle(void *object) {
    uint32_t handle = 1;
    while (handle < object_count && objects[handle]) handle++;
    if (handle == object_count && !(objects = realloc(objects, ++object_count * sizeof *objects)))
        die("out of memory");
    objects[handle] = object;
    return handle;
}

void free_object(void *object) {
    for (uint32_t handle = 1; handle < object_count; handle++)
        if (objects[handle] == object) objects[handle] = NULL;
    free(object);
}

void *object_of(uint32_t handle) { return handle && handle < object_count ? objects[handle] : NULL; }

void *allocate(size_t size) {
    void *memory = calloc(1, size);
    if (!memory) die("out of memory");
    return memory;
}

/* The device and its port */

enum { DOORBELL_REGISTERS = 16 };

static int get_context(struct call call) {
    struct ib_uverbs_get_context_resp *response = call.response;
    call.context->events = channel_open(sizeof(struct ib_uverbs_async_event_desc));
    response->async_fd = call.context->events.reader;
    response->num_comp_vectors = 63;

    struct mlx5_ib_alloc_ucontext_resp *mlx5 = (void *)(response + 1);
    mlx5->qp_tab_size = MAX_QPS;
    mlx5->bf_reg_size = 512;
    mlx5->tot_bfregs = DOORBELL_REGISTERS;
    mlx5->cache_line_size = 64;
    mlx5->max_sq_desc_sz = knobs.small_queues ? 256 : 1024;
    mlx5->max_rq_desc_sz = 512;
    mlx5->max_send_wqebb = mlx5->max_recv_wr = mlx5->max_srq_recv_wr = knobs.small_queues ? 32 : 32768;
    mlx5->num_ports = 1;
    mlx5->cqe_version = 1;
    mlx5->cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH;
    mlx5->log_uar_size = 12;
    mlx5->num_uars_per_page = 1;
    say(LOG_COMMANDS, "mlx5_%u get_context", call.context->port);
    return 0;
}

static int query_device(struct call call) {
    struct ib_uverbs_query_device_resp *response = call.response;
    response->node_guid = response->sys_image_guid = htobe64(call.context->port + 1);
    response->vendor_id = 0x02c9;
    response->vendor_part_id = 4123;
    response->device_cap_flags = IBV_DEVICE_XRC;
    response->max_mr_size = UINT64_MAX;
    response->max_qp = MAX_QPS;
    response->max_qp_wr = 32768;
    response->max_sge = response->max_sge_rd = 30;
    response->max_cq = response->max_mr = response->max_pd = response->max_ah = 1 << 23;
    response->max_cqe = (1 << 22) - 1;
    response->max_qp_rd_atom = response->max_qp_init_rd_atom = 16;
    response->max_srq = knobs.no_srq ? 0 : MAX_SRQS;
    response->max_srq_wr = knobs.no_srq ? 0 : 32767;
    response->max_srq_sge = knobs.no_srq ? 0 : 31;
    response->max_pkeys = knobs.pkey_count;
    response->phys_port_cnt = 1;
    return 0;
}

static int query_port(struct call call) {
    enum { LINK_UP = 5 };
    const struct port *port = &knobs.ports[call.context->port];
    struct ib_uverbs_query_port_resp *response = call.response;
    response->state = IBV_PORT_ACTIVE;
    response->phys_state = LINK_UP;
    response->link_layer = port->ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
    response->lid = port->lid;
    response->max_mtu = IBV_MTU_4096;
    response->active_mtu = port->mtu;
    response->active_width = port->width;
    response->active_speed = port->speed;
    response->max_msg_sz = 1 << 30;
    response->gid_tbl_len = port->ethernet ? 4 : 1; /* as `run` writes them */
    response->pkey_tbl_len = knobs.pkey_count;
    return 0;
}

/* Memory and addresses */

static int register_memory(struct call call) {
    const struct ib_uverbs_reg_mr *request = call.request;
    struct ib_uverbs_reg_mr_resp *response = call.response;
    response->mr_handle = response->lkey = response->rkey =
        region_add(request->start, request->length, request->access_flags);
    say(LOG_COMMANDS, "mlx5_%u reg_mr length=%llu access=%#x", call.context->port, request->length,
        request->access_flags);
    return 0;
}

static int deregister_memory(struct call call) {
    region_remove(((const struct ib_uverbs_dereg_mr *)call.request)->mr_handle);
    say(LOG_COMMANDS, "mlx5_%u dereg_mr", call.context->port);
    return 0;
}

static int create_address_handle(struct call call) {
    const struct ib_uverbs_ah_attr *address = &((const struct ib_uverbs_create_ah *)call.request)->attr;
    say(LOG_COMMANDS, "mlx5_%u create_ah sl=%u traffic_class=%u gid_index=%u", call.context->port,
        address->sl, address->grh.traffic_class, address->grh.sgid_index);
    return 0;
}

/* Dispatch */

static int succeed(struct call call) {
    (void)call;
    return 0;
}

static int (*const commands[])(struct call) = {
    [IB_USER_VERBS_CMD_GET_CONTEXT] = get_context,
    [IB_USER_VERBS_CMD_QUERY_DEVICE] = query_device,
    [IB_USER_VERBS_CMD_QUERY_PORT] = query_port,
    [IB_USER_VERBS_CMD_ALLOC_PD] = succeed,
    [IB_USER_VERBS_CMD_DEALLOC_PD] = succeed,
    [IB_USER_VERBS_CMD_OPEN_XRCD] = succeed,
    [IB_USER_VERBS_CMD_CLOSE_XRCD] = succeed,
    [IB_USER_VERBS_CMD_REG_MR] = register_memory,
    [IB_USER_VERBS_CMD_DEREG_MR] = deregister_memory,
    [IB_USER_VERBS_CMD_CREATE_AH] = create_address_handle,
    [IB_USER_VERBS_CMD_DESTROY_AH] = succeed,
    [IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL] = create_channel,
    [IB_USER_VERBS_CMD_CREATE_CQ] = create_cq,
    [IB_USER_VERBS_CMD_DESTROY_CQ] = destroy_cq,
    [IB_USER_VERBS_CMD_CREATE_SRQ] = create_srq,
    [IB_USER_VERBS_CMD_CREATE_XSRQ] = create_xrc_srq,
    [IB_USER_VERBS_CMD_DESTROY_SRQ] = destroy_srq,
    [IB_USER_VERBS_CMD_CREATE_QP] = create_qp,
    [IB_USER_VERBS_CMD_OPEN_QP] = open_qp,
    [IB_USER_VERBS_CMD_MODIFY_QP] = modify_qp,
    [IB_USER_VERBS_CMD_QUERY_QP] = query_qp,
    [IB_USER_VERBS_CMD_DESTROY_QP] = destroy_qp,
};

/* libibverbs falls back to the plain form of any other extended command that it needs. */
static int run_extended(struct context *context, const struct ib_uverbs_cmd_hdr *header) {
    const struct ib_uverbs_ex_cmd_hdr *extension = (const void *)(header + 1);
    if ((header->command & IB_USER_VERBS_CMD_COMMAND_MASK) != IB_USER_VERBS_EX_CMD_CREATE_CQ)
        return EOPNOTSUPP;
    struct call call = {context, extension + 1, pointer(extension->response)};
    memset(call.response, 0, (header->out_words + extension->provider_out_words) * sizeof(uint64_t));
    return create_extended_cq(call);
}

/* Returns 0 or an errno value. */
int run_command(struct context *context, const void *command) {
    const struct ib_uverbs_cmd_hdr *header = command;
    if (header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED) return run_extended(context, header);
    if (header->command >= sizeof commands / sizeof *commands || !commands[header->command]) {
        say(LOG_ALWAYS, "command %u is not modelled", header->command);
        return EOPNOTSUPP;
    }
    /* Hardware starts on a request at its doorbell, so one that was posted has gone before these come. */
    if (header->command == IB_USER_VERBS_CMD_MODIFY_QP || header->command == IB_USER_VERBS_CMD_DESTROY_QP ||
        header->command == IB_USER_VERBS_CMD_DEREG_MR)
        adapter_run();

    struct call call = {context, header + 1, NULL};
    if (header->out_words) {
        /* A request that has an answer starts with the answer's address. */
        call.response = pointer(*(const uint64_t *)call.request);
        memset(call.response, 0, header->out_words * sizeof(uint32_t));
    }
    return commands[header->command](call);
}

/* The kernel destroys what is left when the device file closes. */
void close_context(struct context *context) {
    free_qps_of(context);
    free_queues_of(context);
    if (context->events.event_size) close(context->events.writer);
}
