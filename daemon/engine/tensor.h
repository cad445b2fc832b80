/* The tensors that pass between the segments of one job. They belong to its worker, never change
 * once written, and are shared by counting. */
#pragma once

#include "base/array.h"
#include "engine/state.h"
#include "gpu/executable.h"
#include "graph/model.h"

struct tensor {
    uint32_t references;
    enum dtype dtype;
    struct shape shape;
    uint64_t bytes;
    struct user *payer;      /* of those, if they are the tensor's own on the device */
    struct gpu_tensor place; /* its buffer is referenced */
    _Alignas(16) uint8_t elements[];
};

/* On the host, with undefined elements at `place.data`. */
int tensor_new_host(enum dtype dtype, const struct shape *shape, struct tensor **ret,
                    struct error *err);
/* For a plan to write. A small one lives on the host, where it is read with no further trip to the
 * GPU and leaves the plan's recorded commands valid; a large one stays on the device. */
int tensor_new_output(struct engine *engine, struct user *payer, const struct port *port,
                      struct tensor **ret, struct error *err);
/* Over memory that outlives it, or a buffer. */
int tensor_wrap(enum dtype dtype, const struct shape *shape, const struct gpu_tensor *place,
                struct tensor **ret, struct error *err);
int tensor_from_constant(const struct constant *constant, struct tensor **ret, struct error *err);

struct tensor *tensor_ref(struct tensor *tensor);
void tensor_free(struct tensor *tensor);
DEFINE_AUTO(tensor)

/* The same tensor if it is on the host, else a copy there. */
int tensor_to_host(struct tensor *tensor, struct tensor **ret, struct error *err);

/* A tensor under the symbol that a graph knows it by. */
struct binding {
    symbol_id symbol;
    struct tensor *tensor;
    bool known; /* it is on the host, and the compiler is told its elements */
};

/* A zeroed one is empty. */
struct bindings {
    struct binding *items;
    size_t count, capacity;
};

/* References the tensor. */
int bindings_add(struct bindings *bindings, symbol_id symbol, struct tensor *tensor, bool known,
                 struct error *err);
const struct binding *bindings_find(const struct bindings *bindings, symbol_id symbol);
void bindings_reset(struct bindings *bindings);
/* Resets `to`, and leaves `from` empty. */
void bindings_move(struct bindings *to, struct bindings *from);

#define AUTO_BINDINGS __attribute__((cleanup(bindings_reset))) struct bindings
