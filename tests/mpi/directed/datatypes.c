/* Derived datatypes. Odd element sizes make fragments end inside an element.
 *
 * A plain loop says what a receive must produce, since MPI_Pack has faults of its own. */
#include "check.h"

#include <stddef.h>

/* Zeroed or patterned memory for `count` items, with a margin on both sides. */
struct region {
    char *memory, *origin;
    size_t bytes;
};

static struct region region_for(MPI_Datatype type, int count) {
    MPI_Aint lower, extent, true_lower, true_extent;
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_get_true_extent(type, &true_lower, &true_extent);
    size_t reach = count * labs(extent), margin = labs(true_lower) + true_extent + 64;
    struct region region = {.bytes = reach + 2 * margin};
    region.memory = blank(region.bytes);
    region.origin = region.memory + margin + (extent < 0 ? reach : 0);
    return region;
}

static void transfer(int from, MPI_Datatype send_type, int send_count, MPI_Datatype receive_type,
                     int receive_count) {
    struct region source = region_for(send_type, send_count);
    fill(source.memory, source.bytes, 1);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == from) MPI_Isend(source.origin, send_count, send_type, 1, 0, comm, &request);
    if (rank == 1) {
        struct region got = region_for(receive_type, receive_count);
        struct region expected = region_for(receive_type, receive_count);
        int send_size, receive_size;
        MPI_Type_size(send_type, &send_size);
        MPI_Type_size(receive_type, &receive_size);
        int sent = send_size * send_count, room = receive_size * receive_count;
        char *packed = blank(sent);
        copy_by_type_map(source.origin, send_count, send_type, packed, sent, true);
        copy_by_type_map(expected.origin, receive_count, receive_type, packed, sent < room ? sent : room, false);

        MPI_Status status;
        int error = MPI_Recv(got.origin, receive_count, receive_type, from, 0, comm, &status);
        CHECK(sent > room ? class_of(error) == MPI_ERR_TRUNCATE : status_is(&status, from, 0, sent));
        CHECK(!memcmp(got.memory, expected.memory, got.bytes));
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* About `bytes` bytes of `type` on either side or both, from a peer and from oneself. Frees it. */
static void exercise(MPI_Datatype type, int bytes) {
    int size;
    MPI_Type_commit(&type);
    MPI_Type_size(type, &size);
    int count = size ? 1 + bytes / size : 3;
    for (int from = 0; from < 2; from++) {
        transfer(from, type, count, type, count);
        transfer(from, type, count, MPI_PACKED, count * size);
        /* MPICH 5 copies to itself in pieces, and fails if one ends within an element. */
        if (from == 0 || !on_layer("mpich")) transfer(from, MPI_PACKED, count * size, type, count);
    }
    transfer(0, type, count, type, 2 * count);
    transfer(0, type, 0, type, count);
    /* MPI does not say what a truncated receive holds. */
    if (on_layer("tagwire")) {
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
        transfer(0, type, count + 1, type, count);
        transfer(0, MPI_PACKED, count * size * 2 / 3, type, count);
    }
    transfer(0, type, 0, type, 0);
    MPI_Type_free(&type);
}

static MPI_Datatype resized(MPI_Datatype type, MPI_Aint lower, MPI_Aint extent) {
    MPI_Datatype result;
    MPI_Type_create_resized(type, lower, extent, &result);
    return result;
}

static MPI_Datatype pair(MPI_Datatype first, MPI_Aint first_at, MPI_Datatype second,
                         MPI_Aint second_at) {
    MPI_Datatype result;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){first_at, second_at},
                           (MPI_Datatype[]){first, second}, &result);
    return result;
}

static void struct_with_a_long_double(int bytes) {
    struct item {
        short narrow;
        long double wide;
    };
    exercise(pair(MPI_SHORT, 0, MPI_LONG_DOUBLE, offsetof(struct item, wide)), bytes);
}

/* ob1 too overflows a buffer when contiguous data is cut within so wide an element. */
static void struct_with_a_long_double_complex(int bytes) {
    if (!on_ob1()) exercise(pair(MPI_SHORT, 0, MPI_C_LONG_DOUBLE_COMPLEX, 16), bytes);
}

static void struct_of_char_and_double(int bytes) {
    exercise(pair(MPI_CHAR, 0, MPI_DOUBLE, 8), bytes);
}

static void fields_in_reverse_order_with_no_gap(int bytes) {
    exercise(pair(MPI_INT, 4, MPI_FLOAT, 0), bytes);
}

static void negative_lower_bound(int bytes) {
    exercise(pair(MPI_DOUBLE, -24, MPI_CHAR, -3), bytes);
}

