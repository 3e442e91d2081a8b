// Steps on each value by itself, which the engine does one value at a time.
#pragma once

#include "numbers.h"

enum { VALUES_PER_TASK = 32768 };

static void map_row(const Elementwise *shared, int64_t row) {
    const Elementwise step = *shared; // No store can change a copy, so it stays in registers.
    const float *values = step.values + row * step.width;
    const float *factors = step.factors ? step.factors + row * step.width : NULL;
    for (int64_t at = 0; at < step.width; at += LANES) {
        Floats x = load_floats(values + at);
        x = factors ? activated(step.activation, x) * load_floats(factors + at)
                    : larger(floats(step.least), smaller(floats(step.most), x));
        store_floats(step.out + row * step.width + at, x);
    }
}

static void map(const Elementwise *step, Worker *worker) {
    int64_t task, rows = divide_up(VALUES_PER_TASK, step->width);
    for (begin_stage(worker, divide_up(step->rows, rows)); next_task(worker, &task);)
        for (int64_t row = task * rows; row < min((task + 1) * rows, step->rows); row++)
            map_row(step, row);
}
