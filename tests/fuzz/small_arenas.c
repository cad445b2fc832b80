/* The real limits on host memory are gigabytes, and a fuzzer would spend its time filling them.
 * Linking with --wrap=arena_new lowers them all. */
#include "base/arena.h"

#define ARENA_BYTES_MAX (16 * MIB)

struct arena *real_arena_new(size_t limit) __asm__("__real_arena_new");
struct arena *small_arena_new(size_t limit) __asm__("__wrap_arena_new");

struct arena *small_arena_new(size_t limit) {
    return real_arena_new(MIN(limit, ARENA_BYTES_MAX));
}
