/* What the mock's files share. README.md says what the mock is. */
#pragma once

#include <infiniband/mlx5dv.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define EXPORT __attribute__((visibility("default")))

enum {
    MAX_PORTS = 8,
    MAX_PKEYS = 16,
    /* These four count all that a fabric has ever had, since numbers are not used again. */
    MAX_PROCESSES = 256,
    MAX_QPS = 1 << 16,
    MAX_SRQS = 1 << 12,
    MAX_REGIONS = 1 << 12,
    MAILBOX_PACKETS = 256,
    MAX_PAYLOAD = 16384,
    GRH_BYTES = 40,
    QPN_MASK = 0xffffff,
};

static inline void *pointer(uint64_t address) { return (void *)(uintptr_t)address; }

/* knobs.c: the MOCK_* variables, and messages. */

struct port {
    bool ethernet;
    uint16_t lid;
    uint8_t width, speed, mtu; /* as ibv_query_port encodes them */
};

extern struct knobs {
    const char *root;
    struct port ports[MAX_PORTS];
    uint16_t pkeys[MAX_PKEYS];
    unsigned port_count, pkey_count;
    int log;
    enum { SPOIL_NOTHING, SPOIL_BY_LOSS, SPOIL_BYTES } spoil_first;
    bool strict, scatter_reads;
    bool count, no_srq, no_inline, small_queues, no_uffd_wp, unlimited_memlock;
} knobs;

enum { LOG_ALWAYS, LOG_COMMANDS, LOG_TRAFFIC };
void say(int level, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define die(...) (say(LOG_ALWAYS, __VA_ARGS__), __builtin_abort())

/* fabric.c: the file that joins the processes. Each has a mailbox there, which the others fill. */

struct packet {
    _Atomic enum { PACKET_EMPTY, PACKET_READY, PACKET_DONE } state;
    uint8_t opcode; /* MLX5_OPCODE_* */
    bool gives_up; /* if it finds no buffer */
    uint32_t qkey;
    bool datagram, has_grh, ends_wqe, solicited;
    uint16_t source_lid;
    uint32_t source_qpn, source_resets, qpn, xrc_srqn;
    uint32_t length, message_length;
    __be32 immediate;
    uint64_t address; /* where a write's payload goes */
    uint8_t gid[16];
    char payload[MAX_PAYLOAD];
};

struct process {
    _Atomic pid_t pid; /* 0 once it has left */
    _Atomic uint32_t head, tail;
    struct packet mailbox[MAILBOX_PACKETS];
};

/* The part of a queue pair that other processes see. */
struct shared_qp {
    unsigned owner, type;
    _Atomic unsigned references; /* XRC's receive queue pairs are opened by many */
    _Atomic uint32_t resets;     /* tells packets from before a reset */
    _Atomic uint32_t acked;      /* WQEs that have reached their target */
    _Atomic uint8_t failure;     /* MLX5_CQE_SYNDROME_* of the WQE after those, or 0 */
};

struct region {
    uint64_t start, length;
    uint32_t access;
};

extern struct fabric {
    _Atomic bool held;
    _Atomic unsigned process_count, qp_count, srq_count, region_count;
    struct region regions[MAX_REGIONS];
    unsigned srq_owners[MAX_SRQS];
    struct shared_qp qps[MAX_QPS];
    struct process processes[MAX_PROCESSES];
} *fabric;

extern unsigned this_process;

void fabric_join(void);
void fabric_leave(void);
unsigned fabric_next_number(_Atomic unsigned *count, unsigned limit, const char *what);
bool process_is_alive(unsigned process);
struct packet *mailbox_reserve(unsigned process);

/* keys.c: memory keys. `access` is of IBV_ACCESS_*. */

uint32_t region_add(uint64_t start, uint64_t length, uint32_t access);
void region_remove(uint32_t key);
bool region_allows(uint32_t key, uint64_t start, uint64_t length, uint32_t access);

/* The objects of this process. Their rings and doorbell records are libmlx5's own memory. */

struct channel {
    int reader, writer;
    size_t event_size;
};

struct context {
    pid_t opener;
    int fd;
    bool has_sent;
    unsigned port;
    struct channel events;
};

struct cq {
    struct cq *next;
    struct context *context;
    uint64_t user_handle;
    char *ring;
    _Atomic __be32 *doorbell;
    uint32_t number, entries, entry_size, produced, events_raised;
    uint32_t solicited_end; /* `produced` after the last entry that was solicited, or an error */
    bool may_overrun;
    struct channel channel; /* its event_size is 0 if there is none */
};

struct srq {
    struct context *context;
    char *ring;
    _Atomic __be32 *doorbell;
    uint32_t entries, stride, user_index;
    uint16_t head, consumed;
    struct cq *xrc_cq;
};

struct qp {
    struct qp *next;
    struct context *context;
    uint64_t user_handle;
    enum ibv_qp_type type;
    enum ibv_qp_state state;
    uint32_t qpn, remote_qpn, user_index, events_raised;
    uint16_t pkey_index;
    uint8_t service_level, traffic_class;
    uint32_t qkey;
    bool scatters_to_cqe, gives_up;
    int fast_register; /* which of them it holds, or -1 */
    _Atomic __be32 *doorbell;
    struct cq *send_cq, *receive_cq;
    struct srq *srq;
    struct {
        char *ring;
        uint32_t blocks;
        uint16_t executed, completed;           /* in blocks, as the doorbell record counts */
        uint32_t wqes_executed, wqes_completed; /* in WQEs, as `acked` counts */
        uint32_t written;                       /* bytes of the write that is under way */
        unsigned target;                        /* the process that the last WQE went to */
    } send;
    struct {
        char *ring;
        uint32_t entries, stride;
        uint16_t consumed;
    } receive;
};

/* commands.c, queues.c and pairs.c: the kernel's side of uverbs. All that follows needs the lock. */

extern struct cq *all_cqs;
extern struct qp *all_qps, *qp_by_number[MAX_QPS];
extern struct srq *srq_by_number[MAX_SRQS];

int run_command(struct context *context, const void *command);
void close_context(struct context *context);

/* completions.c: what the adapter tells the process. */

struct channel channel_open(size_t event_size);
uint32_t channel_withdraw(const struct channel *channel, uint64_t user_handle);
void cq_disarm(struct cq *cq);
void cq_push(struct cq *cq, struct mlx5_cqe64 *cqe, const void *payload, uint32_t length);
void cq_push_error(struct cq *cq, const struct qp *qp, uint8_t opcode, uint16_t counter, uint8_t syndrome);
void cq_notify(struct cq *cq);
void qp_enter_error(struct qp *qp);

/* send.c and receive.c: the two halves of the adapter. Each says whether it did anything. */

bool send_queue_run(struct qp *qp);
bool mailbox_run(void);
bool receive_queue_flush(struct qp *qp);

/* adapter.c: its thread, its lock and its counts. */

extern struct counts {
    unsigned long rc, xrc, ud, sends, writes, reads, inlined, dropped;
    unsigned long qps, live_qps, peak_qps, abandoned_qps;
} counts;

void adapter_lock(void);
void adapter_unlock(void);
void adapter_start(void);
bool adapter_run(void);
