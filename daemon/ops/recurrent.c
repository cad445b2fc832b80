/* RNN, GRU and LSTM, unrolled over time. The inputs of all steps go through one matmul first, so a
 * step is left with the product of its hidden state. */
#include <inttypes.h>
#include <strings.h>

#include "ops/core/gather.h"
#include "ops/core/pad.h"
#include "ops/core/product.h"

enum cell_kind {
    CELL_RNN,
    CELL_GRU,
    CELL_LSTM
};

enum {
    INPUT_X,
    INPUT_WEIGHTS,
    INPUT_RECURRENCE,
    INPUT_BIAS,
    INPUT_LENGTHS,
    INPUT_HIDDEN,
    INPUT_MEMORY,
    INPUT_PEEPHOLES
};

enum direction {
    FORWARD,
    REVERSE,
    BIDIRECTIONAL
};

enum function {
    SIGMOID,
    TANH,
    RELU,
    SOFTSIGN,
    SOFTPLUS,
    LEAKY_RELU,
    THRESHOLDED_RELU,
    ELU,
    AFFINE,
    SCALED_TANH,
    HARD_SIGMOID,
};

enum {
    CELL_FUNCTIONS = 3
};

struct activation {
    enum function function;
    double alpha, beta;
};

static const struct {
    const char *name;
    int parameters;
    double alpha, beta;
} functions[] = {
    [SIGMOID] = {"Sigmoid"},
    [TANH] = {"Tanh"},
    [RELU] = {"Relu"},
    [SOFTSIGN] = {"Softsign"},
    [SOFTPLUS] = {"Softplus"},
    [LEAKY_RELU] = {"LeakyRelu", 1, 0.01},
    [THRESHOLDED_RELU] = {"ThresholdedRelu", 1, 1},
    [ELU] = {"Elu", 1, 1},
    [AFFINE] = {"Affine", 2, 1, 0},
    [SCALED_TANH] = {"ScaledTanh", 2, 1, 1},
    [HARD_SIGMOID] = {"HardSigmoid", 2, 0.2, 0.5},
};

/* One direction of a node. */
struct cell {
    int64_t width; /* of the hidden state */
    const struct activation *activations;
    struct value *recurrence; /* [width, gates * width] */
    struct value *inner_bias; /* GRU: the part that the reset gate scales, or NULL */
    struct value *peepholes;  /* LSTM: [1, 3 * width], or NULL */
};

/* Each is [batch, width]. Only an LSTM changes its memory. */
struct state {
    struct value *hidden, *memory;
};

static struct value *activate(struct builder *b, const struct activation *f, struct value *x) {
    struct value *zero = number(b, x->dtype, 0);
    struct value *negative = binary(b, OP_LESS, x, zero);

    switch (f->function) {
    case SIGMOID:
        return unary(b, OP_SIGMOID, x);
    case TANH:
        return unary(b, OP_TANH, x);
    case RELU:
        return binary(b, OP_MAX, x, zero);
    case SOFTSIGN:
        return divide(b, x, with_number(b, OP_ADD, unary(b, OP_ABS, x), 1));
    case SOFTPLUS:
        return add(b, binary(b, OP_MAX, x, zero),
                   unary(b, OP_LOG1P, unary(b, OP_EXP, unary(b, OP_NEG, unary(b, OP_ABS, x)))));
    case LEAKY_RELU:
        return where(b, negative, affine(b, x, f->alpha, 0), x);
    case THRESHOLDED_RELU:
        return where(b, with_number(b, OP_LESS_EQUAL, x, f->alpha), zero, x);
    case ELU:
        return where(b, negative, affine(b, unary(b, OP_EXPM1, x), f->alpha, 0), x);
    case AFFINE:
        return affine(b, x, f->alpha, f->beta);
    case SCALED_TANH:
        return affine(b, unary(b, OP_TANH, affine(b, x, f->beta, 0)), f->alpha, 0);
    default:
        return clamp(b, affine(b, x, f->alpha, f->beta), 0, 1);
    }
}

static struct value *gate(struct builder *b, const struct activation *f, struct value *x) {
    double clip = float_attribute(b, "clip", 0);

