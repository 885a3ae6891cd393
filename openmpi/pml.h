/* The Open MPI PML over tagwire: what its files share. */
#ifndef PML_TAGWIRE_H
#define PML_TAGWIRE_H

#include "compat.h"
#include "library.h"

#pragma GCC visibility push(hidden)

/* component.c */

extern tagwire_endpoint *tw_endpoint;
extern const mca_base_component_t *const tw_component_version;

/* Lets threads share the endpoint, if a session has asked for them since it was opened. */
void tw_follow_thread_level(void);

/* fit.c */

/* Whether the running Open MPI is laid out as the component's headers say. If not, and `explain` is
 * set, it prints how to rebuild. Nothing else may run before it. */
bool tw_fits(bool explain);

/* failures.c */

int tw_open_failures(void);
void tw_close_failures(void);
/* Prints a line, unless it has been printed before. */
void tw_say(const char *text) __attribute__((cold));
/* Says why the library's last call failed, or why a peer is lost to an operation with these bits, and
 * returns the MPI error. */
int tw_report_failure(void) __attribute__((cold));
int tw_report_loss(uint32_t peer, uint64_t bits) __attribute__((cold));

/* tolerance.c, which changes a table of entry points if the job tolerates faults */

void tw_open_tolerance(mca_pml_base_module_t *module);
void tw_close_tolerance(void);
/* Tells Open MPI that a peer has failed, and returns the MPI error. */
int tw_announce_loss(uint32_t peer) __attribute__((cold));

/* site.c */

/* Opens tw_endpoint, with these flags of tagwire_options. */
tagwire_status tw_open_endpoint(uint64_t flags);

/* why.c */

const tagwire_runtime *tw_runtime(void);
/* Finds out which threads are Open MPI's. */
void tw_find_own_threads(void);

/* windows.c */

/* Comes before Open MPI opens its one-sided components. */
void tw_allow_windows_over_messages(void);
/* Starts Open MPI's own transports, before the modex. Only the component that is chosen closes them. */
int tw_open_btls(bool progress_threads, bool mpi_threads);
void tw_btls_forget(ompi_proc_t **procs, size_t count);
void tw_close_btls(void);

/* communicators.c */

typedef struct {
    uint32_t context;
    /* This process's rank, and how many there are in both groups. Some may be of another job. */
    uint32_t rank, processes;
    bool has_outsiders;
    /* Whether requests on it have callbacks, as on those that osc/pt2pt makes for its windows. */
    bool has_callbacks;
    /* Each remote rank's peer number plus one, or zero until that rank is first used. */
    uint32_t peers[];
} tw_comm;

static inline tw_comm *tw_comm_of(const ompi_communicator_t *comm) { return (tw_comm *)comm->c_pml_comm; }
static inline uint32_t *tw_peer_table(ompi_communicator_t *comm) { return tw_comm_of(comm)->peers; }

int tw_open_communicators(void);
void tw_close_communicators(void);
int tw_add_comm(ompi_communicator_t *comm);
int tw_del_comm(ompi_communicator_t *comm);

/* The context above the tag. Collectives use negative tags, which "any tag" must not match, so it
 * ignores only the low 31 bits. */
static inline uint64_t tw_bits(const ompi_communicator_t *comm, int tag) {
    return (uint64_t)tw_comm_of(comm)->context << 32 | (uint32_t)tag;
}

/* peers.c */

/* Whether any other process may be waiting for this one. */
extern bool tw_has_peers;

/* A process's peer number plus one, or zero until it has one. */
static inline uint32_t tw_known_peer(const ompi_proc_t *proc) {
    return (uint32_t)(uintptr_t)proc->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_PML];
}

int tw_publish_address(void);
/* A process's address, from malloc, or null. */
uint8_t *tw_published_address(const opal_process_name_t *name, size_t *len);
int tw_resolve_peer(ompi_communicator_t *comm, int rank) __attribute__((cold));
void tw_meet_other_jobs(ompi_communicator_t *comm);
int tw_add_procs(ompi_proc_t **procs, size_t count);
int tw_del_procs(ompi_proc_t **procs, size_t count);

static inline int tw_peer(ompi_communicator_t *comm, int rank, uint32_t *peer) {
    int error = OPAL_LIKELY(tw_peer_table(comm)[rank]) ? MPI_SUCCESS : tw_resolve_peer(comm, rank);
    *peer = tw_peer_table(comm)[rank] - 1;
    return error;
}

/* A message's word is its sender's rank. */
static inline ompi_status_public_t tw_status(uint32_t word, uint64_t bits, size_t len) {
    return (ompi_status_public_t){.MPI_SOURCE = (int)word, .MPI_TAG = (int)bits, ._ucount = len};
}

/* The same in place. A copy of a fresh status would stall, since it reads several stores at once. */
static inline void tw_store_status(ompi_status_public_t *status, uint32_t word, uint64_t bits, size_t len) {
    status->MPI_SOURCE = (int)word;
    status->MPI_TAG = (int)bits;
    status->MPI_ERROR = MPI_SUCCESS;
    status->_cancelled = false;
    status->_ucount = len;
}

