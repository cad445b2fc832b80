/* What the stages make of small networks: dispatches, types, barriers and memory. */
#include <criterion/criterion.h>
#include <stdio.h>

#include "kernels/convolution.h"
#include "tests/support/onnx_builder.h"
#include "tests/support/run_model.h"

static const struct caps *const devices[] = {&large_nvidia_caps, &mali_caps, &floor_caps};

static void add_weights(struct onnx_builder *b, const char *name, struct shape shape) {
    AUTO_FREE float *data = random_floats(shape_count(&shape), strlen(name) + name[0]);

    onnx_initializer(b, name, DTYPE_F32, shape, data);
}

static void add_conv(struct onnx_builder *b, const char *from, const char *to, int64_t channels,
                     int64_t outputs, int64_t window) {
    char weights[32];
    char inputs[64];

    snprintf(weights, sizeof weights, "%s.w", to);
    snprintf(inputs, sizeof inputs, "%s,%s", from, weights);
    add_weights(b, weights, SHAPE(outputs, channels, window, window));
    onnx_node(b, "Conv", inputs, to);
    ONNX_INTS(b, "pads", window / 2, window / 2, window / 2, window / 2);
}

static struct onnx_builder *start(void) {
    struct onnx_builder *b = onnx_builder_new(17);

    onnx_input(b, "x", DTYPE_F32, NULL);
    onnx_output(b, "y", DTYPE_F32, NULL);
    return b;
}

static struct plan *plan_for(const struct model *model, struct shape shape, const struct caps *caps,
                             enum precision precision) {
    struct trial trial = {model, {{DTYPE_F32, shape}}, precision};
    AUTO(segment) *segment = NULL;
    struct error err;

    cr_assert_eq(trial_compile(&trial, caps, &segment, &err), 0, "%s", err.text);
    return TAKE(segment->plan);
}

static struct plan *fp16_plan(struct onnx_builder *b, struct shape shape) {
    AUTO(model) *model = onnx_builder_model(b);

    return plan_for(model, shape, &large_nvidia_caps, PRECISION_FP16);
}

static size_t body_count(const struct plan *plan) {
    return plan->dispatches.count - plan->head_count - plan->tail_count;
}

Test(plans, pad_conv_norm_residual_and_activation_are_one_dispatch) {
    AUTO(onnx_builder) *b = start();
    add_conv(b, "x", "a", 3, 16, 3);
    ONNX_INT64S(b, "margins", 0, 0, 1, 1, 0, 0, 1, 1);
    onnx_node(b, "Pad", "a,margins", "padded");
    onnx_string(b, "mode", "reflect");
    add_weights(b, "w", SHAPE(16, 16, 3, 3));
    add_weights(b, "v", SHAPE(16));
    add_weights(b, "slopes", SHAPE(16, 1, 1));
    onnx_node(b, "Conv", "padded,w,v", "sum");
    onnx_node(b, "BatchNormalization", "sum,v,v,v,v", "normal");
    onnx_node(b, "Add", "normal,a", "joined");
    onnx_node(b, "PRelu", "joined,slopes", "bent");
    onnx_node(b, "HardSwish", "bent", "y");
    AUTO(model) *model = onnx_builder_model(b);

    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        AUTO(plan) *plan = plan_for(model, SHAPE(2, 3, 20, 20), devices[i], PRECISION_FP16);
        cr_expect_eq(body_count(plan), 2);
        cr_expect_eq(plan->head_count + plan->tail_count, 2);
    }
}

Test(plans, pads_of_channels_and_negative_pads_stay_apart) {
    AUTO(onnx_builder) *b = start();
    ONNX_INT64S(b, "margins", 0, 1, -1, 0, 0, 4, 0, 0);
    onnx_node(b, "Pad", "x,margins", "padded");
    add_conv(b, "padded", "y", 8, 8, 3);
    AUTO(plan) *plan = fp16_plan(b, SHAPE(1, 3, 9, 9));

    cr_expect_eq(body_count(plan), 2);
    cr_expect_str_eq(plan->dispatches.items[1].problem.kernel->name, "pad");
}

Test(plans, split_and_concat_of_channels_cost_no_copy) {
    AUTO(onnx_builder) *b = start();
    add_conv(b, "x", "a", 3, 32, 3);
    ONNX_INT64S(b, "halves", 16, 16);
    onnx_node(b, "Split", "a,halves", "low,high");
    onnx_int(b, "axis", 1);
    add_conv(b, "high", "b", 16, 16, 3);
    onnx_node(b, "Concat", "low,high,b", "all");
    onnx_int(b, "axis", 1);
    add_conv(b, "all", "y", 48, 8, 1);
    AUTO(plan) *plan = fp16_plan(b, SHAPE(1, 3, 16, 16));

    cr_expect_eq(body_count(plan), 3);
}

