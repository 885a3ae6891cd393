/* What the files of commands share. Each command returns 0 or an errno value. */
#pragma once

#include "mock.h"

#include <errno.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A command and its answer each have a part that all drivers share, and then one of mlx5's own. */
struct call {
    struct context *context;
    const void *request;
    void *response;
};

/* commands.c */

void *allocate(size_t size);
uint32_t new_handle(void *object);
void *object_of(uint32_t handle);
void free_object(void *object);

/* queues.c */

int create_channel(struct call call);
int create_cq(struct call call);
int create_extended_cq(struct call call);
int destroy_cq(struct call call);
int create_srq(struct call call);
int create_xrc_srq(struct call call);
int destroy_srq(struct call call);
void free_queues_of(const struct context *context);

/* pairs.c */

int create_qp(struct call call);
int open_qp(struct call call);
int modify_qp(struct call call);
int query_qp(struct call call);
int destroy_qp(struct call call);
void free_qps_of(const struct context *context);
