/* Persistent requests: a call that is kept, to be started many times. */
#include "request.h"

static int keep(tw_call call, bool sending, ompi_request_t **out) {
    tw_request *request = tw_request_new(call.comm, 1);
    if (!request) return MPI_ERR_NO_MEM;
    OMPI_REQUEST_INIT(&request->super, true);
    OMPI_DATATYPE_RETAIN(call.buffer.type);
    request->super.req_status = ompi_status_empty;
    request->call = call;
    request->sending = sending;
    *out = &request->super;
    return MPI_SUCCESS;
}

int tw_isend_init(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
                  tw_mode mode, ompi_communicator_t *comm, ompi_request_t **out) {
    return keep((tw_call){{(void *)base, count, type}, comm, rank, tag, mode}, true, out);
}

int tw_irecv_init(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
                  ompi_communicator_t *comm, ompi_request_t **out) {
    return keep((tw_call){{base, count, type}, comm, rank, tag, 0}, false, out);
}

int tw_start_all(size_t count, ompi_request_t **requests) {
    for (size_t i = 0; i < count; i++) {
        if (!requests[i] || requests[i]->req_type != OMPI_REQUEST_PML) continue;
        tw_request *request = (tw_request *)requests[i];
        if (!request->super.req_persistent) return MPI_ERR_REQUEST;
        if (request->super.req_complete_cb) tw_comm_of(request->call.comm)->has_callbacks = true;
        tw_request_restart(request);
        int error = request->sending
                        ? tw_start_send(&request->operation, &request->call)
                        : tw_start_recv(&request->operation, &request->call, &request->ticket);
        if (error != MPI_SUCCESS) {
            tw_end(&request->operation, error);
            return error;
        }
    }
    return MPI_SUCCESS;
}
