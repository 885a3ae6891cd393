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

/* A number that is the same for a communicator on all its ranks. */
static inline uint32_t tw_context_id(const ompi_communicator_t *comm) { return comm->c_contextid; }

/* The count, first displacement and stride of a committed type's blocks, if it is one row of them. */
static inline const ddt_elem_desc_t *tw_only_row(const opal_datatype_t *type) {
    const ddt_elem_desc_t *row = type->opt_desc.used == 1 ? &type->opt_desc.desc->elem : NULL;
    return row && (row->common.flags & OPAL_DATATYPE_FLAG_DATA) && row->count ? row : NULL;
}

#endif
