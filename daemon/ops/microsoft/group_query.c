/* The attention of decoders, which keeps its keys and values in a cache, and the rotary embeddings.
 *
 * How much of the cache is filled is data. Only its capacity is a shape: that of the past where the
 * caller shares one buffer between the steps, and the total length where the cache grows. */
#include <inttypes.h>
#include <math.h>

#include "kernels/attention.h"
#include "ops/core/gather.h"
#include "ops/core/heads.h"
#include "ops/core/normalise.h"
#include "ops/core/pad.h"
#include "ops/core/scatter.h"
#include "ops/core/trace.h"

enum {
    INPUT_QUERY,
    INPUT_KEY,
    INPUT_VALUE,
    INPUT_PAST_KEY,
    INPUT_PAST_VALUE,
    INPUT_LAST_POSITIONS, /* seqlens_k */
    INPUT_TOTAL_LENGTH,
    INPUT_COSINES,
    INPUT_SINES,
    INPUT_POSITIONS,
    INPUT_BIAS,
    INPUT_SINKS,
    INPUT_KEY_SCALE,
    INPUT_VALUE_SCALE,
    INPUT_QUERY_NORM,
    INPUT_KEY_NORM,
    INPUT_QUERY_LENGTHS,
    INPUTS
};

enum {
    OUTPUT_PRESENT_KEY = 1,
    OUTPUT_PRESENT_VALUE,
    OUTPUT_SCORES
};

enum {
    SHOWS_SCORES = 1,
    SHOWS_WEIGHTS
};

/* The values are int32 [batch, 1, 1, 1]. */
struct lengths {
    int64_t total, capacity;
    struct value *start; /* the position of the first query */
    struct value *end;   /* one past the last key */
    bool is_bounded;     /* one kernel attends, and reads no key that is hidden */
};

/* Sets the query, the key and the value, which may come side by side in one input. */
static void read_operands(struct builder *b, struct attending *attending) {
    int64_t heads = bounded_attribute(b, "num_heads", REQUIRED, 1, UINT16_MAX);
    int64_t groups = bounded_attribute(b, "kv_num_heads", REQUIRED, 1, heads);
    struct value *operands[] = {input(b, INPUT_QUERY), optional_input(b, INPUT_KEY),
                                optional_input(b, INPUT_VALUE)};
    struct value *packed = operands[0];

    expect_rank(b, packed, "the query", 3, 3);
    if (!operands[1] != !operands[2])
        fail_invalid(b, "it needs both a key and a value, or neither");
    if (!operands[1]) {
        int64_t width = value_columns(packed) / (heads + 2 * groups);
        if (width * (heads + 2 * groups) != value_columns(packed))
            fail_invalid(b, "the packed input %s does not divide into %" PRId64 " heads",
                         SHAPE_TEXT(&packed->shape), heads + 2 * groups);
        operands[0] = slice(b, packed, 2, 0, heads * width);
        operands[1] = slice(b, packed, 2, heads * width, groups * width);
        operands[2] = slice(b, packed, 2, (heads + groups) * width, groups * width);
    }
    expect_rank(b, operands[1], "the key", 3, 3);
    expect_shape(b, operands[2], "the value", operands[1]->shape);
    attending->query = split_heads(b, operands[0], "num_heads");
    attending->key = split_heads(b, operands[1], "kv_num_heads");
    attending->value = split_heads(b, operands[2], "kv_num_heads");
}

/* One number for each batch, which fails the job unless it is in [0, end). */
static struct value *checked_below(struct builder *b, struct value *numbers, int64_t end) {
    numbers = along_axis(b, index_value(b, numbers), 0, 4);
    return checked_positions(
        b, where(b, is_negative(b, numbers), integer(b, numbers->dtype, end), numbers), end);
}

static struct lengths read_lengths(struct builder *b, const struct value *query) {
    struct value *past = optional_input(b, INPUT_PAST_KEY);
    struct value *given = optional_input(b, INPUT_QUERY_LENGTHS);
    struct shape batch = SHAPE(query->shape.dims[0]);
    int64_t queries = query->shape.dims[2];
    struct lengths lengths = {.total = known_int(b, input(b, INPUT_TOTAL_LENGTH))};