static void negative_extent(int bytes) { exercise(resized(MPI_DOUBLE, 0, -8), bytes); }

static void contiguous_items_with_padding_between(int bytes) {
    exercise(resized(MPI_INT, -4, 12), bytes);
}

static void contiguous_data_away_from_the_origin(int bytes) {
    exercise(pair(MPI_INT, 40, MPI_INT, 44), bytes);
    exercise(pair(MPI_INT, -40, MPI_INT, -36), bytes);
}

static void predefined_types_with_padding(int bytes) {
    MPI_Datatype padded[] = {MPI_DOUBLE_INT, MPI_SHORT_INT, MPI_LONG_DOUBLE_INT};
    for (int i = 0; i < LENGTH(padded); i++) {
        transfer(0, padded[i], 1, padded[i], 1);
        transfer(0, padded[i], bytes / 8, padded[i], bytes / 8);
    }
}

static void type_of_no_size(void) {
    MPI_Datatype empty;
    MPI_Type_contiguous(0, MPI_INT, &empty);
    exercise(empty, 0);
}

static void large_vectors_of_different_shapes(void) {
    enum { DOUBLES = 3 * 7 * 50000 };
    MPI_Datatype narrow, wide;
    MPI_Type_vector(DOUBLES / 3, 3, 4, MPI_DOUBLE, &narrow);
    MPI_Type_vector(7, DOUBLES / 7, DOUBLES / 7 + 1, MPI_DOUBLE, &wide);
    MPI_Type_commit(&narrow);
    MPI_Type_commit(&wide);
    transfer(0, narrow, 1, wide, 1);
    transfer(0, wide, 1, narrow, 1);
    MPI_Type_free(&narrow);
    MPI_Type_free(&wide);
}

/* A second item may continue the even spacing of the first, or break it. */
static void rows_of_long_blocks(int bytes) {
    MPI_Datatype block, row;
    MPI_Type_contiguous(67, MPI_SHORT, &block);
    exercise(resized(block, -6, 200), bytes);
    exercise(resized(block, 0, -134), bytes);
    for (int many = 0; many < 2; many++) {
        int blocks = 3 + many * bytes / 134;
        MPI_Type_create_hvector(blocks, 1, 150, block, &row);
        exercise(resized(row, 0, blocks * 150), bytes);
        exercise(pair(row, 24, block, 24 + blocks * 150), bytes);
        exercise(row, bytes);
        MPI_Type_create_hvector(blocks, 1, -150, block, &row);
        exercise(row, bytes);
    }
}

/* The convertor of Open MPI 5.0 gets these wrong. */
static void stride_that_is_no_multiple_of_the_element(int bytes) {
    for (int length = 1; length < 10; length += 4) {
        MPI_Datatype row;
        MPI_Type_create_hvector(4 + bytes / 16 / length, length, 16 * length + 8, MPI_C_DOUBLE_COMPLEX, &row);
        exercise(row, 0);
        MPI_Type_create_hvector(4, length, 8 * length + 4, MPI_DOUBLE, &row);
        exercise(row, bytes);
    }
}

static void blocks_of_every_short_length(void) {
    for (int length = 1; length <= 70; length++) {
        MPI_Datatype row;
        MPI_Type_vector(1 + length % 11, length, length % 2 ? length + 3 : -length - 1, MPI_BYTE, &row);
        exercise(row, length % 8 ? 3000 : 70000);
    }
}

static void faces_and_insides_of_a_grid(void) {
    int sizes[] = {34, 21, 40}, shapes[][3] = {{1, 19, 38}, {32, 1, 38}, {32, 19, 1}, {32, 19, 3}, {32, 2, 2}, {32, 19, 38}};
    for (int i = 0; i < LENGTH(shapes); i++) {
        MPI_Datatype part;
        MPI_Type_create_subarray(3, sizes, shapes[i], (int[]){1, 1, 1}, MPI_ORDER_C, MPI_DOUBLE, &part);
        exercise(part, 20000);
    }
}

static int below(unsigned *seed, int bound) { return rand_r(seed) % bound; }

