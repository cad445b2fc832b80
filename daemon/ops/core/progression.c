#include "ops/core/progression.h"

#include "ops/core/evaluate.h"

enum {
    /* Short ranges have already become literals. */
    LITERAL_ELEMENTS_MAX = 16,
    DEPTH_MAX = 24
};

/* Wide enough to hold any sum or product of two views' terms. */
struct terms {
    int64_t offset, strides[LIMIT_RANK];
};

static bool find(const struct value *x, int depth, struct progression *ret);

static bool is_small(int64_t number) {
    return number > INT32_MIN / 2 && number < INT32_MAX / 2;
}

static struct terms terms_of(const struct view *view, int64_t factor) {
    struct terms terms = {view->offset * factor};

    for (int axis = 0; axis < view->rank; axis++)
        terms.strides[axis] = view->strides[axis] * factor;
    return terms;
}

static bool terms_of_literal(const struct value *x, struct terms *ret) {
    int64_t count = value_count(x);
    int64_t elements[LITERAL_ELEMENTS_MAX] = {0};
    struct view dense = view_dense(NO_STORAGE, x->dtype, &x->shape);

    if (!x->constant->data || count == 0 || count > LITERAL_ELEMENTS_MAX)
        return false;
    for (int64_t i = 0; i < count; i++) {
        elements[i] = scalar_load(x->dtype, x->constant->data, i).i;
        if (!is_small(elements[i]))
            return false;
    }

    struct terms terms = {elements[0]};
    for (int axis = 0; axis < dense.rank; axis++)
        if (dense.dims[axis] > 1)
            terms.strides[axis] = elements[dense.strides[axis]] - elements[0];
    for (int64_t i = 0; i < count; i++) {
        int64_t expected = terms.offset;
        for (int axis = 0; axis < dense.rank; axis++)
            if (dense.dims[axis] > 1)
                expected += i / dense.strides[axis] % dense.dims[axis] * terms.strides[axis];
        if (elements[i] != expected)
            return false;
    }
    *ret = terms;
    return true;
}

static bool terms_of_step(const struct value *x, int depth, struct terms *ret) {
    struct progression left;
    struct progression right;

    if ((x->opcode != OP_ADD && x->opcode != OP_SUB && x->opcode != OP_MUL) ||
        !find(x->inputs[0], depth, &left) || !find(x->inputs[1], depth, &right))
        return false;
    if (x->opcode == OP_MUL) {
        bool by_right = right.least == right.most;
        *ret = by_right ? terms_of(&left.view, right.least) : terms_of(&right.view, left.least);
        return by_right || left.least == left.most;
    }

    *ret = terms_of(&right.view, x->opcode == OP_SUB ? -1 : 1);
    ret->offset += left.view.offset;
    for (int axis = 0; axis < left.view.rank; axis++)
        ret->strides[axis] += left.view.strides[axis];
    return true;
}

static bool find_terms(const struct value *x, int depth, struct terms *ret) {
    struct progression source;

    if (x->kind == VALUE_IOTA) {
        *ret = (struct terms){.strides = {1}};
        return true;
    }
    if (x->kind == VALUE_CONSTANT)
        return terms_of_literal(x, ret);
    if (!value_is_view(x) && !value_is_op(x, OP_CAST))
        return x->kind == VALUE_ELEMENTWISE && terms_of_step(x, depth, ret);
    if (!find(x->inputs[0], depth, &source) ||
        (value_is_view(x) && !apply_view(x, &source.view, &source.view)))
        return false;
    *ret = terms_of(&source.view, 1);
    return true;
}

static bool find(const struct value *x, int depth, struct progression *ret) {
    struct terms terms = {0};

    if (!x->known || (x->dtype != DTYPE_I32 && x->dtype != DTYPE_I64) || depth == DEPTH_MAX ||
        !find_terms(x, depth + 1, &terms) || !is_small(terms.offset))
        return false;

    struct progression found = {view_dense(NO_STORAGE, x->dtype, &x->shape), terms.offset,
                                terms.offset};
    found.view.offset = (int32_t)terms.offset;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t stride = x->shape.dims[axis] > 1 ? terms.strides[axis] : 0;
        if (!is_small(stride))
            return false;
        found.view.strides[axis] = (int32_t)stride;
        *(stride < 0 ? &found.least : &found.most) += stride * (x->shape.dims[axis] - 1);
        if (!is_small(found.least) || !is_small(found.most))
            return false;
    }
    *ret = found;
    return true;
}

bool as_progression(const struct value *x, struct progression *ret) {
    return find(x, 0, ret);
}
