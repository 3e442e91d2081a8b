#include "reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

float half_to_float(uint16_t half) {
    int exponent = half >> 10 & 31, fraction = half & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? (1024 + fraction) * 0x1p-25f * (float)(1 << exponent)
                                : fraction * 0x1p-24f;
    return half >> 15 ? -size : size;
}

static void read_row(const Rows *rows, int64_t row, int64_t head, int64_t count, float *values) {
    const void *from = rows->data + row * rows->stride + head * rows->head_stride;
    if (rows->format == FORMAT_OTHER)
        rows->to_float(from, values, count);
    for (int64_t at = 0; at < count; at++) {
        if (rows->format == FORMAT_F32) {
            values[at] = ((const float *)from)[at];
        } else if (rows->format == FORMAT_F16) {
            values[at] = half_to_float(((const uint16_t *)from)[at]);
        } else if (rows->format == FORMAT_BF16) {
            uint32_t bits = (uint32_t)((const uint16_t *)from)[at] << 16;
            memcpy(values + at, &bits, sizeof bits);
        } else if (rows->format == FORMAT_Q8_0) {
            const BlockQ8 *block = (const BlockQ8 *)from + at / Q8_BLOCK;
            values[at] = half_to_float(block->scale) * block->values[at % Q8_BLOCK];
        }
    }
}

static float *read_rows(const Rows *rows, int64_t count, int64_t head, int64_t size) {
    float *values = malloc(count * size * sizeof *values);
    for (int64_t row = 0; row < count; row++)
        read_row(rows, row, head, size, values + row * size);
    return values;
}

static double dot(const float *a, const float *b, int64_t count) {
    double sum = 0;
    for (int64_t at = 0; at < count; at++)
        sum += (double)a[at] * b[at];
    return sum;
}

static double *lengths_of(const float *rows, int64_t count, int64_t size) {
    double *lengths = malloc(count * sizeof *lengths);
    for (int64_t row = 0; row < count; row++)
        lengths[row] = sqrt(dot(rows + row * size, rows + row * size, size));
    return lengths;
}

void reference_product(const Product *product, Expected *expected) {
    int64_t depth = product->depth;
    float *inputs = read_rows(&product->inputs, product->rows, 0, depth);
    float *weights = read_rows(&product->weights, product->columns, 0, depth);
    double *input_lengths = lengths_of(inputs, product->rows, depth);
    double *weight_lengths = lengths_of(weights, product->columns, depth);
    for (int64_t at = 0; at < product->rows * product->columns; at++) {
        int64_t row = at / product->columns, column = at % product->columns;
        double bias = product->bias ? product->bias[column] : 0,
               residual = product->residual ? product->residual[at] : 0;
        double x = dot(inputs + row * depth, weights + column * depth, depth) + bias;
        if (product->activation.linear != 0)
            x /= 1 + exp(-x * (product->activation.linear + product->activation.cubic * x * x));
        double magnitude = input_lengths[row] * weight_lengths[column] + (fabs(bias) + fabs(residual)) / 10;
        expected[at] = (Expected){x + residual, magnitude};
    }
    free(inputs), free(weights), free(input_lengths), free(weight_lengths);
}

typedef struct {
    float *keys, *values;
    double *key_lengths, *scores;
} Cells;

static float mask_at(const Attention *attention, int64_t token, int64_t cell) {
    return attention->mask ? half_to_float(((const uint16_t *)(attention->mask + token * attention->mask_stride))[cell])
                           : 0;
}

static int64_t row_of(const Attention *attention, int64_t token, int64_t cell) {
    return attention->list ? attention->list[token * attention->list_stride + cell] : cell;
}

static void attend_query(const Attention *attention, Cells cells, int64_t token, int64_t head, Expected *out) {
    float query[MAX_HEAD_SIZE];
    int64_t size = attention->key_size;
    read_row(&attention->queries, token, head, size, query);
    double sink = attention->sinks ? attention->sinks[head] : -INFINITY, largest = sink, longest_key = 0;
    for (int64_t cell = 0; cell < attention->cells; cell++) {
        if ((cells.scores[cell] = mask_at(attention, token, cell)) == -INFINITY)
            continue;
        double score = attention->scale * dot(query, cells.keys + row_of(attention, token, cell) * size, size);
        cells.scores[cell] += attention->softcap ? attention->softcap * tanh(score / attention->softcap) : score;
        largest = fmax(largest, cells.scores[cell]);
        longest_key = fmax(longest_key, cells.key_lengths[row_of(attention, token, cell)]);
    }
    double sum = attention->sinks ? exp(sink - largest) : 0;
    memset(out, 0, attention->value_size * sizeof *out);
    for (int64_t cell = 0; cell < attention->cells; cell++) {
        if (cells.scores[cell] == -INFINITY)
            continue;
        double weight = exp(cells.scores[cell] - largest);
        sum += weight;
        for (int64_t at = 0; at < attention->value_size; at++)
            out[at].value += weight * cells.values[row_of(attention, token, cell) * attention->value_size + at];
    }
    // An error in a score is a relative error in its weight.
    double score_magnitude = attention->scale * sqrt(dot(query, query, size)) * longest_key;
    for (int64_t at = 0; at < attention->value_size; at++)
        out[at] = (Expected){sum != 0 ? out[at].value / sum : 0, 1 + score_magnitude / 10};
}

// The largest value in a column of the cells that any token sees.
static double largest_value(const Attention *attention, const float *values, const bool *is_seen, int64_t at) {
    double largest = 0;
    for (int64_t cell = 0; cell < attention->stored_rows; cell++)
        if (is_seen[cell])
            largest = fmax(largest, fabs(values[cell * attention->value_size + at]));
    return largest;
}

void reference_attention(const Attention *attention, Expected *expected) {
    int64_t group = attention->heads / attention->kv_heads, size = attention->value_size;
    bool *is_seen = calloc(attention->stored_rows, sizeof *is_seen);
    for (int64_t token = 0; token < attention->tokens; token++)
        for (int64_t cell = 0; cell < attention->cells; cell++)
            if (mask_at(attention, token, cell) != -INFINITY)
                is_seen[row_of(attention, token, cell)] = true;
    for (int64_t head = 0; head < attention->heads; head++) {
        Cells cells = {.keys = read_rows(&attention->keys, attention->stored_rows, head / group, attention->key_size),
                       .values = read_rows(&attention->values, attention->stored_rows, head / group, size),
                       .scores = malloc(attention->cells * sizeof(double))};
        cells.key_lengths = lengths_of(cells.keys, attention->stored_rows, attention->key_size);
        for (int64_t token = 0; token < attention->tokens; token++)
            attend_query(attention, cells, token, head, expected + (token * attention->heads + head) * size);
        for (int64_t at = 0; at < size; at++) {
            double largest = largest_value(attention, cells.values, is_seen, at);
            for (int64_t token = 0; token < attention->tokens; token++)
                expected[(token * attention->heads + head) * size + at].magnitude *= largest;
        }
        free(cells.keys), free(cells.values), free(cells.key_lengths), free(cells.scores);
    }
    free(is_seen);
}