Test(plans, an_activation_fuses_across_a_transpose) {
    AUTO(onnx_builder) *b = start();
    add_conv(b, "x", "a", 3, 32, 3);
    onnx_node(b, "Transpose", "a", "last");
    ONNX_INTS(b, "perm", 0, 2, 3, 1);
    onnx_node(b, "Relu", "last", "positive");
    add_weights(b, "w", SHAPE(32, 10));
    onnx_node(b, "MatMul", "positive,w", "y");
    AUTO(plan) *plan = fp16_plan(b, SHAPE(1, 3, 8, 8));

    cr_expect_eq(plan->dispatches.count, 3);
}

Test(plans, independent_branches_share_a_level) {
    AUTO(onnx_builder) *b = start();
    add_conv(b, "x", "shortcut", 8, 16, 1);
    add_conv(b, "x", "a", 8, 8, 3);
    add_conv(b, "a", "b", 8, 16, 1);
    onnx_node(b, "Add", "b,shortcut", "y");
    AUTO(plan) *plan = fp16_plan(b, SHAPE(1, 8, 8, 8));

    cr_expect_eq(plan->dispatches.count, 5);
    cr_expect_eq(plan_barrier_count(plan), 3);
}

Test(plans, types_and_kernels_follow_the_precision_and_the_device) {
    AUTO(onnx_builder) *b = start();
    add_conv(b, "x", "a", 8, 8, 3);
    add_conv(b, "a", "y", 8, 8, 3);
    AUTO(model) *model = onnx_builder_model(b);
    AUTO(plan) *exact = plan_for(model, SHAPE(1, 8, 8, 8), &large_nvidia_caps, PRECISION_MODEL);
    AUTO(plan) *fast = plan_for(model, SHAPE(1, 8, 8, 8), &large_nvidia_caps, PRECISION_FP16);
    AUTO(plan) *mobile = plan_for(model, SHAPE(1, 8, 8, 8), &mali_caps, PRECISION_FP16);

    cr_expect_eq(exact->dispatches.items[1].problem.output.dtype, DTYPE_F32);
    cr_expect_str_eq(exact->dispatches.items[1].shader->name, "product_tiled");
    cr_expect_eq(fast->dispatches.items[1].problem.output.dtype, DTYPE_F16);
    cr_expect_eq(fast->outputs.items[0].dtype, DTYPE_F32);
    cr_expect_str_eq(mobile->dispatches.items[1].shader->name, "product_tiled");
#ifdef HAVE_MATRIX_KERNELS
    cr_expect_str_eq(fast->dispatches.items[1].shader->name, "product_matrix");
#endif
}

Test(plans, squares_stay_wide_under_fp16) {
    AUTO(onnx_builder) *b = start();
    add_conv(b, "x", "a", 8, 8, 3);
    onnx_node(b, "Mul", "a,a", "squares");
    onnx_node(b, "AveragePool", "squares", "y");
    ONNX_INTS(b, "kernel_shape", 2, 2);
    AUTO(plan) *plan = fp16_plan(b, SHAPE(1, 8, 8, 8));

    cr_expect_eq(plan->dispatches.items[1].problem.output.dtype, DTYPE_F32);
}

Test(plans, what_leads_to_a_rounded_size_runs_in_fp32) {
    AUTO(onnx_builder) *b = start();
    add_conv(b, "x", "a", 8, 8, 3);
    add_conv(b, "a", "durations", 8, 1, 3);
    onnx_node(b, "Ceil", "durations", "frames");
    onnx_node(b, "ReduceSum", "frames", "total");
    onnx_int(b, "keepdims", 0);
    ONNX_SCALAR(b, "one", 1);
    onnx_node(b, "Range", "one,total,one", "y");
    AUTO(plan) *plan = fp16_plan(b, SHAPE(1, 8, 8, 8));
    size_t products = 0;

    ARRAY_FOREACH (dispatch, &plan->dispatches) {
        if (dispatch->problem.kernel != &conv_kernel)
            continue;
        products++;
        cr_expect_eq(dispatch->problem.inputs[0].dtype, DTYPE_F32);
        cr_expect_eq(dispatch->problem.inputs[1].dtype, DTYPE_F32);
    }
    cr_expect_eq(products, 2);
}

/* A convolution, and two transposed ones with these strides. Returns how many are in fp32. */
static size_t wide_products_around_upsampling(int64_t row_stride, int64_t column_stride) {
    AUTO(onnx_builder) *b = start();
    add_conv(b, "x", "frames", 8, 8, 3);
    add_weights(b, "w", SHAPE(8, 8, row_stride, column_stride));
    onnx_node(b, "ConvTranspose", "frames,w", "longer");
    ONNX_INTS(b, "strides", row_stride, column_stride);
    onnx_node(b, "ConvTranspose", "longer,w", "y");
    ONNX_INTS(b, "strides", row_stride, column_stride);
    AUTO(plan) *plan = fp16_plan(b, SHAPE(1, 8, 2, 9));
    size_t wide = 0;

    ARRAY_FOREACH (dispatch, &plan->dispatches)
        wide += dispatch->problem.kernel == &conv_kernel &&
                dispatch->problem.inputs[1].dtype == DTYPE_F32;
    return wide;
}

