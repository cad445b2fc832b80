/* This thread's column and row in a workgroup that is `width` by `height`.
 *
 * Each four neighbours form a square. Two then share a row and two a column, which lets NVIDIA's
 * shared memory serve a 16-byte load by either in half the passes. */
uvec2 place_in_grid(uint width, uint height) {
    uint thread = gl_LocalInvocationID.x, square = thread / 4;
    if (width % 2 != 0 || height % 2 != 0)
        return uvec2(thread % width, thread / width);
    return 2 * uvec2(square % (width / 2), square / (width / 2)) + uvec2(thread & 1, thread >> 1 & 1);
}
