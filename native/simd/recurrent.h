// The two steps of a recurrent layer, as Qwen3.5 has them, in single precision. Each lane is a channel, or a row of a
// state, so neither needs a sum across a vector.
#pragma once

#include "numbers.h"

enum { CHANNELS_PER_TASK = 256, STATE_VECTORS = 2, STATE_ROWS = STATE_VECTORS * LANES };

static void convolve_channels(const Convolution *convolution, int64_t first, int64_t end) {
    size_t length = convolution->tokens + TAPS - 1;
    Ints weights[CHANNELS_PER_TASK / LANES][TAPS];
    for (int64_t channel = first; channel < end; channel += LANES)
        load_four_columns(weights[(channel - first) / LANES],
                          lines_from(convolution->weights + channel * TAPS, TAPS * sizeof(float)), 0);
    for (int64_t token = 0; token < convolution->tokens; token++)
        for (int64_t channel = first; channel < end; channel += LANES) {
            Ints inputs[TAPS];
            Floats sum = {0};
            load_four_columns(inputs,
                              lines_from(convolution->inputs + channel * length + token, length * sizeof(float)), 0);
            UNROLL(tap, TAPS)
                sum += (Floats)inputs[tap] * (Floats)weights[(channel - first) / LANES][tap];
            store_floats(convolution->out + token * convolution->channels + channel, sum);
        }
}

static void convolve(const Convolution *convolution, Worker *worker) {
    int64_t task;
    for (begin_stage(worker, divide_up(convolution->channels, CHANNELS_PER_TASK)); next_task(worker, &task);)
        convolve_channels(convolution, task * CHANNELS_PER_TASK,
                          min((task + 1) * CHANNELS_PER_TASK, convolution->channels));
}

// Turns `rows` by `columns` floats about their diagonal. The strides are in floats.
static void transpose(const float *from, int64_t stride, int64_t rows, int64_t columns, float *to, int64_t to_stride) {
    for (int64_t row = 0; row < rows; row += LANES)
        for (int64_t column = 0; column < columns; column += 8) {
            Ints turned[8];
            load_columns(turned, lines_from(from + row * stride + column, stride * sizeof(float)), 0);
            UNROLL(index, 8)
                store_floats(to + (column + index) * to_stride + row, (Floats)turned[index]);
        }
}

// Some rows of one head's state go through all tokens. One pass over them takes in a token, and meets the next key.
static void recur_rows(const Recurrence *recurrence, int64_t head, int64_t first) {
    int64_t size = recurrence->size, key_head = head % recurrence->key_heads, place = (head * size + first) * size;
    Floats state[MAX_STATE_SIZE][STATE_VECTORS], recalled[STATE_VECTORS] = {0};
    prefetch_to_write(recurrence->new_states + place, STATE_ROWS * size * sizeof(float));
    transpose(recurrence->states + place, size, STATE_ROWS, size, (float *)state, STATE_ROWS);
    const float *key = (const float *)row_at(&recurrence->keys, 0, key_head);
    for (int64_t at = 0; at < size; at++)
        UNROLL(vector, STATE_VECTORS)
            recalled[vector] = fused(state[at][vector], floats(key[at]), recalled[vector]);
    for (int64_t token = 0, back = recurrence->tokens - 1; back >= 0; token++, back--) {
        const float *query = (const float *)row_at(&recurrence->queries, token, key_head);
        const float *value = (const float *)row_at(&recurrence->values, token, head) + first;
        const float *next_key = (const float *)row_at(&recurrence->keys, token + (back > 0), key_head);
        prefetch((const void *)((uintptr_t)query + 2 * recurrence->queries.stride), size * sizeof(float));
        prefetch((const void *)((uintptr_t)next_key + 2 * recurrence->keys.stride), size * sizeof(float));
        prefetch((const void *)((uintptr_t)value + 2 * recurrence->values.stride), STATE_ROWS * sizeof(float));
        int64_t index = token * recurrence->heads + head;
        float decay = expf(recurrence->gates[index]);
        Floats change[STATE_VECTORS], out[STATE_VECTORS] = {0};
        UNROLL(vector, STATE_VECTORS) {
            change[vector] =
                (load_floats(value + vector * LANES) - decay * recalled[vector]) * recurrence->rates[index];
            recalled[vector] = floats(0);
        }
        for (int64_t at = 0; at < size; at++)
            UNROLL(vector, STATE_VECTORS) {
                Floats x = state[at][vector] = fused(change[vector], floats(key[at]), state[at][vector] * decay);
                out[vector] = fused(x, floats(query[at]), out[vector]);
                recalled[vector] = fused(x, floats(next_key[at]), recalled[vector]);
            }
        UNROLL(vector, STATE_VECTORS)
            store_floats(recurrence->out + index * size + first + vector * LANES, out[vector] * (1 / sqrtf(size)));
        if (back < recurrence->snapshots)
            transpose((float *)state, STATE_ROWS, size, STATE_ROWS,
                      recurrence->new_states + back * recurrence->snapshot_stride + place, size);
        key = next_key;
    }
}

static void recur(const Recurrence *recurrence, Worker *worker) {
    int64_t task;
    for (begin_stage(worker, recurrence->heads); next_task(worker, &task);)
        for (int64_t first = 0; first < recurrence->size; first += STATE_ROWS)
            recur_rows(recurrence, task, first);
}
