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

static float q4_0_at(const BlockQ4 *block, int at) {
    return half_to_float(block->scale) * ((block->nibbles[at % 16] >> at / 16 * 4 & 15) - 8);
}

static float k_value(const HeadK *head, const uint8_t *nibbles, int high_bit, int at) {
    const uint8_t *packed = head->packed;
    int part = at / 32, code = (nibbles[at / 64 * 32 + at % 32] >> part % 2 * 4 & 15) + 16 * high_bit;
    int scale = part < 4 ? packed[part] % 64 : packed[part + 4] % 16 + packed[part - 4] / 64 * 16;
    int minimum = part < 4 ? packed[part + 4] % 64 : packed[part + 4] / 16 + packed[part] / 64 * 16;
    return half_to_float(head->scale) * scale * code - half_to_float(head->minimum) * minimum;
}

static float q4_k_at(const BlockQ4K *block, int at) { return k_value(&block->head, block->nibbles, 0, at); }

static float q5_k_at(const BlockQ5K *block, int at) {
    return k_value(&block->head, block->nibbles, block->high_bits[at % 32] >> at / 32 & 1, at);
}

static float q6_k_at(const BlockQ6K *block, int at) {
    int low = block->nibbles[at / 128 * 64 + at % 64] >> at % 128 / 64 * 4 & 15;
    int high = block->high_bits[at / 128 * 32 + at % 32] >> at % 128 / 32 * 2 & 3;
    return half_to_float(block->scale) * block->scales[at / 16] * (low + 16 * high - 32);
}

static float iq4_xs_at(const BlockIQ4 *block, int at) {
    int part = at / 32, code = block->nibbles[part * 16 + at % 16] >> at % 32 / 16 * 4 & 15;
    int scale = (block->low_scales[part / 2] >> part % 2 * 4 & 15) + 16 * (block->high_scales >> 2 * part & 3);
    return half_to_float(block->scale) * (scale - 32) * IQ4_LEVELS[code];
}

static float q8_0_at(const BlockQ8 *block, int at) { return half_to_float(block->scale) * block->values[at]; }
static float f32_at(const float *value, int at) { return value[at]; }
static float f16_at(const uint16_t *value, int at) { return half_to_float(value[at]); }

static float bf16_at(const uint16_t *value, int at) {
    uint32_t bits = (uint32_t)value[at] << 16;
    return *(float *)memcpy(&(float){0}, &bits, sizeof bits);
}

// Stands for the engine's other quantised types: a byte for each value, in blocks of 256.
typedef struct {
    int8_t values[MAX_BLOCK];
} BlockOther;

static float other_at(const BlockOther *block, int at) { return block->values[at] / 50.0f; }

#define FORMATS(X)                                                                                                     \
    X(F32, f32, float, 1)                                                                                              \
    X(F16, f16, uint16_t, 1)                                                                                           \
    X(BF16, bf16, uint16_t, 1)                                                                                         \
    X(Q8_0, q8_0, BlockQ8, BLOCK)                                                                                      \
    X(Q4_0, q4_0, BlockQ4, BLOCK)                                                                                      \
    X(Q4_K, q4_k, BlockQ4K, MAX_BLOCK)                                                                                 \
    X(Q5_K, q5_k, BlockQ5K, MAX_BLOCK)                                                                                 \
    X(Q6_K, q6_k, BlockQ6K, MAX_BLOCK) X(IQ4_XS, iq4_xs, BlockIQ4, MAX_BLOCK) X(OTHER, other, BlockOther, MAX_BLOCK)

#define DEFINE_TO_FLOAT(NAME, name, Block, size)                                                                       \
    static void name##_to_float(const void *row, float *values, int64_t count) {                                       \
        for (int64_t at = 0; at < count; at++)                                                                         \
            values[at] = name##_at((const Block *)row + at / size, at % size);                                         \
    }
#define LAYOUT(NAME, name, Block, size) {NULL, 0, 0, FORMAT_##NAME, size, sizeof(Block), name##_to_float},

