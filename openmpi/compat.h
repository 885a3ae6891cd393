/* The one file that includes Open MPI's internal headers, with accessors for the layouts that change
 * between its releases. Written for 4.1 and 5.0. */
#ifndef PML_TAGWIRE_COMPAT_H
#define PML_TAGWIRE_COMPAT_H

#include "ompi_config.h"

#if OMPI_MAJOR_VERSION != 4 && OMPI_MAJOR_VERSION != 5
#error "the tagwire component is written for Open MPI 4.1 and 5"
#endif
#define TW_SERIES_5 (OMPI_MAJOR_VERSION == 5)

#if TW_SERIES_5
#if !__has_include(MCA_threads_mutex_base_include_HEADER)
#include "thread_layer.h"
#endif
#endif

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/errhandler/errhandler.h"
#include "ompi/mca/coll/base/base.h"
#include "ompi/mca/coll/base/coll_tags.h"
#include "ompi/mca/osc/base/base.h"
#include "ompi/mca/osc/osc.h"
#include "ompi/mca/pml/base/base.h"
#include "ompi/mca/pml/base/pml_base_bsend.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/message/message.h"
#include "ompi/runtime/mpiruntime.h"
#include "ompi/win/win.h"
#include "opal/class/opal_hash_table.h"
#include "opal/datatype/opal_datatype.h"
#include "opal/datatype/opal_datatype_internal.h"
#include "opal/mca/base/mca_base_var.h"
#include "opal/mca/installdirs/installdirs.h"
#include "opal/mca/mpool/base/base.h"
#include "opal/runtime/opal_progress.h"
#include "opal/util/argv.h"
#include "opal/util/os_path.h"

/* Each series has its own form of these:
 *
 * tw_comm_id       A number that is the same for a communicator on all its ranks, and is used again
 *                  once it is freed. One that is made from a group alone has none, but a
 * tw_comm_serial   number that the launcher has given it, and gives to no other.
 * TW_MODULE_FLAGS  What the component can do.
 * TW_OWN_TABLES    The tables, and in TW_OWN_CLASSES the classes, that fit.c checks besides the common ones.
 * #pragma weak     The symbols that the other series lacks. The component has to load there too, in
 *                  order to say why it refuses. */
#if TW_SERIES_5

#include "ompi/mca/bml/base/base.h"
#include "ompi/mca/part/part.h"
#include "ompi/mca/pml/base/pml_base_request.h"
#include "ompi/runtime/params.h"
#include "opal/mca/accelerator/base/base.h"
#include "opal/mca/pmix/pmix-internal.h"

#define TW_PML_VERSION MCA_PML_BASE_VERSION_2_1_0
#define TW_MODEX_SCOPE PMIX_GLOBAL
#define TW_OWN_TABLES(X) X(mca_bml) X(mca_part) X(opal_process_info) X(opal_accelerator)
#define TW_OWN_CLASSES(X) X(mca_pml_base_request_t)
#define TW_MODULE_FLAGS MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID
#define TW_HAS_TOLERANCE OPAL_ENABLE_FT_MPI
typedef mca_coll_base_component_2_4_0_t tw_coll_component;

static inline uint32_t tw_comm_id(const ompi_communicator_t *comm) { return comm->c_index; }

static inline bool tw_comm_serial(const ompi_communicator_t *comm, uint64_t *serial, uint64_t *below) {
    *serial = comm->c_contextid.cid_base, *below = comm->c_contextid.cid_sub.u64;
    return !OMPI_COMM_IS_GLOBAL_INDEX(comm);
}

#pragma weak PMIx_Get
#pragma weak PMIx_Get_nb
#pragma weak PMIx_Put
#pragma weak PMIx_Value_free
#pragma weak mca_part
#pragma weak ompi_comm_is_proc_active
#pragma weak ompi_errhandler_proc_failed_internal
#pragma weak ompi_ftmpi_enabled
#pragma weak ompi_ftmpi_output_handle
#pragma weak ompi_pmix_print_name
#pragma weak ompi_rank_failure_cbfunc
#pragma weak ompi_request_is_failed_fn
#pragma weak opal_accelerator
#pragma weak opal_accelerator_base_selected_component
#pragma weak opal_output_check_verbosity
#pragma weak opal_pmix_convert_jobid
#pragma weak opal_threads_base_wait_sync_list

#else

#include "opal/mca/pmix/pmix.h"

#define TW_PML_VERSION MCA_PML_BASE_VERSION_2_0_0
#define TW_MODEX_SCOPE OPAL_PMIX_GLOBAL
#define TW_OWN_TABLES(X)
#define TW_OWN_CLASSES(X)
#define TW_MODULE_FLAGS 0
#define TW_HAS_TOLERANCE 0
typedef mca_coll_base_component_2_0_0_t tw_coll_component;

static inline uint32_t tw_comm_id(const ompi_communicator_t *comm) { return comm->c_contextid; }

static inline bool tw_comm_serial(const ompi_communicator_t *comm, uint64_t *serial, uint64_t *below) {
    return (void)comm, *serial = *below = 0, false;
}

#pragma weak ompi_group_get_proc_ptr_raw
#pragma weak opal_pmix
#pragma weak opal_value_t_class
#pragma weak orte_event_base
#pragma weak orte_process_info
#pragma weak orte_util_print_name_args