    return activate(b, f, clip > 0 ? clamp(b, x, -clip, clip) : x);
}

static struct value *columns(struct builder *b, const struct cell *cell, struct value *x, int first,
                             int count) {
    return slice(b, x, 1, first * cell->width, count * cell->width);
}

static struct state rnn_step(struct builder *b, const struct cell *cell, struct value *projected,
                             struct state state) {
    struct value *sum = add(b, matmul(b, state.hidden, cell->recurrence), projected);

    return (struct state){gate(b, &cell->activations[0], sum), state.memory};
}

static struct state gru_step(struct builder *b, const struct cell *cell, struct value *projected,
                             struct state state) {
    enum {
        UPDATE,
        RESET,
        CANDIDATE
    };
    bool resets_after = int_attribute(b, "linear_before_reset", 0) != 0;
    struct value *product =
        matmul(b, state.hidden, columns(b, cell, cell->recurrence, 0, resets_after ? 3 : 2));
    struct value *gates[2];
    struct value *carried;

    for (int i = UPDATE; i <= RESET; i++)
        gates[i] = gate(b, &cell->activations[0],
                        add(b, columns(b, cell, product, i, 1), columns(b, cell, projected, i, 1)));
    if (resets_after)
        carried = multiply(b, gates[RESET],
                           add(b, columns(b, cell, product, CANDIDATE, 1), cell->inner_bias));
    else
        carried = matmul(b, multiply(b, gates[RESET], state.hidden),
                         columns(b, cell, cell->recurrence, CANDIDATE, 1));

    struct value *candidate =
        gate(b, &cell->activations[1], add(b, carried, columns(b, cell, projected, CANDIDATE, 1)));
    struct value *kept = multiply(b, gates[UPDATE], subtract(b, state.hidden, candidate));
    return (struct state){add(b, candidate, kept), state.memory};
}

static struct value *lstm_gate(struct builder *b, const struct cell *cell, struct value *sums,
                               int index, struct value *memory) {
    struct value *sum = columns(b, cell, sums, index, 1);

    if (cell->peepholes)
        sum = add(b, sum, multiply(b, columns(b, cell, cell->peepholes, index, 1), memory));
    return gate(b, &cell->activations[0], sum);
}

static struct state lstm_step(struct builder *b, const struct cell *cell, struct value *projected,
                              struct state state) {
    enum {
        ADMIT,
        EMIT,
        FORGET,
        CANDIDATE
    };
    struct value *sums = add(b, matmul(b, state.hidden, cell->recurrence), projected);
    struct value *admit = lstm_gate(b, cell, sums, ADMIT, state.memory);
    struct value *forget = int_attribute(b, "input_forget", 0)
                               ? affine(b, admit, -1, 1)
                               : lstm_gate(b, cell, sums, FORGET, state.memory);
    struct value *candidate = gate(b, &cell->activations[1], columns(b, cell, sums, CANDIDATE, 1));
    struct value *memory = add(b, multiply(b, forget, state.memory), multiply(b, admit, candidate));
    struct value *emit = lstm_gate(b, cell, sums, EMIT, memory);

    return (struct state){multiply(b, emit, activate(b, &cell->activations[2], memory)), memory};
}

static const struct cell_type {
    int gates;
    size_t function_count;
    enum function defaults[CELL_FUNCTIONS];
    struct state (*step)(struct builder *b, const struct cell *cell, struct value *projected,
                         struct state state);
} cell_types[] = {
    [CELL_RNN] = {1, 1, {TANH}, rnn_step},
    [CELL_GRU] = {3, 2, {SIGMOID, TANH}, gru_step},
    [CELL_LSTM] = {4, 3, {SIGMOID, TANH, TANH}, lstm_step},
};

struct layer {
    const struct cell_type *type;
    bool batch_first;
    int64_t steps, directions, batch, width;
    struct value *x;       /* [steps, batch, features] */
    struct value *lengths; /* int32 [batch, 1], or NULL */
    struct activation activations[2 * CELL_FUNCTIONS];
};