FORMATS(DEFINE_TO_FLOAT)

const Rows LAYOUTS[] = {FORMATS(LAYOUT)};

static void read_row(const Rows *rows, int64_t row, int64_t head, int64_t count, float *values) {
    rows->to_float(rows->data + row * rows->stride + head * rows->head_stride, values, count);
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

static double activated(Activation shape, double x) { return x / (1 + exp(-x * (shape.linear + shape.cubic * x * x))); }

void reference_product(const Product *product, Expected *expected) {
    int64_t depth = product->depth;
    float *inputs = read_rows(&product->inputs, product->rows, 0, depth);
    float *weights = read_rows(&product->weights, product->columns, 0, depth);
    double *input_lengths = lengths_of(inputs, product->rows, depth);
    double *weight_lengths = lengths_of(weights, product->columns, depth);
    for (int64_t at = 0; at < product->rows * product->columns; at++) {
        int64_t row = at / product->columns, column = at % product->columns;
        int64_t to = product->places ? product->places[row].out * product->columns + column : at;
        double bias = product->bias ? product->bias[column] : 0,
               residual = product->residual ? product->residual[to] : 0;
        if (product->places)
            row = product->places[row].input / product->inputs.stride;
        double x = dot(inputs + row * depth, weights + column * depth, depth) + bias;
        if (product->activation.linear != 0)
            x = activated(product->activation, x);
        double magnitude = input_lengths[row] * weight_lengths[column] + (fabs(bias) + fabs(residual)) / 10;
        expected[to] = (Expected){x + residual, magnitude};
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

void reference_elementwise(const Elementwise *step, Expected *expected) {
    for (int64_t at = 0; at < step->rows * step->width; at++) {
        double x = step->values[at];
        expected[at] = step->factors
                           ? (Expected){activated(step->activation, x) * step->factors[at], fabs(x * step->factors[at])}
                           : (Expected){fmax(step->least, fmin(step->most, x)), 0};
    }
}

void reference_convolution(const Convolution *convolution, Expected *expected) {
    for (int64_t at = 0; at < convolution->tokens * convolution->channels; at++) {
        int64_t token = at / convolution->channels, channel = at % convolution->channels;
        const float *inputs = convolution->inputs + channel * (convolution->tokens + TAPS - 1) + token;
        const float *weights = convolution->weights + channel * TAPS;
        expected[at] =
            (Expected){dot(inputs, weights, TAPS), sqrt(dot(inputs, inputs, TAPS) * dot(weights, weights, TAPS))};
    }
}

void reference_recurrence(const Recurrence *recurrence, Expected *expected) {
    int64_t size = recurrence->size, heads = recurrence->heads, tokens = recurrence->tokens;
    for (int64_t row = 0; row < heads * size; row++) {
        int64_t head = row / size;
        float state[MAX_STATE_SIZE], query[MAX_STATE_SIZE], key[MAX_STATE_SIZE], value[MAX_STATE_SIZE];
        memcpy(state, recurrence->states + row * size, size * sizeof *state);
        for (int64_t token = 0; token < tokens; token++) {
            read_row(&recurrence->queries, token, head % recurrence->key_heads, size, query);
            read_row(&recurrence->keys, token, head % recurrence->key_heads, size, key);
            read_row(&recurrence->values, token, head, size, value);
            double decay = exp(recurrence->gates[token * heads + head]), rate = recurrence->rates[token * heads + head];
            double change = rate * (value[row % size] - decay * dot(state, key, size));
            int64_t back = tokens - 1 - token;
            for (int64_t at = 0; at < size; at++) {
                state[at] = decay * state[at] + change * key[at];
                if (back < recurrence->snapshots)
                    expected[tokens * heads * size + back * recurrence->snapshot_stride + row * size + at] =
                        (Expected){state[at], 1};
            }
            expected[token * heads * size + row] = (Expected){dot(state, query, size) / sqrt(size), 1};
        }
    }
}
