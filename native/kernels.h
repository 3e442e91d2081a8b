// What the kernels compute. Nothing here knows the engine: hook.c translates its graph nodes into these terms.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "formats.h"
#include "team.h"

typedef void (*ToFloat)(const void *row, float *values, int64_t count);

enum { MAX_HEAD_SIZE = 512 };

// Rows of numbers, stored in blocks of `block` values. A plain type has blocks of one.
typedef struct {
    const char *data;
    size_t stride, head_stride;
    Format format;
    int64_t block;
    size_t block_bytes;
    ToFloat to_float; // For the quantised formats.
} Rows;

// x * sigmoid(x * (linear + cubic * x * x)), which covers SiLU and both approximations of GELU. Zeros mean none.
typedef struct {
    float linear, cubic;
} Activation;

// Where a row of a product is among the inputs, in bytes, and among the rows of the output.
typedef struct {
    size_t input;
    int64_t out;
} Place;

// out[row][column] = activation(inputs[row] . weights[column] + bias[column]) + residual[row][column]
typedef struct {
    Rows weights, inputs;
    int64_t rows, columns, depth;
    const Place *places;          // For an expert, which gets only some of the rows; or NULL.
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

enum { TAPS = 4, WIDEST_LANES = 16, MAX_STATE_SIZE = 256 };

// out[token][channel] = inputs[channel][token...] . weights[channel], over TAPS values.
typedef struct {
    const float *inputs, *weights;
    int64_t tokens, channels; // A multiple of WIDEST_LANES channels.
    float *out;
} Convolution;

// out = activation(values) * factors, or without factors, the values clamped. The width is a multiple of WIDEST_LANES.
typedef struct {
    const float *values, *factors;
    int64_t rows, width;
    Activation activation;
    float least, most;
    float *out;
} Elementwise;

// The gated delta rule, for one sequence. Each head has a square state, with a row for each place in the values:
//   state *= exp(gate);  state += rate * (value - state . key) x key;  out = state . query / sqrt(size)
typedef struct {
    Rows queries, keys, values;
    const float *gates, *rates; // [token][head]
    const float *states;
    int64_t tokens, heads, key_heads, size; // The size is a multiple of 32. Heads take the key heads in turn.
    float *out;                             // [token][head][size]
    float *new_states;                      // After the last token, and then after each of those before it.
    int64_t snapshots, snapshot_stride;
} Recurrence;

// The multiply-and-add instructions that the kernels are built on.
typedef enum { ARITHMETIC_F32, ARITHMETIC_INT16, ARITHMETIC_INT8, ARITHMETIC_BF16_TILES } Arithmetic;

typedef struct {
    const char *name;
    bool (*is_faster)(const Product *); // Than the engine's kernel for the same instruction set.
    void (*multiply)(const Product *, Worker *);
    bool (*can_attend)(const Attention *);
    void (*attend)(const Attention *, Worker *);
    void (*map)(const Elementwise *, Worker *);
    void (*convolve)(const Convolution *, Worker *);
    void (*recur)(const Recurrence *, Worker *);
    double (*spin)(Arithmetic, int64_t rounds); // Runs the bare instruction, and returns the count of operations.
} Kernels;

extern const Kernels amx_kernels, avx512_kernels, avx2_kernels, neon_kernels;

// The sets that this CPU can run, best first, and then NULL.
const Kernels *supported_kernels(int index);

// Linux is known to save the tile registers for a process that asks. Older compilers cannot name them.
#if defined(__x86_64__) && defined(__linux__) && (__GNUC__ >= 11 || __clang_major__ >= 13)
#define WITH_AMX
#endif

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

static inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

// The size of the fewest equal parts of `total`, each a multiple of `unit`, that are no larger than `limit`.
static inline int64_t even_part(int64_t total, int64_t limit, int64_t unit) {
    return round_up(divide_up(total, divide_up(total, limit / unit * unit)), unit);
}
