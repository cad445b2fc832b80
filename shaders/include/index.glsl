/* Indices that come from data. */

/* The position in [0, size) that an int32 or int64 index names, counting from the end when it is
 * negative. An index out of range fails the job, and gives 0. */
uint checked_position(uint type, uvec4 index, uint size) {
    int low = int(index.x);
    uint position = uint(low < 0 ? low + int(size) : low);
    if (position < size && (!IS_8_BYTES(type) || index.y == uint(low >> 31)))
        return position;
    fault();
    return 0;
}
