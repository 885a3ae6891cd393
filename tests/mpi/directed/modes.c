/* Send modes, persistent requests and the combined calls. */
#include "check.h"

static void attach(int messages, int bytes) {
    /* Open MPI's allocator rounds each message up to a power of two. */
    int room = messages * 2 * (bytes + MPI_BSEND_OVERHEAD) + 4096;
    MPI_Buffer_attach(blank(room), room);
}

static void detach_and_spoil(void) {
    void *buffer;
    int room;
    MPI_Buffer_detach(&buffer, &room);
    memset(buffer, 0, room);
}

static void persistent_requests_restart_in_every_mode(int bytes) {
    enum { MODES = 4 };
    __typeof__(MPI_Send_init) *init[MODES] = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init,
                                              MPI_Rsend_init};
    MPI_Request requests[MODES];
    MPI_Status statuses[MODES];
    char *data[MODES];
    attach(3, bytes);
    for (int mode = 0; mode < MODES; mode++) {
        data[mode] = blank(bytes);
        if (rank == 0)
            init[mode](data[mode], bytes, MPI_BYTE, 1, mode, comm, &requests[mode]);
        else
            MPI_Recv_init(data[mode], bytes, MPI_BYTE, 0, mode, comm, &requests[mode]);
    }
    for (int turn = 0; turn < 3; turn++) {
        if (rank == 1) MPI_Startall(MODES, requests);
        MPI_Barrier(comm);
        for (int mode = 0; rank == 0 && mode < MODES; mode++) {
            fill(data[mode], bytes, turn * MODES + mode);
            if (turn != 1) MPI_Start(&requests[mode]);
        }
        if (rank == 0 && turn == 1) MPI_Startall(MODES, requests);
        MPI_Waitall(MODES, requests, statuses);
        for (int mode = 0; mode < MODES; mode++) {
            CHECK(requests[mode] != MPI_REQUEST_NULL);
            CHECK(rank == 0 || status_is(&statuses[mode], 0, mode, bytes));
            /* ob1 4.1.4 delivers wrong data when a large buffered send is restarted. */
            if (on_ob1() && init[mode] == MPI_Bsend_init && bytes > 4000 && turn > 0) continue;
            CHECK(holds(data[mode], bytes, turn * MODES + mode));
        }
    }
    for (int mode = 0; mode < MODES; mode++) MPI_Request_free(&requests[mode]);
    detach_and_spoil();
}

static void persistent_buffered_send_restarts_before_delivery(int bytes) {
    if (rank == 0) {
        char *data = blank(bytes);
        MPI_Request request;
        attach(3, bytes);
        MPI_Bsend_init(data, bytes, MPI_BYTE, 1, 0, comm, &request);
        for (int turn = 0; turn < 3; turn++) {
            fill(data, bytes, turn);
            MPI_Start(&request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        MPI_Request_free(&request);
        MPI_Barrier(comm);
        detach_and_spoil();
        return;
    }
    MPI_Barrier(comm);
    for (int turn = 0; turn < 3; turn++) {
        char *data = blank(bytes);
        MPI_Recv(data, bytes, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE);
        CHECK(holds(data, bytes, turn));
    }
}

static void persistent_receive_keeps_its_wildcards_and_capacity(int bytes) {
    char *data = blank(bytes);
    MPI_Request request;
    MPI_Status status;
    MPI_Recv_init(data, bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &request);
    for (int turn = 0; turn < 4; turn++) {
        int sender = turn % 2, length = turn % 3 ? bytes : 1;
        if (rank == 0) MPI_Start(&request);
        if (rank == sender) send_pattern(length, 0, turn, comm);
        if (rank == 0) {
            MPI_Wait(&request, &status);
            CHECK(status_is(&status, sender, turn, length) && holds(data, length, turn));
        }
        MPI_Barrier(comm);
    }
    MPI_Request_free(&request);
}

static void inactive_persistent_requests_give_empty_statuses(void) {
    MPI_Request requests[2];
    MPI_Status status;
    int out = rank, in, index, done;
    MPI_Send_init(&out, 1, MPI_INT, 1 - rank, 0, comm, &requests[0]);
    MPI_Recv_init(&in, 1, MPI_INT, 1 - rank, 0, comm, &requests[1]);
    for (int turn = 0; turn < 2; turn++) {
        for (int i = 0; i < 2; i++) {
            MPI_Wait(&requests[i], &status);
            CHECK(status_is(&status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0));
            MPI_Test(&requests[i], &done, &status);
            CHECK(done && requests[i] != MPI_REQUEST_NULL);
        }
        MPI_Waitany(2, requests, &index, &status);
        CHECK(index == MPI_UNDEFINED);
        in = -1;
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(in == 1 - rank);
    }
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
}

static void synchronous_send_waits_for_the_receive(int bytes) {
    for (int persistent = 0; persistent < 2; persistent++) {
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank == 0) {
            (persistent ? MPI_Ssend_init : MPI_Issend)(pattern(bytes, 1), bytes, MPI_BYTE, 1, 1,
                                                       comm, &request);
            if (persistent) MPI_Start(&request);
        } else {
            MPI_Probe(0, 1, comm, MPI_STATUS_IGNORE);
        }
        MPI_Barrier(comm);
        for (int i = 0, done; rank == 0 && i < 20; i++) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            CHECK(!done);
        }
        MPI_Barrier(comm);
        if (rank == 1) receive_pattern(bytes, 0, 1, comm);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
    }
}