    if (past)
        expect_rank(b, past, "the past", 4, 4);
    if (lengths.total < MAX(queries, 1) || lengths.total > LIMIT_TENSOR_ELEMENTS)
        fail(b, ERROR_INVALID_ARGUMENT,
             "total_sequence_length is %" PRId64 ", which cannot hold %" PRId64 " queries",
             lengths.total, queries);
    lengths.capacity = MAX(lengths.total, past ? past->shape.dims[2] : 0);

    struct value *last = reshape(b, input(b, INPUT_LAST_POSITIONS), batch);
    struct value *count = given ? checked_below(b, reshape(b, given, batch), queries + 1)
                                : integer(b, DTYPE_I32, queries);
    lengths.end = with_number(b, OP_ADD, checked_below(b, last, lengths.capacity), 1);
    /* A first prompt may be padded on the right. */
    lengths.start = with_number(b, OP_MAX, subtract(b, lengths.end, count), 0);
    return lengths;
}

static struct value *normalised_heads(struct builder *b, struct value *x, size_t index,
                                      const char *epsilon_name) {
    struct value *scale = optional_input(b, index);
    double epsilon = float_attribute(b, epsilon_name, float_attribute(b, "qk_norm_epsilon", 1e-6F));

    if (!scale)
        return x;
    expect_shape(b, scale, "a norm's weight", SHAPE(value_columns(x)));
    return multiply(b, normalise(b, NORMALISE_RMS, x, axis_bit(3), epsilon), scale);
}

/* The first `pairs` of a table's angles, at each position. */
static struct value *angles_at(struct builder *b, struct value *table, struct value *positions,
                               int64_t pairs) {
    expect_rank(b, table, "a table of angles", 2, 2);
    return gather(b, slice(b, table, 1, 0, pairs), positions, 0);
}

/* [batch or 1, count]: consecutive positions from each of `starts`. */
static struct value *positions_from(struct builder *b, struct value *starts, int64_t count) {
    return add(b, along_axis(b, starts, 0, 2), cast(b, iota(b, count), starts->dtype));
}

static struct value *rotary_positions(struct builder *b, const struct value *query,
                                      const struct lengths *lengths) {
    struct value *given = optional_input(b, INPUT_POSITIONS);
    int64_t queries = query->shape.dims[2];

    if (!given)
        return positions_from(b, lengths->start, queries);
    if (queries == lengths->total && !optional_input(b, INPUT_QUERY_LENGTHS))
        return positions_from(b, slice(b, along_axis(b, given, 0, 1), 0, 0, 1), queries);
    expect_shape(b, given, "position_ids", SHAPE(query->shape.dims[0], queries));
    return given;
}

static void rotate(struct builder *b, struct attending *attending, const struct lengths *lengths) {
    struct value *positions = rotary_positions(b, attending->query, lengths);
    int64_t pairs = value_columns(input(b, INPUT_COSINES));
    struct value *cosines = angles_at(b, input(b, INPUT_COSINES), positions, pairs);
    struct value *sines = angles_at(b, input(b, INPUT_SINES), positions, pairs);
    bool interleaved = int_attribute(b, "rotary_interleaved", 0) == 1;

    attending->query = rotate_heads(b, attending->query, cosines, sines, interleaved);
    if (attending->key->shape.dims[2] > 0)
        attending->key = rotate_heads(b, attending->key, cosines, sines, interleaved);
}

/* The past up to the start, then the new rows up to the end, then zeros: what a buffer holds there
 * may be NaN, which a weight of zero would not hide. A stream's buffer only gets the new rows, if
 * nothing reads past them. */
static struct value *updated_cache(struct builder *b, struct value *past, struct value *fresh,
                                   const struct lengths *lengths) {
    struct shape shape = fresh->shape;
    struct value *zero = number(b, fresh->dtype, 0);
    int64_t count = shape.dims[2];

    if (past) {
        expect_shape(b, past, "the past",
                     SHAPE(shape.dims[0], shape.dims[1], past->shape.dims[2], shape.dims[3]));
        if (lengths->is_bounded && past->is_state && past->shape.dims[2] == lengths->capacity)
            return append_rows(b, past, fresh, lengths->start, 2, false);
        past = pad_axis(b, past, 2, 0, lengths->capacity - past->shape.dims[2]);
    }
    shape.dims[2] = lengths->capacity;
    struct value *cache = past ? past : broadcast(b, zero, shape);
    struct value *position = coordinates(b, shape, 2);
    if (count > 0) {
        struct value *row = subtract(b, position, lengths->start);
        if (count > 1)
            fresh = gather_elements(b, fresh, clamp(b, row, 0, (double)count - 1), 2);
        cache = where(b, is_negative(b, row), cache, fresh);
    }
    return where(b, binary(b, OP_LESS, position, lengths->end), cache, zero);
}