/* The status that a call for one request returns, which leaves the error field alone. */
static inline void tw_return_status(ompi_status_public_t *status, uint32_t word, uint64_t bits, size_t len) {
    if (status == MPI_STATUS_IGNORE) return;
    int error = status->MPI_ERROR;
    tw_store_status(status, word, bits, len);
    status->MPI_ERROR = error;
}

typedef struct {
    uint64_t bits, ignore;
    uint32_t source;
} tw_pattern;

static inline int tw_make_pattern(ompi_communicator_t *comm, int rank, int tag, tw_pattern *to) {
    to->bits = tw_bits(comm, tag == MPI_ANY_TAG ? 0 : tag);
    to->ignore = tag == MPI_ANY_TAG ? INT32_MAX : 0;
    to->source = TAGWIRE_ANY_SOURCE;
    return rank == MPI_ANY_SOURCE ? MPI_SUCCESS : tw_peer(comm, rank, &to->source);
}

/* packer.c */

/* An MPI buffer. */
typedef struct {
    void *base;
    size_t count;
    ompi_datatype_t *type;
} tw_buffer;

static inline size_t tw_size(tw_buffer buffer) { return buffer.count * buffer.type->super.size; }

static inline bool tw_is_contiguous(tw_buffer buffer) {
    uint16_t flags = buffer.type->super.flags;
    return OPAL_LIKELY(flags & OPAL_DATATYPE_FLAG_NO_GAPS) || tw_size(buffer) == 0 ||
           (buffer.count == 1 && (flags & OPAL_DATATYPE_FLAG_CONTIGUOUS));
}

/* The first byte of a contiguous buffer. The base is null for MPI_BOTTOM. */
static inline void *tw_start(tw_buffer buffer) {
    return (void *)((uintptr_t)buffer.base + (uintptr_t)buffer.type->super.true_lb);
}

/* The state of one pass over a buffer that is not contiguous. The datatype may be freed meanwhile. */
typedef struct tw_packer tw_packer;

/* For a buffer that is not empty. Null if there is no memory. Pairs with tw_packer_free. */
tw_packer *tw_packer_new(tw_buffer buffer);
void tw_packer_free(tw_packer *packer);
int tw_pack(void *packer, size_t offset, uint8_t *out, size_t len);
int tw_unpack(void *packer, size_t offset, const uint8_t *data, size_t len);
/* Those two, or for a device's memory two that stay off the library's helper thread. */
tagwire_pack_fn tw_pack_of(const tw_packer *packer);
tagwire_unpack_fn tw_unpack_of(const tw_packer *packer);

/* accelerator.c */

/* Changes a table of entry points, if Open MPI has an accelerator. */
void tw_open_accelerator(mca_pml_base_module_t *module);
/* An address of the buffer that is in a device's memory, or null. */
const void *tw_device_address(tw_buffer buffer);
/* A thread does the first, with such an address, before the second. */
void tw_bind_to_device(const void *address);
bool tw_copy_with_device(void *to, const void *from, size_t len);

/* The entry points of send.c, recv.c and probe.c */

typedef mca_pml_base_send_mode_t tw_mode;

int tw_send(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag, tw_mode mode,
            ompi_communicator_t *comm);
int tw_isend(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag, tw_mode mode,
             ompi_communicator_t *comm, ompi_request_t **out);
int tw_recv(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
            ompi_communicator_t *comm, ompi_status_public_t *status);
int tw_recv_with_threads(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
                         ompi_communicator_t *comm, ompi_status_public_t *status);
int tw_irecv(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
             ompi_communicator_t *comm, ompi_request_t **out);
int tw_mrecv(void *base, size_t count, ompi_datatype_t *type, ompi_message_t **message,
             ompi_status_public_t *status);
int tw_imrecv(void *base, size_t count, ompi_datatype_t *type, ompi_message_t **message,
              ompi_request_t **out);
int tw_probe(int rank, int tag, ompi_communicator_t *comm, ompi_status_public_t *status);
int tw_iprobe(int rank, int tag, ompi_communicator_t *comm, int *found,
              ompi_status_public_t *status);
int tw_mprobe(int rank, int tag, ompi_communicator_t *comm, ompi_message_t **message,
              ompi_status_public_t *status);
int tw_improbe(int rank, int tag, ompi_communicator_t *comm, int *found, ompi_message_t **message,
               ompi_status_public_t *status);

/* memory.c */

/* Starts or stops serving MPI_Alloc_mem. */
void tw_offer_memory(bool on);

/* persistent.c */

int tw_isend_init(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
                  tw_mode mode, ompi_communicator_t *comm, ompi_request_t **out);
int tw_irecv_init(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
                  ompi_communicator_t *comm, ompi_request_t **out);
int tw_start_all(size_t count, ompi_request_t **requests);

#pragma GCC visibility pop

#endif