/* No two of its blocks overlap. */
static MPI_Datatype random_type(unsigned *seed, int depth) {
    MPI_Datatype basic[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_C_DOUBLE_COMPLEX}, type;
    if (depth == 0) return MPI_Type_dup(basic[below(seed, LENGTH(basic))], &type), type;
    MPI_Datatype inner = random_type(seed, depth - 1), other = random_type(seed, below(seed, depth));
    MPI_Aint lower, extent, other_lower, other_extent;
    MPI_Type_get_extent(inner, &lower, &extent);
    MPI_Type_get_extent(other, &other_lower, &other_extent);
    int count = 1 + below(seed, 5), length = 1 + below(seed, 3), gap = below(seed, 3);
    switch (below(seed, 5)) {
    case 0: MPI_Type_contiguous(count, inner, &type); break;
    case 1: MPI_Type_vector(count, length, length + gap, inner, &type); break;
    case 2: MPI_Type_create_hvector(count, length, -length * extent - 16 * gap, inner, &type); break;
    case 3: MPI_Type_indexed(3, (int[]){length, 0, count}, (int[]){count + gap, 9, 0}, inner, &type); break;
    default:
        type = pair(inner, -lower, other, extent + 16 * gap - other_lower);
        MPI_Datatype bare = type;
        type = resized(bare, 0, extent + 32 * gap + other_extent);
        MPI_Type_free(&bare);
    }
    MPI_Type_free(&inner);
    MPI_Type_free(&other);
    return type;
}

/* Each is freed before the next is made, which often has its address. */
static void nested_types_of_every_shape(void) {
    for (unsigned first = 0; first < 150; first++) {
        unsigned seed = first;
        exercise(random_type(&seed, 1 + first % 4), first % 7 ? 2000 : 70000);
    }
}

static void message_that_ends_inside_an_item(int bytes) {
    MPI_Datatype blocks;
    MPI_Type_vector(5, 3, 4, MPI_INT, &blocks);
    MPI_Type_commit(&blocks);
    transfer(0, MPI_INT, bytes / 60 * 15 + 7, blocks, bytes / 60 + 2);
    MPI_Type_free(&blocks);
}

static void absolute_addresses_from_mpi_bottom(int bytes) {
    /* One piece is contiguous, which tempts a layer to use the buffer argument as it is. */
    for (int pieces = 1; pieces <= 2; pieces++) {
        char *data[2];
        MPI_Aint addresses[2];
        MPI_Datatype type;
        for (int i = 0; i < pieces; i++) {
            data[i] = rank == 0 ? pattern(bytes, i) : blank(bytes);
            MPI_Get_address(data[i], &addresses[i]);
        }
        MPI_Type_create_hindexed_block(pieces, bytes, addresses, MPI_BYTE, &type);
        MPI_Type_commit(&type);
        if (rank == 0)
            MPI_Send(MPI_BOTTOM, 1, type, 1, 0, comm);
        else
            MPI_Recv(MPI_BOTTOM, 1, type, 0, 0, comm, MPI_STATUS_IGNORE);
        for (int i = 0; i < pieces; i++) CHECK(holds(data[i], bytes, i));
        MPI_Type_free(&type);
    }
}

static void persistent_requests_repack_on_each_start(int bytes) {
    MPI_Datatype alternate = resized(MPI_BYTE, 0, 2);
    MPI_Request request;
    char *sent = blank(2 * bytes), *got = blank(2 * bytes);
    MPI_Type_commit(&alternate);
    if (rank == 0)
        MPI_Send_init(sent, bytes, alternate, 1, 0, comm, &request);
    else
        MPI_Recv_init(got, bytes, alternate, 0, 0, comm, &request);
    for (int turn = 0; turn < 3; turn++) {
        fill(sent, 2 * bytes, turn);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; rank == 1 && i < 2 * bytes; i++) CHECK(got[i] == (i % 2 ? 0 : sent[i]));
    }
    MPI_Request_free(&request);
    MPI_Type_free(&alternate);
}

const struct test_case datatype_cases[] = {
    SIZED(struct_with_a_long_double),
    SIZED(struct_with_a_long_double_complex),
    SIZED(struct_of_char_and_double),
    SIZED(fields_in_reverse_order_with_no_gap),
    SIZED(negative_lower_bound),
    SIZED(negative_extent),
    SIZED(contiguous_items_with_padding_between),
    SIZED(contiguous_data_away_from_the_origin),
    SIZED(predefined_types_with_padding),
    ONCE(type_of_no_size),
    ONCE(large_vectors_of_different_shapes),
    SIZED(rows_of_long_blocks),
    SIZED(stride_that_is_no_multiple_of_the_element),
    ONCE(blocks_of_every_short_length),
    ONCE(faces_and_insides_of_a_grid),
    ONCE(nested_types_of_every_shape),
    SIZED(message_that_ends_inside_an_item),
    SIZED(absolute_addresses_from_mpi_bottom),
    SIZED(persistent_requests_repack_on_each_start),
    END,
};