static enum function function_named(struct builder *b, const char *name) {
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (strcasecmp(functions[i].name, name) == 0)
            return (enum function)i;
    fail_unsupported(b, "the activation '%s' is not supported", name);
}

static double next_parameter(struct builder *b, const char *name, size_t *taken, double fallback) {
    const struct attribute *list = find_attribute(b, name, ATTRIBUTE_FLOATS);

    return list && *taken < list->count ? list->floats[(*taken)++] : fallback;
}

/* The lists of parameters hold numbers only for the functions that take them. */
static void read_activations(struct builder *b, struct layer *layer) {
    const struct attribute *names = find_attribute(b, "activations", ATTRIBUTE_STRINGS);
    size_t count = layer->type->function_count * layer->directions;
    size_t alphas = 0;
    size_t betas = 0;

    if (names && names->count < count)
        fail_invalid(b, "activations has %zu names, expected %zu", names->count, count);
    for (size_t i = 0; i < count; i++) {
        struct activation *f = &layer->activations[i];
        f->function = names ? function_named(b, names->strings[i])
                            : layer->type->defaults[i % layer->type->function_count];
        if (functions[f->function].parameters >= 1)
            f->alpha = next_parameter(b, "activation_alpha", &alphas, functions[f->function].alpha);
        if (functions[f->function].parameters >= 2)
            f->beta = next_parameter(b, "activation_beta", &betas, functions[f->function].beta);
    }
}

static struct layer read_layer(struct builder *b, enum direction direction) {
    struct value *x = input(b, INPUT_X);
    struct value *recurrence = input(b, INPUT_RECURRENCE);
    struct value *lengths = nonempty_input(b, INPUT_LENGTHS);
    struct layer layer = {
        .type = &cell_types[op_variant(b)],
        .batch_first = int_attribute(b, "layout", 0) != 0,
        .directions = direction == BIDIRECTIONAL ? 2 : 1,
    };

    expect_float(b, x, "X");
    expect_rank(b, x, "X", 3, 3);
    expect_rank(b, recurrence, "R", 3, 3);
    layer.x = layer.batch_first ? move_axis(b, x, 1, 0) : x;
    layer.steps = layer.x->shape.dims[0];
    layer.batch = layer.x->shape.dims[1];
    layer.width = recurrence->shape.dims[2];
    if (int_attribute(b, "hidden_size", layer.width) != layer.width)
        fail_invalid(b, "hidden_size does not match R, which is %s",
                     SHAPE_TEXT(&recurrence->shape));
    if (layer.steps > LIMIT_RECURRENT_STEPS)
        fail(b, ERROR_LIMIT, "a sequence of %" PRId64 " is past the limit of %d steps", layer.steps,
             LIMIT_RECURRENT_STEPS);
    if (lengths) {
        expect_shape(b, lengths, "sequence_lens", SHAPE(layer.batch));
        layer.lengths = unsqueeze(b, checked_positions(b, lengths, layer.steps + 1), 1);
    }
    read_activations(b, &layer);
    return layer;
}

/* One direction's part of an input, which is zeros when left out. */
static struct value *part_of(struct builder *b, const struct layer *layer, size_t index,
                             const char *name, struct shape shape, int direction) {
    struct value *x = nonempty_input(b, index);
    int axis = layer->batch_first && (index == INPUT_HIDDEN || index == INPUT_MEMORY);

    if (!x)
        return filled(b, layer->x->dtype, shape, 0);
    expect_shape(b, x, name, shape_with_axis(b, shape, axis, layer->directions));
    return pick(b, x, axis, direction);
}

