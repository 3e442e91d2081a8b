// What the kernels compute. Nothing here knows the engine: hook.c translates its graph nodes into these terms.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "team.h"

typedef enum { FORMAT_F32, FORMAT_F16, FORMAT_BF16, FORMAT_Q8_0, FORMAT_OTHER } Format;

typedef void (*ToFloat)(const void *row, float *values, int64_t count);

enum { Q8_BLOCK = 32, MAX_BLOCK = 256, MAX_HEAD_SIZE = 512 };

typedef struct {
    uint16_t scale; // f16
    int8_t values[Q8_BLOCK];
} BlockQ8;

// Rows of numbers, stored in blocks of `block` values. A plain type has blocks of one.
typedef struct {
    const char *data;
    size_t stride, head_stride;
    Format format;
    int64_t block;
    size_t block_bytes;
    ToFloat to_float; // For FORMAT_OTHER.
} Rows;

// x * sigmoid(x * (linear + cubic * x * x)), which covers SiLU and both approximations of GELU. Zeros mean none.
typedef struct {
    float linear, cubic;
} Activation;

// out[row][column] = activation(inputs[row] . weights[column] + bias[column]) + residual[row][column]
typedef struct {
    Rows weights, inputs;
    int64_t rows, columns, depth;
    const float *bias, *residual; // Either may be NULL.
    Activation activation;
    float *out;
} Product;

// out[token][head] = softmax(cap(scale * query . keys) + mask[token]) . values
typedef struct {
    Rows queries, keys, values;
    int64_t tokens, cells, heads, kv_heads, key_size, value_size;
    // If there is a list, a cell is the row of the keys and values that it names. It names none for a hidden cell.
    const int32_t *list;
    int64_t list_stride, stored_rows; // With a stride, each token has its own list.
    const char *mask;                 // f16, a row for each token, or NULL.
    size_t mask_stride;
    const float *sinks; // For each head, the score of a cell that has no value; or NULL.
    float scale, softcap;
    float *out;
} Attention;

// The multiply-and-add instructions that the kernels are built on.
typedef enum { ARITHMETIC_F32, ARITHMETIC_INT16, ARITHMETIC_INT8 } Arithmetic;

typedef struct {
    const char *name;
    bool (*is_faster)(const Product *); // Than the engine's kernel for the same instruction set.
    void (*multiply)(const Product *, Worker *);
    bool (*can_attend)(const Attention *);
    void (*attend)(const Attention *, Worker *);
    double (*spin)(Arithmetic, int64_t rounds); // Runs the bare instruction, and returns the count of operations.
} Kernels;

extern const Kernels avx512_kernels, avx2_kernels, neon_kernels;

// The sets that this CPU can run, best first, and then NULL.
const Kernels *supported_kernels(int index);

#define EXPORT __attribute__((visibility("default")))

static inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

// The size of the fewest equal parts of `total`, each a multiple of `unit`, that are no larger than `limit`.
static inline int64_t even_part(int64_t total, int64_t limit, int64_t unit) {
    return round_up(divide_up(total, divide_up(total, limit / unit * unit)), unit);
}
