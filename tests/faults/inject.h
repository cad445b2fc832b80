/* The daemon's side of control.h. */
#pragma once

#include "tests/faults/control.h"

extern struct control *control;

/* Counts a call. */
bool should_fail(enum fault fault, const char *name);

/* Begins the definition of what the daemon calls in the place of `name`, and declares real_name().
 * The build passes --wrap for each of these that it finds in the objects. */
#define WRAP(type, name, ...)                                        \
    extern __typeof__(name) real_##name __asm__("__real_" #name);    \
    extern __typeof__(name) wrapped_##name __asm__("__wrap_" #name); \
    type wrapped_##name(__VA_ARGS__)

/* Wraps a function of the given parameter types, which gives `failure` when its turn has come. */
#define FAILS(fault, type, failure, name, ...)                                                   \
    WRAP(type, name, EACH(PARAMETER, __VA_ARGS__)) {                                             \
        return should_fail(fault, #name) ? (failure) : real_##name(EACH(ARGUMENT, __VA_ARGS__)); \
    }

#define PARAMETER(type, name) __typeof__(type) name
#define ARGUMENT(type, name) name
#define EACH(f, ...) SEVENTH(__VA_ARGS__, EACH6, EACH5, EACH4, EACH3, EACH2, EACH1)(f, __VA_ARGS__)
#define SEVENTH(a, b, c, d, e, f, seventh, ...) seventh
#define EACH1(f, type) f(type, p1)
#define EACH2(f, type, ...) f(type, p2), EACH1(f, __VA_ARGS__)
#define EACH3(f, type, ...) f(type, p3), EACH2(f, __VA_ARGS__)
#define EACH4(f, type, ...) f(type, p4), EACH3(f, __VA_ARGS__)
#define EACH5(f, type, ...) f(type, p5), EACH4(f, __VA_ARGS__)
#define EACH6(f, type, ...) f(type, p6), EACH5(f, __VA_ARGS__)