#endif

/* In a job that tolerates faults, Open MPI reads each request as an mca_pml_base_request_t: its kind,
 * from the TW_RESERVED_BYTES after the common part, and its peer and tag, from far beyond. And a
 * communicator has an epoch, which its members have agreed on. */
#if TW_HAS_TOLERANCE

enum {
    TW_RESERVED_BYTES = offsetof(mca_pml_base_request_t, req_comm) - sizeof(ompi_request_t),
    TW_MOST_REQUEST_BYTES = offsetof(mca_pml_base_request_t, req_peer),
    TW_TOLERANT_REQUEST_BYTES = sizeof(mca_pml_base_request_t),
};

static inline bool tw_tolerates_faults(void) { return ompi_ftmpi_enabled; }
static inline bool tw_is_revoked(const ompi_communicator_t *comm) { return comm->comm_revoked; }
static inline uint32_t tw_comm_epoch(const ompi_communicator_t *comm) { return comm->c_epoch; }

#else

enum { TW_RESERVED_BYTES = 0, TW_MOST_REQUEST_BYTES = INT_MAX, TW_TOLERANT_REQUEST_BYTES = 0 };

static inline bool tw_tolerates_faults(void) { return false; }
static inline bool tw_is_revoked(const ompi_communicator_t *comm) { return (void)comm, false; }
static inline uint32_t tw_comm_epoch(const ompi_communicator_t *comm) { return (void)comm, 0; }

#endif

/* Where an MCA parameter's value is, or null if there is no such parameter. */
static inline const void *tw_setting(const char *name) {
    const void *value = NULL;
    int index;
    if (mca_base_var_find_by_name(name, &index) == OPAL_SUCCESS) mca_base_var_get_value(index, &value, NULL, NULL);
    return value;
}

/* The most that `tw_comm_id` may be. */
enum { TW_MAX_COMM_ID = 1 << 24 };

/* The count of references to a communicator. */
static inline int32_t *tw_reference_count(ompi_communicator_t *comm) {
    return (int32_t *)&((opal_object_t *)comm)->obj_reference_count;
}

/* Whether any window exists. The table always holds MPI_WIN_NULL. */
static inline bool tw_has_windows(void) {
    return ompi_mpi_windows.size - ompi_mpi_windows.number_free > 1;
}

/* The first of the one-sided components that are in use, or null. */
static inline ompi_osc_base_component_t *tw_first_window_component(void) {
    mca_base_component_list_item_t *item;
    OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components, mca_base_component_list_item_t)
        return (ompi_osc_base_component_t *)item->cli_component;
    return NULL;
}

/* Whether a message may be a nonblocking collective's. */
static inline bool tw_is_nonblocking_tag(int tag) { return tag <= MCA_COLL_BASE_TAG_NONBLOCKING_BASE; }

/* The list of nonblocking collectives that have not ended, or null without coll/libnbc. */
static inline opal_list_t *tw_running_collectives(void) {
    /* How that component starts. Its header is not installed. */
    struct libnbc {
        tw_coll_component super;
        opal_free_list_t spare;
        opal_list_t running;
    };
    mca_base_component_list_item_t *item;
    OPAL_LIST_FOREACH(item, &ompi_coll_base_framework.framework_components, mca_base_component_list_item_t)
        if (!strcmp(item->cli_component->mca_component_name, "libnbc"))
            return &((struct libnbc *)item->cli_component)->running;
    return NULL;
}

/* Whether Open MPI gives up the core when its progress finds nothing, as on an oversubscribed host. */
static inline bool tw_yields_when_idle(void) { return opal_progress_yield_when_idle; }

/* A committed datatype's description. Each entry is a row, or the start or the end of a loop. The
 * last is followed by one more end. */
typedef dt_elem_desc_t tw_entry;

static inline const tw_entry *tw_entries(const opal_datatype_t *type) { return type->opt_desc.desc; }
static inline size_t tw_entry_count(const opal_datatype_t *type) { return type->opt_desc.used; }

/* No less than the number of loops that are within each other. */
static inline size_t tw_loop_depth(const opal_datatype_t *type) { return type->loops; }

/* Evenly spaced blocks of `length` bytes. */
typedef struct {
    uintptr_t start;
    size_t blocks, length;
    ptrdiff_t stride;
} tw_row;

/* Reads an entry if it is a row. Its start is a displacement. */
static inline bool tw_read_row(const tw_entry *entry, tw_row *row) {
    const ddt_elem_desc_t *it = &entry->elem;
    if (it->common.type == OPAL_DATATYPE_LOOP || it->common.type == OPAL_DATATYPE_END_LOOP) return false;
    size_t length = it->blocklen * opal_datatype_basicDatatypes[it->common.type]->size;
    *row = (tw_row){(uintptr_t)it->disp, it->count, length, it->extent};
    return true;
}

/* Reads an entry if it is the start of a loop. */
static inline bool tw_read_loop(const tw_entry *entry, size_t *rounds, ptrdiff_t *extent) {
    *rounds = entry->loop.loops, *extent = entry->loop.extent;
    return entry->loop.common.type == OPAL_DATATYPE_LOOP;
}

#endif
