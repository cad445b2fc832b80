/* The elementwise operations. Both C and GLSL include this file. Arguments and result have one type
 * unless the comment says otherwise. Integers wrap around, and nothing traps. */
#ifndef SHADERS_OPCODES_H
#define SHADERS_OPCODES_H

#define OP_CAST 1    /* to any type; floats to integers toward zero, saturating at 32 or 64 bits */
#define OP_BITCAST 2 /* to a type of the same size */
#define OP_NEG 3
#define OP_ABS 4

/* Floats only. */
#define OP_FLOOR 5
#define OP_CEIL 6
#define OP_ROUND 7 /* ties to even */
#define OP_SQRT 8
#define OP_EXP 9
#define OP_EXPM1 10
#define OP_LOG 11
#define OP_LOG1P 12
#define OP_SIN 13
#define OP_COS 14
#define OP_ATAN 15
#define OP_TANH 16
#define OP_ERF 17
#define OP_SIGMOID 18
#define OP_ERFC 19 /* not fp64; its error is absolute, like that of 1 - erf(x) */

#define OP_FIRST_BINARY 31
#define OP_DIV_EXACT 31 /* fp32 only: correctly rounded, which OP_DIV need not be */
#define OP_ADD 32
#define OP_SUB 33
#define OP_MUL 34
#define OP_DIV 35 /* integers: toward zero, and 0 for a divisor of 0 */
#define OP_REM 36 /* with the dividend's sign */
#define OP_POW 37
#define OP_MIN 38 /* NaN if either is */
#define OP_MAX 39

/* Integers and bool only. Shifts by the type's width or more give 0, or -1 for a negative. */
#define OP_AND 40
#define OP_OR 41
#define OP_XOR 42
#define OP_SHIFT_LEFT 43
#define OP_SHIFT_RIGHT 44

/* The result is bool. */
#define OP_EQUAL 45
#define OP_LESS 46
#define OP_LESS_EQUAL 47

#define OP_SELECT 64 /* bool, then, else */

#endif