static void buffered_send_is_local_and_detach_waits(int bytes) {
    if (rank == 1) {
        MPI_Barrier(comm);
        dawdle();
        receive_pattern(bytes, 0, 2, comm);
        receive_pattern(bytes, 0, 1, comm);
        return;
    }
    MPI_Request request;
    char *data = pattern(bytes, 1);
    attach(2, bytes);
    MPI_Bsend(data, bytes, MPI_BYTE, 1, 1, comm);
    fill(data, bytes, 2);
    MPI_Ibsend(data, bytes, MPI_BYTE, 1, 2, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    memset(data, 0, bytes);
    MPI_Barrier(comm);
    detach_and_spoil();
}

static void buffered_sends_give_their_room_back(int bytes) {
    attach(3, bytes);
    for (int turn = 0; turn < 16; turn++) {
        if (rank == 0)
            MPI_Bsend(pattern(bytes, turn), bytes, MPI_BYTE, 1, turn, comm);
        else
            receive_pattern(bytes, 0, turn, comm);
        MPI_Barrier(comm);
    }
    detach_and_spoil();
}

/* The wait is bounded, so on a busy host some of the sends may be refused. ob1 does not wait. */
static void buffered_send_waits_a_moment_for_room(void) {
    enum { BYTES = 1 << 20, TURNS = 10 };
    if (on_ob1()) return;
    int refused = 0;
    char *data = blank(BYTES);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Buffer_attach(blank(BYTES + MPI_BSEND_OVERHEAD), BYTES + MPI_BSEND_OVERHEAD);
    for (int turn = 0; turn <= TURNS; turn++) {
        if (rank == 1) {
            dawdle();
            MPI_Recv(data, BYTES, MPI_BYTE, 0, turn, comm, MPI_STATUS_IGNORE);
        } else if (MPI_Bsend(data, BYTES, MPI_BYTE, 1, turn, comm) != MPI_SUCCESS) {
            refused++;
            while (MPI_Bsend(data, BYTES, MPI_BYTE, 1, turn, comm) != MPI_SUCCESS) continue;
        }
    }
    CHECK(refused < TURNS / 2);
    detach_and_spoil();
}

static void sendrecv_exchanges_with_a_peer_and_with_itself(int bytes) {
    for (int peer = 1 - rank, turn = 0; turn < 2; peer = rank, turn++) {
        char *out = pattern(bytes, rank), *in = blank(bytes);
        MPI_Status status;
        MPI_Sendrecv(out, bytes, MPI_BYTE, peer, rank, in, bytes, MPI_BYTE, peer, MPI_ANY_TAG, comm,
                     &status);
        CHECK(status_is(&status, peer, peer, bytes) && holds(in, bytes, peer));
        MPI_Sendrecv_replace(out, bytes, MPI_BYTE, peer, 9, MPI_ANY_SOURCE, 9, comm, &status);
        CHECK(status_is(&status, peer, 9, bytes) && holds(out, bytes, peer));
    }
}

const struct test_case mode_cases[] = {
    SIZED(persistent_requests_restart_in_every_mode),
    SIZED(persistent_buffered_send_restarts_before_delivery),
    SIZED(persistent_receive_keeps_its_wildcards_and_capacity),
    ONCE(inactive_persistent_requests_give_empty_statuses),
    SIZED(synchronous_send_waits_for_the_receive),
    SIZED(buffered_send_is_local_and_detach_waits),
    SIZED(buffered_sends_give_their_room_back),
    ONCE(buffered_send_waits_a_moment_for_room),
    SIZED(sendrecv_exchanges_with_a_peer_and_with_itself),
    END,
};
