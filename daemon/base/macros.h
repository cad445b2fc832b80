/* Cleanup attributes and integer helpers that every folder uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

/* `AUTO(plan) *plan = NULL;` calls plan_free() at the end of the scope. Destructors take NULL. */
#define AUTO(type) __attribute__((cleanup(type##_cleanup))) struct type
#define DEFINE_AUTO(type)                                  \
    static inline void type##_cleanup(struct type **ptr) { \
        type##_free(*ptr);                                 \
    }

#define AUTO_FREE __attribute__((cleanup(free_cleanup)))
static inline void free_cleanup(void *ptr) {
    free(*(void **)ptr);
}

#define AUTO_CLOSE __attribute__((cleanup(close_cleanup)))
static inline void close_cleanup(const int *fd) {
    if (*fd >= 0)
        close(*fd);
}

/* Moves ownership out of a variable that has a cleanup attribute. */
#define TAKE(ptr)                   \
    ({                              \
        typeof(ptr) taken_ = (ptr); \
        (ptr) = NULL;               \
        taken_;                     \
    })
#define TAKE_FD(fd)        \
    ({                     \
        int taken_ = (fd); \
        (fd) = -1;         \
        taken_;            \
    })

static inline uint64_t ceil_div(uint64_t value, uint64_t divisor) {
    return value / divisor + (value % divisor != 0);
}

static inline uint64_t round_up(uint64_t value, uint64_t multiple) {
    return ceil_div(value, multiple) * multiple;
}

/* Saturating, so that a chain of them needs one comparison with a limit at its end. */
static inline uint64_t saturating_add(uint64_t a, uint64_t b) {
    uint64_t sum;
    return __builtin_add_overflow(a, b, &sum) ? UINT64_MAX : sum;
}

static inline uint64_t saturating_mul(uint64_t a, uint64_t b) {
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

/* Whether [offset, offset + bytes) lies inside [0, size). */
static inline bool range_fits(uint64_t offset, uint64_t bytes, uint64_t size) {
    return offset <= size && bytes <= size - offset;
}