Test(plans, only_what_leads_to_a_vocoder_runs_in_fp32) {
    cr_expect_eq(wide_products_around_upsampling(1, 8), 1);
    cr_expect_eq(wide_products_around_upsampling(1, 4), 0);
    cr_expect_eq(wide_products_around_upsampling(8, 8), 0);
}

Test(plans, plans_of_one_model_share_their_weights) {
    AUTO(onnx_builder) *b = start();
    add_conv(b, "x", "y", 16, 16, 3);
    AUTO(model) *model = onnx_builder_model(b);
    AUTO(plan) *small = plan_for(model, SHAPE(1, 16, 8, 8), &large_nvidia_caps, PRECISION_FP16);
    AUTO(plan) *large = plan_for(model, SHAPE(9, 16, 80, 30), &large_nvidia_caps, PRECISION_FP16);
    AUTO(plan) *exact = plan_for(model, SHAPE(1, 16, 8, 8), &large_nvidia_caps, PRECISION_MODEL);

    cr_assert_eq(small->weights.count, 1);
    cr_expect_arr_eq(small->weights.items, large->weights.items, sizeof(struct weight));
    cr_expect_arr_neq(small->weights.items[0].key, exact->weights.items[0].key,
                      sizeof(uint64_t[2]));
}

Test(plans, a_long_chain_reuses_its_memory) {
    AUTO(onnx_builder) *b = start();
    char from[16] = "x";
    for (int i = 0; i < 40; i++) {
        char to[16];
        snprintf(to, sizeof to, i == 39 ? "y" : "v%d", i);
        add_conv(b, from, to, 8, 8, 1);
        memcpy(from, to, sizeof from);
    }
    AUTO(plan) *plan = fp16_plan(b, SHAPE(1, 8, 512, 512));

    cr_expect_eq(plan->arena_bytes, 8 * MIB);
    cr_expect_eq(plan->arena_bytes, plan->peak_live_bytes);
}

static enum match wild_choice(const struct choices *choices, const struct tuning_key *key,
                              struct variant *ret) {
    *ret = (struct variant){.algorithm = 1, .workgroup = {7, 1, 1}, .knobs = {1U << 30, 0, 3}};
    return MATCH_EXACT;
}

Test(plans, a_stored_choice_that_is_not_valid_is_ignored) {
    AUTO(onnx_builder) *b = start();
    add_conv(b, "x", "y", 8, 8, 3);
    AUTO(model) *model = onnx_builder_model(b);
    struct choices choices = {wild_choice};
    struct trial trial = {
        model, {{DTYPE_F32, SHAPE(1, 8, 8, 8)}}, PRECISION_FP16, .choices = &choices};
    AUTO(segment) *segment = NULL;
    struct error err;

    cr_assert_eq(trial_compile(&trial, &large_nvidia_caps, &segment, &err), 0, "%s", err.text);
    ARRAY_FOREACH (dispatch, &segment->plan->dispatches)
        cr_expect(!dispatch->tuned && dispatch->variant.workgroup[0] != 7);
}

Test(plans, a_tensor_past_the_largest_buffer_is_refused_by_name) {
    AUTO(onnx_builder) *b = start();
    onnx_node(b, "Relu", "x", "y");
    AUTO(model) *model = onnx_builder_model(b);
    struct trial trial = {model, {{DTYPE_F32, SHAPE(1025, 1 << 18)}}};
    AUTO(segment) *segment = NULL;
    struct error err;

    cr_assert_lt(trial_compile(&trial, &floor_caps, &segment, &err), 0);
    cr_expect_eq(err.code, ERROR_LIMIT);
    cr_expect_not_null(strstr(err.text, "buffer range of 128 MiB"), "%s", err.text);
}

static uint32_t spills_when_baked(const struct spill_record *record,
                                  const struct pipeline_key *key) {
    return key->constants[CONSTANT_BAKED] ? 100 : 0;
}

Test(plans, a_dispatch_is_not_baked_if_that_makes_it_spill) {
    AUTO(onnx_builder) *b = start();
    add_conv(b, "x", "y", 8, 16, 3);
    AUTO(plan) *plan = fp16_plan(b, SHAPE(1, 8, 12, 12));
    struct dispatch *conv = &plan->dispatches.items[plan->head_count];
    struct caps caps = large_nvidia_caps;
    struct error err;

    caps.spills = &(struct spill_record){.find = spills_when_baked};
    cr_assert(dispatch_may_bake(conv));
    cr_assert_eq(kernel_bake(plan, &caps, conv, &err), 0);
    cr_assert_not(conv->variant.baked || conv->pipeline.constants[CONSTANT_BAKED]);

    cr_assert_eq(kernel_bake(plan, &large_nvidia_caps, conv, &err), 0);
    cr_assert(conv->variant.baked && conv->pipeline.constants[CONSTANT_BAKED]);
}