static struct value *visible_keys(struct builder *b, const struct value *query,
                                  const struct lengths *lengths) {
    int64_t window = bounded_attribute(b, "local_window_size", -1, -1, INT32_MAX);
    struct value *key = along_axis(b, iota(b, lengths->capacity), 3, 4);
    struct value *own = add(b, lengths->start, coordinates(b, query->shape, 2));

    if (bounded_attribute(b, "causal", 1, 0, 1) == 0) {
        if (window > 0)
            fail_invalid(b, "local_window_size needs causal attention");
        return binary(b, OP_LESS, key, lengths->end);
    }
    struct value *visible = binary(b, OP_LESS_EQUAL, key, own);
    if (window <= 0 || window >= lengths->capacity)
        return visible;
    return binary(b, OP_AND, visible,
                  binary(b, OP_LESS, subtract(b, own, integer(b, DTYPE_I32, window)), key));
}

static struct value *bias_over_cache(struct builder *b, const struct lengths *lengths) {
    struct value *bias = nonempty_input(b, INPUT_BIAS);

    if (!bias)
        return NULL;
    expect_rank(b, bias, "attention_bias", 4, 4);
    if (value_columns(bias) < lengths->total)
        fail(b, ERROR_INVALID_ARGUMENT, "attention_bias has the shape %s, for %" PRId64 " keys",
             SHAPE_TEXT(&bias->shape), lengths->total);
    int64_t keys = MIN(value_columns(bias), lengths->capacity);
    return pad_axis(b, slice(b, bias, 3, 0, keys), 3, 0, lengths->capacity - keys);
}

static struct value *sinks_of_heads(struct builder *b, const struct value *query) {
    struct value *sinks = optional_input(b, INPUT_SINKS);

    if (!sinks)
        return int_attribute(b, "smooth_softmax", 0) == 1 ? number(b, query->dtype, 0) : NULL;
    expect_shape(b, sinks, "head_sink", SHAPE(query->shape.dims[1]));
    return along_axis(b, sinks, 1, 4);
}

/* The token's key and value then join the cache beside later dispatches. A stream's cache could not
 * be updated in place, with another reader. */
static bool is_plain_step(struct builder *b, const struct attending *attending,
                          const struct lengths *lengths) {
    static const size_t extras[] = {INPUT_KEY, INPUT_BIAS, INPUT_QUERY_NORM, INPUT_KEY_NORM,
                                    INPUT_QUERY_LENGTHS};
    const struct value *past = optional_input(b, INPUT_PAST_KEY);

    for (size_t i = 0; i < COUNT_OF(extras); i++)
        if (optional_input(b, extras[i]))
            return false;
    return lengths->is_bounded && past && past->shape.dims[2] == lengths->capacity &&
           (!past->is_state || b->trace->is_step) && value_count(attending->query) > 0 &&
           attending->query->shape.dims[2] == 1 && attending->scale >= 0 &&
           isfinite(attending->scale) && int_attribute(b, "do_rotary", 0) == 1 &&
           int_attribute(b, "rotary_interleaved", 0) != 1 &&
           step_attention_supports(b->caps, lengths->capacity, value_columns(past),
                                   value_columns(input(b, INPUT_COSINES)));
}

static struct value *attend_once(struct builder *b, const struct attending *attending,
                                 const struct lengths *lengths) {
    struct value *positions = rotary_positions(b, attending->query, lengths);
    int64_t pairs = value_columns(input(b, INPUT_COSINES));

    return attend_in_step(b, &(struct attending_step){
                                 .packed = input(b, INPUT_QUERY),
                                 .past_key = input(b, INPUT_PAST_KEY),
                                 .past_value = input(b, INPUT_PAST_VALUE),
                                 .end = lengths->end,
                                 .cosines = angles_at(b, input(b, INPUT_COSINES), positions, pairs),
                                 .sines = angles_at(b, input(b, INPUT_SINES), positions, pairs),
                                 .scale = attending->scale,
                                 .window = MAX(int_attribute(b, "local_window_size", -1), 0),
                             });
}

