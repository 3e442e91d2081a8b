// Vectors of LANES 32-bit numbers, in the vector extension of GCC and Clang.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))

// A loop with a constant count that must be unrolled, so that the arrays which it indexes live in registers.
#define UNROLL(index, count) _Pragma("GCC unroll 16") for (int index = 0; index < (count); index++)

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

INLINE Floats floats(float x) { return x - (Floats){0}; }
INLINE Ints ints(int32_t x) { return x + (Ints){0}; }
INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
INLINE void store_floats(void *to, Floats x) { memcpy(to, &x, sizeof x); }

INLINE Floats load_floats(const void *from) {
    Floats x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE Ints load_ints(const void *from) { return (Ints)load_floats(from); }

INLINE uint32_t bits_of(float x) {
    return (union {
               float value;
               uint32_t bits;
           }){.value = x}
        .bits;
}
INLINE float float_of(uint32_t x) {
    return (union {
               float value;
               uint32_t bits;
           }){.bits = x}
        .value;
}

INLINE int32_t load_i32(const void *from) {
    int32_t x;
    memcpy(&x, from, sizeof x);
    return x;
}

// LANES rows in memory, by a base for every four of them. The compiler cannot see through the bases, or it would keep
// a pointer for each row, and spill them.
typedef struct {
    const char *bases[LANES / 4];
    size_t stride;
} Lines;

INLINE Lines lines_from(const void *first, size_t stride) {
    Lines lines = {.stride = stride};
    UNROLL(index, LANES / 4) {
        const char *base = (const char *)first + 4 * index * stride;
        __asm__("" : "+r"(base));
        lines.bases[index] = base;
    }
    return lines;
}

INLINE const void *line_at(Lines lines, int row, size_t offset) {
    return lines.bases[row / 4] + row % 4 * lines.stride + offset;
}
