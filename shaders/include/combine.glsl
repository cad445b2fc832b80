/* OP_ADD, OP_MUL, OP_MIN or OP_MAX in any type: the step that a reduction or a scan repeats, without
 * the rest of the program's code. Small integers are not wrapped. */
uvec4 combine(uint opcode, uint type, uvec4 x, uvec4 y) {
    if (IS_8_BYTES(type))
        return wide_extreme_or_total(opcode, type, x.xy, y.xy).xyxy;
    if (opcode == OP_ADD)
        return IS_FLOAT(type) ? from_floats(as_floats(x) + as_floats(y)) : x + y;
    if (opcode == OP_MUL)
        return IS_FLOAT(type) ? from_floats(as_floats(x) * as_floats(y)) : x * y;
    if (!IS_FLOAT(type))
        return mix(x, y, integers_less(type, opcode == OP_MIN ? y : x, opcode == OP_MIN ? x : y));
    if (opcode == OP_MIN)
        return from_floats(minimum(as_floats(x), as_floats(y)));
    return from_floats(maximum(as_floats(x), as_floats(y)));
}