static struct value *group_query_attention(struct builder *b) {
    struct attending attending = {
        .scale = float_attribute(b, "scale", 0),
        .cap = float_attribute(b, "softcap", 0),
    };
    int64_t shown = bounded_attribute(b, "qk_output", 0, 0, SHOWS_WEIGHTS);

    if (!optional_input(b, INPUT_PAST_KEY) != !optional_input(b, INPUT_PAST_VALUE))
        fail_invalid(b, "it needs both a past key and a past value, or neither");
    if (optional_input(b, INPUT_PAST_KEY))
        expect_shape(b, input(b, INPUT_PAST_VALUE), "past_value", input(b, INPUT_PAST_KEY)->shape);
    read_operands(b, &attending);
    struct lengths lengths = read_lengths(b, attending.query);
    int64_t fresh = attending.key->shape.dims[2];
    if (fresh != 0 && fresh != attending.query->shape.dims[2])
        fail(b, ERROR_INVALID_ARGUMENT, "the query and the key differ in length");

    attending.query = normalised_heads(b, attending.query, INPUT_QUERY_NORM, "q_norm_epsilon");
    attending.key = normalised_heads(b, attending.key, INPUT_KEY_NORM, "k_norm_epsilon");
    if (int_attribute(b, "do_rotary", 0) == 1)
        rotate(b, &attending, &lengths);
    attending.sinks = sinks_of_heads(b, attending.query);
    lengths.is_bounded = !attending.sinks && attending.cap == 0 && !shown && fresh > 0 &&
                         attending.key->dtype != DTYPE_F64 &&
                         attention_supports(b->caps, lengths.capacity, value_columns(attending.key),
                                            value_columns(attending.value));
    attending.key = updated_cache(b, optional_input(b, INPUT_PAST_KEY), attending.key, &lengths);
    attending.value =
        updated_cache(b, optional_input(b, INPUT_PAST_VALUE), attending.value, &lengths);
    attending.visible = visible_keys(b, attending.query, &lengths);
    attending.bias = bias_over_cache(b, &lengths);

    struct attended attended = attend(b, &attending);
    set_output(b, OUTPUT_PRESENT_KEY, attending.key);
    set_output(b, OUTPUT_PRESENT_VALUE, attending.value);
    if (shown == SHOWS_SCORES)
        attended.weights =
            where(b, attending.visible, attended.scores, number(b, attended.scores->dtype, 0));
    if (shown)
        set_output(b, OUTPUT_SCORES, slice(b, attended.weights, 3, 0, lengths.total));
    return is_plain_step(b, &attending, &lengths) ? attend_once(b, &attending, &lengths)
                                                  : attended.result;
}

static const char *unsupported_cache(const struct node *node) {
    if (node_has_input(node, INPUT_KEY_SCALE) || node_has_input(node, INPUT_VALUE_SCALE))
        return "a quantised cache";
    return node_sets(node, "sliding_window_cache") ? "sliding_window_cache" : NULL;
}

/* The two operators for rotation alone. */
enum {
    ROTARY_POSITIONS = 1,
    ROTARY_COSINES,
    ROTARY_SINES
};

/* Without num_heads, a head is as wide as the tables rotate. */
static struct value *rotary_heads(struct builder *b, int64_t *ret_pairs) {
    struct value *x = input(b, 0);
    int64_t turned = bounded_attribute(b, "rotary_embedding_dim", 0, 0, INT32_MAX);
    int64_t width = 2 * value_columns(input(b, ROTARY_COSINES));
    const int64_t *dims = x->shape.dims;

    if (turned % 2 != 0)
        fail_invalid(b, "cannot rotate %" PRId64 " elements in pairs", turned);
    *ret_pairs = (turned > 0 ? turned : width) / 2;
    if (x->shape.rank != 3 || int_attribute(b, "num_heads", 0) != 0)
        return split_heads(b, x, "num_heads");
    if (turned > 0)
        fail_invalid(b, "rotary_embedding_dim needs num_heads");
    if (width == 0 || dims[2] % width != 0)
        fail_invalid(b, "the input %s does not divide into heads of %" PRId64,
                     SHAPE_TEXT(&x->shape), width);
    return move_axis(b, reshape(b, x, SHAPE(dims[0], dims[1], dims[2] / width, width)), 2, 1);
}

