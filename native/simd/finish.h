// The last step of a product: bias, activation and residual, while the sums are still in the nearest cache.
#pragma once

#include "numbers.h"

INLINE const char *input_row(const Product *product, int64_t row) {
    return product->inputs.data + (product->places ? product->places[row].input : row * product->inputs.stride);
}

INLINE int64_t out_offset(const Product *product, int64_t row) {
    return (product->places ? product->places[row].out : row) * product->columns;
}

// Where a tile's sums go, and what else is due there.
typedef struct {
    int64_t column, columns;
    bool is_first, is_last; // Of the slices of the depth.
} Target;

INLINE Floats load_some(const float *from, int64_t count) {
    float values[LANES] = {0};
    return count >= LANES ? load_floats(from) : load_floats(memcpy(values, from, count * sizeof *from));
}

INLINE void finish_vector(const Product *product, Target target, int64_t at, int column, int64_t count, Floats x) {
    if (!target.is_first)
        x += load_some(product->out + at, count);
    else if (product->bias)
        x += load_some(product->bias + target.column + column, count);
    if (target.is_last && product->activation.linear != 0)
        x = activated(product->activation, x);
    if (target.is_last && product->residual)
        x += load_some(product->residual + at, count);
    memcpy(product->out + at, &x, min(count, LANES) * sizeof(float));
}

// Each row of `tile` has `width` sums, and a whole vector can be read from any of them.
NOINLINE void finish_tile(const Product *shared, Target target, int64_t first_row, int64_t rows, const float *tile,
                          int width) {
    const Product product = *shared; // No store can change a copy, so it stays in registers.
    for (int64_t row = 0; row < rows; row++, tile += width) {
        int64_t at = out_offset(&product, first_row + row) + target.column;
        int column = 0;
        for (; column + LANES <= target.columns; column += LANES)
            finish_vector(&product, target, at + column, column, LANES, load_floats(tile + column));
        if (column < target.columns)
            finish_vector(&product, target, at + column, column, target.columns - column, load_floats(tile + column));
    }
}

INLINE void prefetch_target(const Product *product, Target target, int64_t first_row, int64_t rows) {
    for (int64_t row = first_row; row < first_row + rows; row++) {
        int64_t at = out_offset(product, row) + target.column;
        prefetch_to_write(product->out + at, target.columns * sizeof(float));
        if (target.is_last && product->residual)
            prefetch(product->residual + at, target.columns * sizeof(float));
    }
}
