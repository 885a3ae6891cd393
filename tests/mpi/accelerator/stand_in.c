/* An accelerator component for Open MPI 5 that needs no GPU: see memory.h. As with CUDA, a thread
 * can copy only once it has asked about an address on the device. */
#include "compat.h"
#include "memory.h"

extern opal_accelerator_base_module_t opal_accelerator_null_module;

static __thread bool is_bound;

static bool is_on_device(const void *address) { return (uintptr_t)address - (uintptr_t)DEVICE_START < DEVICE_BYTES; }
static void *reachable(const void *address) { return (char *)address + (is_on_device(address) ? DEVICE_BYTES : 0); }

static int check_address(const void *address, int *device, uint64_t *flags) {
    *device = 0, *flags = 0;
    is_bound |= is_on_device(address);
    return is_on_device(address);
}

static int copy(int to_device, int from_device, void *to, const void *from, size_t len,
                opal_accelerator_transfer_type_t kind) {
    (void)to_device, (void)from_device, (void)kind;
    if (!is_bound) return OPAL_ERROR;
    memmove(reachable(to), reachable(from), len);
    return OPAL_SUCCESS;
}

static opal_accelerator_base_module_t *init(void) {
    static opal_accelerator_base_module_t module;
    module = opal_accelerator_null_module;
    module.check_addr = check_address;
    module.mem_copy = module.mem_move = copy;
    return &module;
}

static void finalize(opal_accelerator_base_module_t *module) { (void)module; }

__attribute__((visibility("default"))) opal_accelerator_base_component_t mca_accelerator_standin_component = {
    .base_version = {OPAL_ACCELERATOR_BASE_VERSION_1_0_0, .mca_component_name = "standin"},
    .accelerator_init = init,
    .accelerator_finalize = finalize,
};
