/* Everything that depends on the release of Open MPI. Written for 4.1. */
#ifndef PML_TAGWIRE_COMPAT_H
#define PML_TAGWIRE_COMPAT_H

#include "ompi_config.h"

#include "ompi/communicator/communicator.h"
#include "ompi/mca/pml/pml.h"
#include "opal/datatype/opal_datatype.h"
#include "opal/datatype/opal_datatype_internal.h"

#if OMPI_MAJOR_VERSION != 4
#error "the tagwire component is written for Open MPI 4"
#endif

#define TW_PML_VERSION MCA_PML_BASE_VERSION_2_0_0

/* The most that `tw_comm_id` may be. */
enum { TW_MAX_COMM_ID = 1 << 24 };

/* A number that is the same for a communicator on all its ranks, and is used again once it is freed. */
static inline uint32_t tw_comm_id(const ompi_communicator_t *comm) { return comm->c_contextid; }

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