/* Returns the inputs of all steps, projected, with every bias that can be added at once. */
static struct value *prepare_cell(struct builder *b, const struct layer *layer, int direction,
                                  struct cell *cell) {
    int64_t width = layer->width;
    int64_t sums = layer->type->gates * width;
    struct value *weights =
        part_of(b, layer, INPUT_WEIGHTS, "W", SHAPE(sums, layer->x->shape.dims[2]), direction);
    struct value *biases = part_of(b, layer, INPUT_BIAS, "B", SHAPE(2 * sums), direction);
    struct value *second = slice(b, biases, 0, sums, sums);

    *cell = (struct cell){
        .width = width,
        .activations = &layer->activations[direction * layer->type->function_count],
        .recurrence = move_axis(
            b, part_of(b, layer, INPUT_RECURRENCE, "R", SHAPE(sums, width), direction), 1, 0),
    };
    if (nonempty_input(b, INPUT_PEEPHOLES))
        cell->peepholes =
            unsqueeze(b, part_of(b, layer, INPUT_PEEPHOLES, "P", SHAPE(3 * width), direction), 0);
    if (op_variant(b) == CELL_GRU && int_attribute(b, "linear_before_reset", 0)) {
        cell->inner_bias = slice(b, second, 0, 2 * width, width);
        second = pad_axis(b, slice(b, second, 0, 0, 2 * width), 0, 0, width);
    }
    return add(b, matmul(b, layer->x, move_axis(b, weights, 1, 0)),
               add(b, slice(b, biases, 0, 0, sums), second));
}

/* Returns the last state, and sets every step's output in `outputs`, `layer->directions` apart. A
 * sequence that has ended, or in reverse not begun, keeps its state and gives zeros. */
static struct state run_direction(struct builder *b, const struct layer *layer, int direction,
                                  bool reverse, struct value **outputs) {
    struct shape shape = SHAPE(layer->batch, layer->width);
    struct cell cell;
    struct value *projected = prepare_cell(b, layer, direction, &cell);
    struct state state = {
        part_of(b, layer, INPUT_HIDDEN, "initial_h", shape, direction),
        part_of(b, layer, INPUT_MEMORY, "initial_c", shape, direction),
    };

    for (int64_t i = 0; i < layer->steps; i++) {
        int64_t step = reverse ? layer->steps - 1 - i : i;
        struct state next = layer->type->step(b, &cell, pick(b, projected, 0, step), state);
        struct value *output = next.hidden;
        if (layer->lengths) {
            struct value *live = binary(b, OP_LESS, integer(b, DTYPE_I32, step), layer->lengths);
            next.hidden = where(b, live, next.hidden, state.hidden);
            next.memory = where(b, live, next.memory, state.memory);
            output = where(b, live, next.hidden, number(b, output->dtype, 0));
        }
        outputs[step * layer->directions] = output;
        state = next;
    }
    return state;
}

/* Stacks states into `shape`, which ends with their two axes, and applies the layout. */
static struct value *stack_states(struct builder *b, const struct layer *layer,
                                  struct value **states, struct shape shape) {
    size_t count = shape_span(&shape, 0, shape.rank - 2);
    struct value *x = count > 0 ? reshape(b, concat(b, states, count, 0), shape)
                                : filled(b, layer->x->dtype, shape, 0);

    return layer->batch_first ? move_axis(b, x, shape.rank - 2, 0) : x;
}

static struct value *recurrent(struct builder *b) {
    enum direction direction =
        choice_attribute(b, "direction", CHOICES("forward", "reverse", "bidirectional"));
    struct layer layer = read_layer(b, direction);
    struct shape shape = SHAPE(layer.directions, layer.batch, layer.width);
    struct value **outputs =
        ARENA_NEW(b->arena, struct value *, (layer.steps + 1) * layer.directions);
    struct value *finals[2][2] = {0};

    for (int i = 0; i < layer.directions; i++) {
        struct state last =
            run_direction(b, &layer, i, direction == REVERSE || i == 1, outputs + i);
        finals[0][i] = last.hidden;
        finals[1][i] = last.memory;
    }
    for (size_t i = 0; i < COUNT_OF(finals); i++)
        if (wants_output(b, 1 + i))
            set_output(b, 1 + i, stack_states(b, &layer, finals[i], shape));
    return stack_states(b, &layer, outputs, shape_with_axis(b, shape, 0, layer.steps));
}

/* clang-format off */
OP_FAMILY(recurrent,
    {"GRU", 7, 3, 6, recurrent, .variant = CELL_GRU},
    {"LSTM", 7, 3, 8, recurrent, .variant = CELL_LSTM},
    {"RNN", 7, 3, 6, recurrent, .variant = CELL_RNN},
);
/* clang-format on */