static struct value *rotate_input(struct builder *b, struct value *x, struct value *cosines,
                                  struct value *sines) {
    x = rotate_heads(b, x, cosines, sines, int_attribute(b, "interleaved", 0) == 1);
    return join_heads(b, x, input(b, 0)->shape.rank);
}

static struct value *rotary_embedding(struct builder *b) {
    int64_t pairs;
    struct value *x = rotary_heads(b, &pairs);
    struct value *positions = input(b, ROTARY_POSITIONS);

    if (positions->shape.rank < 2 && value_count(positions) == 1)
        positions = positions_from(b, positions, x->shape.dims[2]);
    else
        expect_shape(b, positions, "position_ids", SHAPE(x->shape.dims[0], x->shape.dims[2]));
    return rotate_input(b, x, angles_at(b, input(b, ROTARY_COSINES), positions, pairs),
                        angles_at(b, input(b, ROTARY_SINES), positions, pairs));
}

enum {
    STREAMS = 3 /* time, height and width */
};

/* bool [pairs]: those that take their position from a stream after the first. */
static struct value *pairs_of_stream(struct builder *b, int stream, int64_t pairs) {
    struct ints sections = ints_attribute(b, "mrope_section");
    struct value *pair = iota(b, pairs);
    uint64_t total = 0;

    for (size_t i = 0; i < sections.count; i++)
        total = saturating_add(total, sections.items[i]);
    if (sections.count != STREAMS || total != (uint64_t)pairs)
        fail_invalid(b, "mrope_section needs %d sizes that add up to %" PRId64, STREAMS, pairs);
    if (bounded_attribute(b, "mrope_layout", 0, 0, 1) == 0) {
        int64_t first = sections.items[0] + (stream == 2 ? sections.items[1] : 0);
        return binary(b, OP_LESS_EQUAL, integer(b, DTYPE_I32, first), pair);
    }
    return binary(b, OP_AND,
                  with_number(b, OP_EQUAL, with_number(b, OP_REM, pair, STREAMS), stream),
                  with_number(b, OP_LESS, pair, (double)(STREAMS * sections.items[stream])));
}

static struct value *mixed_angles(struct builder *b, size_t index, int64_t pairs) {
    struct value *streams = angles_at(b, input(b, index), input(b, ROTARY_POSITIONS), pairs);
    struct value *angles = pick(b, streams, 0, 0);

    for (int stream = 1; stream < STREAMS; stream++)
        angles = where(b, pairs_of_stream(b, stream, pairs), pick(b, streams, 0, stream), angles);
    return with_number(b, OP_MUL, angles, float_attribute(b, "scale", 1));
}

static struct value *multimodal_rotary_embedding(struct builder *b) {
    int64_t pairs;
    struct value *x = rotary_heads(b, &pairs);

    expect_shape(b, input(b, ROTARY_POSITIONS), "position_ids",
                 SHAPE(STREAMS, x->shape.dims[0], x->shape.dims[2]));
    return rotate_input(b, x, mixed_angles(b, ROTARY_COSINES, pairs),
                        mixed_angles(b, ROTARY_SINES, pairs));
}

static const char *ragged_batches(const struct node *node) {
    return node_sets(node, "is_packed_batching") ? "is_packed_batching" : NULL;
}

/* clang-format off */
OP_FAMILY(group_query,
    {"GroupQueryAttention", 1, 7, INPUTS, group_query_attention, MICROSOFT,
     .deciding_inputs = 1 << INPUT_TOTAL_LENGTH, .unsupported = unsupported_cache,
     .note = "no quantised cache, no `sliding_window_cache`"},
    {"MRotaryEmbedding", 1, 4, 4, multimodal_rotary_embedding, MICROSOFT,
     .unsupported = ragged_batches},
    {"RotaryEmbedding", 1, 4, 4, rotary_embedding, MICROSOFT, .unsupported = ragged_batches},
);
/* clang-format on */
