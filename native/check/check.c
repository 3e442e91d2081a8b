// Holds every kernel that this CPU can run to the reference, over seeded random cases: check FIRST_SEED COUNT
//
// Each array has an allocation of exactly its size, so AddressSanitizer sees any access past an edge.
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "reference.h"

#define PICK(...) ((int64_t[]){__VA_ARGS__})[below(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))]

enum { MAX_THREADS = 33, MAX_ALLOCATIONS = 16, HALF_INFINITY = 0x7c00, HIDDEN = 0xfc00 };
enum { PLAIN, OUTLIERS, ZEROS, EXTREME_SCALE, INFINITE };

// Tolerances are fractions of an output's magnitude.
static const double BF16_ERROR = 0x1p-8, GELU_SLOPE = 1.13;

static double attention_tolerance(const Attention *attention, bool has_tiles) {
    return has_tiles && !attention->mask ? 2 * BF16_ERROR : 4e-4;
}

// What is lost if every value is rounded by half a unit in the worst direction: in 16 bits, in a block of inputs in 8
// bits, or in bf16. Inputs that are Q8_0 already lose nothing in 8 bits.
static double product_tolerance(const Product *product, bool has_tiles) {
    double words = sqrt(min(product->depth, 1024)) / 32700;
    double bytes =
        is_unpacked(product->weights.format) && product->inputs.format != FORMAT_Q8_0 ? sqrt(BLOCK) / 254 : 0;
    return GELU_SLOPE * fmax(words + bytes, has_tiles && product->weights.format != FORMAT_F32 ? 2 * BF16_ERROR : 0);
}

static uint64_t state;
static void *allocations[MAX_ALLOCATIONS];
static int allocated;

static int64_t below(int64_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int64_t)((state >> 33) % (uint64_t)limit);
}

static float noise(void) { return (below(2001) + below(2001) - 2000) / 817.0f; }
static void *allocate(size_t bytes) { return allocations[allocated++] = memset(malloc(bytes), 0xff, bytes); }

static uint16_t to_half(float x) {
    int exponent;
    float fraction = frexpf(fabsf(x), &exponent);
    int size = isinf(x) || exponent > 16  ? HALF_INFINITY
               : x == 0 || exponent < -13 ? (int)(fabsf(x) * 0x1p24f)
                                          : ((exponent + 13) << 10) + (int)(fraction * 2048);
    return size | (x < 0) << 15;
}

static void store(Format format, void *row, int64_t at, float x) {
    BlockQ8 *block = (BlockQ8 *)row + (format == FORMAT_Q8_0 ? at / BLOCK : 0);
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    if (format == FORMAT_F32)
        ((float *)row)[at] = x;
    else if (format == FORMAT_F16 || format == FORMAT_BF16)
        ((uint16_t *)row)[at] = format == FORMAT_F16 ? to_half(x) : bits >> 16;
    else
        *(format == FORMAT_Q8_0 ? block->values + at % BLOCK : (int8_t *)row + at) =
            (int8_t)fmaxf(-127, fminf(127, 50 * x));
    if (format == FORMAT_Q8_0 && (at % BLOCK == 0 || fabsf(x) > 3))
        block->scale = to_half(x / 50);
    if (format == FORMAT_Q8_0)
        block->values[0] = 127;
}

// Any bits are valid codes. Rows of equal ones give the largest sums that there can be.
static void store_codes(const Rows *rows, uint8_t *row, size_t bytes, int content) {
    int level = below(8) ? -1 : PICK(0, 0xff, 0x88);
    for (size_t at = 0; at < bytes; at++)
        row[at] = level < 0 ? below(256) : level;
    for (size_t at = 0; at < bytes; at += rows->block_bytes) {
        float size = content == ZEROS ? 0 : content == OUTLIERS ? 900 : content == INFINITE && !at ? INFINITY : 1e-3f;
        uint16_t scales[] = {to_half(size * noise()), to_half(noise() / 200)};
        bool has_minimum = rows->format == FORMAT_Q4_K || rows->format == FORMAT_Q5_K;
        memcpy(row + at + (rows->format == FORMAT_Q6_K ? offsetof(BlockQ6K, scale) : 0), scales, 2 + 2 * has_minimum);
    }
}

static Rows random_rows(Format format, int64_t count, int64_t heads, int64_t size, int content) {
    Rows rows = LAYOUTS[format];
    size_t bytes = size / rows.block * rows.block_bytes, spaced = bytes + PICK(0, 0, 4, 36);
    bool heads_inside = below(2);
    rows.stride = heads_inside ? heads * spaced : spaced;
    rows.head_stride = heads_inside ? spaced : count * spaced;
    char *data = allocate((count * heads - 1) * spaced + bytes);
    bool is_wide = format == FORMAT_F32 || format == FORMAT_BF16;
    float scale = content == EXTREME_SCALE && is_wide ? (below(2) ? 1e22f : 1e-22f) : 1;
    for (int64_t row = 0; row < count * heads; row++) {
        bool is_special = below(content == INFINITE ? count * heads / 2 + 1 : 5) == 0, is_level = below(20) == 0;
        if (format > FORMAT_Q8_0 && format < FORMAT_OTHER) {
            store_codes(&rows, (uint8_t *)data + row * spaced, bytes, is_special ? content : PLAIN);
            continue;
        }
        int64_t place = below(size);
        for (int64_t at = 0; at < size; at++) {
            float x = scale * (is_level ? 1 : noise()); // Equal values give the largest sums that there can be.
            if (is_special && content == ZEROS)
                x = 0;
            else if (is_special && at == place)
                x = content == OUTLIERS ? x * 10000 : content == INFINITE ? INFINITY : x;
            store(format, data + row * spaced, at, x);
        }
    }
    rows.data = data;
    return rows;
}

static float *random_floats(int64_t count) {
    float *values = allocate(count * sizeof *values);
    for (int64_t at = 0; at < count; at++)
        values[at] = noise();
    return values;
}

// Inputs may repeat, as they do when a token's experts share one.
static Place *random_places(const Product *product) {
    Place *places = allocate(product->rows * sizeof *places);
    for (int64_t row = 0; row < product->rows; row++)
        places[row] = (Place){below(product->rows) * product->inputs.stride, product->rows - 1 - row};
    return places;
}

static Product random_product(void) {
    Format format = below(FORMAT_OTHER + 1),
           input_format = PICK(FORMAT_F32, FORMAT_F32, FORMAT_F32, FORMAT_F16, FORMAT_BF16);
    int64_t unit = LAYOUTS[format].block, shape = below(12);
    Product product = {
        .rows = shape == 0   ? 1027 + below(99)
                : shape == 1 ? 200 + below(9)
                             : 1 + below(PICK(2, 8, 70)),
        .columns = 1 + below(shape < 2 ? PICK(9, 40) : PICK(200, 200, 450)),
        .depth = round_up(shape == 1 ? 11000 + below(8000) : 1 + below(PICK(40, 300, 2500)), unit),
    };
    if (is_unpacked(format) && below(2))
        input_format = FORMAT_Q8_0;
    int content = below(5);
    bool in_weights = below(3) == 0;
    product.weights = random_rows(format, product.columns, 1, product.depth, in_weights ? content : PLAIN);
    product.inputs = random_rows(input_format, product.rows, 1, product.depth, in_weights ? PLAIN : content);
    product.places = below(4) ? NULL : random_places(&product);
    product.bias = below(2) ? random_floats(product.columns) : NULL;
    product.residual = below(2) ? random_floats(product.rows * product.columns) : NULL;
    if (below(2) && content != EXTREME_SCALE)
        product.activation = below(2) ? (Activation){1.5957691f, 0.0713548f} : (Activation){1, 0};
    return product;
}

static void random_list(Attention *attention, int64_t used) {
    attention->list_stride = attention->tokens <= 64 && below(2) ? attention->cells : 0;
    int64_t count = attention->cells + (attention->tokens - 1) * attention->list_stride;
    int32_t *list = allocate(count * sizeof *list);
    for (int64_t at = 0; at < count; at++)
        list[at] = at % attention->cells < used ? below(used) : -1;
    attention->list = list;
}

// Causal, windows, interleaved sequences, or scattered with biases. Some tokens see nothing.
static void random_mask(Attention *attention) {
    int64_t kind = below(4), period = 1 + below(70), unused = below(2) * below(attention->cells);
    int64_t used = attention->cells - unused, stride = attention->cells + below(9);
    uint16_t *mask = allocate(((attention->tokens - 1) * stride + attention->cells) * sizeof *mask);
    for (int64_t token = 0; token < attention->tokens; token++) {
        bool is_blind = below(40) == 0;
        for (int64_t cell = 0; cell < attention->cells; cell++) {
            bool is_seen = kind == 0   ? cell <= used - attention->tokens + token
                           : kind == 1 ? cell / period == token / period
                           : kind == 2 ? cell % period == token % period
                                       : below(3) > 0;
            mask[token * stride + cell] = !is_seen || is_blind || cell >= used ? HIDDEN
                                          : kind == 3                          ? to_half(noise())
                                                                               : 0;
        }
    }
    // What is left in cells that nobody sees must not matter.
    for (int64_t at = used * attention->kv_heads; at < attention->cells * attention->kv_heads; at++)
        for (int side = 0; side < 2; side++) {
            const Rows *rows = side ? &attention->keys : &attention->values;
            size_t offset = at / attention->kv_heads * rows->stride + at % attention->kv_heads * rows->head_stride;
            memset((char *)rows->data + offset, 0xff, rows->block_bytes);
        }
    if (below(2))
        random_list(attention, used);
    attention->mask = (const char *)mask;
    attention->mask_stride = stride * sizeof *mask;
}

static Attention random_attention(void) {
    Attention attention = {.tokens = PICK(1, 1, 2 + below(20), 20 + below(130)),
                           .cells = 1 + below(PICK(20, 300, 600)),
                           .kv_heads = 1 + below(2),
                           .key_size = PICK(64, 64, 72, 80, 96, 128, 256, 512, 1 + below(99))};
    attention.heads = attention.kv_heads * (attention.key_size > 128 ? 1 : PICK(1, 1, 2, 3, 7));
    attention.stored_rows = attention.cells;
    attention.value_size = below(4) ? attention.key_size : PICK(64, 128, 1 + below(99));
    int64_t sizes = attention.key_size | attention.value_size, content = PICK(PLAIN, PLAIN, OUTLIERS, ZEROS, INFINITE),
            place = below(3);
    Format formats[2];
    for (int side = 0; side < 2; side++) {
        Format format = PICK(FORMAT_F32, FORMAT_BF16, FORMAT_Q8_0, FORMAT_OTHER);
        formats[side] = below(3) || sizes % LAYOUTS[format].block ? FORMAT_F16 : format;
    }
    attention.queries =
        random_rows(FORMAT_F32, attention.tokens, attention.heads, attention.key_size, place == 0 ? content : PLAIN);
    attention.keys =
        random_rows(formats[0], attention.cells, attention.kv_heads, attention.key_size, place == 1 ? content : PLAIN);
    attention.values = random_rows(formats[1], attention.cells, attention.kv_heads, attention.value_size,
                                   place == 2 ? content : PLAIN);
    attention.scale = PICK(1, 1, 5) / sqrtf(attention.key_size);
    attention.softcap = below(5) || content == INFINITE ? 0 : PICK(2, 50);
    attention.sinks = below(5) ? NULL : random_floats(attention.heads);
    if (below(3))
        random_mask(&attention);
    return attention;
}

static Elementwise random_elementwise(void) {
    Elementwise step = {.rows = 1 + below(99), .width = WIDEST_LANES * (1 + below(99)), .least = -1, .most = 0.5f};
    float *values = random_floats(step.rows * step.width);
    for (int64_t at = 0; at < step.rows * step.width; at += 7)
        values[at] *= PICK(0, 30, 1e15);
    step.values = values, step.factors = below(2) ? random_floats(step.rows * step.width) : NULL;
    step.activation = below(2) ? (Activation){1.5957691f, 0.0713548f} : (Activation){1, 0};
    return step;
}

static Convolution random_convolution(void) {
    Convolution convolution = {.tokens = 1 + below(PICK(1, 40)), .channels = WIDEST_LANES * (1 + below(40))};
    convolution.inputs = random_floats(convolution.channels * (convolution.tokens + TAPS - 1));
    convolution.weights = random_floats(convolution.channels * TAPS);
    return convolution;
}

static Recurrence random_recurrence(void) {
    Recurrence recurrence = {
        .tokens = 1 + below(PICK(1, 20)), .key_heads = 1 + below(2), .size = PICK(32, 96, 128, MAX_STATE_SIZE)};
    int64_t tokens = recurrence.tokens, size = recurrence.size, heads = recurrence.key_heads * (1 + below(2));
    recurrence.queries = random_rows(FORMAT_F32, tokens, recurrence.key_heads, size, PLAIN);
    recurrence.keys = random_rows(FORMAT_F32, tokens, recurrence.key_heads, size, PICK(PLAIN, ZEROS));
    recurrence.values = random_rows(FORMAT_F32, tokens, heads, size, PLAIN);
    float *gates = random_floats(tokens * heads), *rates = random_floats(tokens * heads);
    for (int64_t at = 0; at < tokens * heads; at++) // The keys are not of unit length, so the rates make up for that.
        gates[at] = -fabsf(gates[at]) * PICK(0, 1, 1, 200), rates[at] = fabsf(rates[at]) / (3 * size);
    recurrence.gates = gates, recurrence.rates = rates, recurrence.heads = heads;
    recurrence.states = random_floats(heads * size * size);
    recurrence.snapshots = 1 + below(min(tokens, 3)), recurrence.snapshot_stride = heads * size * size;
    return recurrence;
}

// One of the five has an output.
typedef struct {
    Product product;
    Attention attention;
    Elementwise step;
    Convolution convolution;
    Recurrence recurrence;
    float *out;
    Expected *expected;
    int64_t count;
} Case;

static float *add_outputs(Case *one, int64_t count) {
    one->count = count, one->expected = allocate(count * sizeof *one->expected);
    return one->out = allocate(count * sizeof *one->out);
}

static Case random_case(int64_t seed) {
    Case one = {0};
    if (seed % 2 == 0) {
        one.product = random_product();
        one.product.out = add_outputs(&one, one.product.rows * one.product.columns);
        reference_product(&one.product, one.expected);
    } else if (seed % 16 == 1) {
        one.convolution = random_convolution();
        one.convolution.out = add_outputs(&one, one.convolution.tokens * one.convolution.channels);
        reference_convolution(&one.convolution, one.expected);
    } else if (seed % 16 == 5) {
        one.step = random_elementwise();
        one.step.out = add_outputs(&one, one.step.rows * one.step.width);
        reference_elementwise(&one.step, one.expected);
    } else if (seed % 16 == 3) {
        Recurrence *recurrence = (one.recurrence = random_recurrence(), &one.recurrence);
        int64_t outputs = recurrence->tokens * recurrence->heads * recurrence->size;
        recurrence->out = add_outputs(&one, outputs + recurrence->snapshots * recurrence->snapshot_stride);
        recurrence->new_states = recurrence->out + outputs;
        reference_recurrence(recurrence, one.expected);
    } else {
        one.attention = random_attention();
        one.attention.out = add_outputs(&one, one.attention.tokens * one.attention.heads * one.attention.value_size);
        reference_attention(&one.attention, one.expected);
    }
    return one;
}

static double tolerance_of(const Case *one, const Kernels *kernels) {
    bool has_tiles = strcmp(kernels->name, "amx") == 0;
    return one->product.out     ? product_tolerance(&one->product, has_tiles)
           : one->attention.out ? attention_tolerance(&one->attention, has_tiles)
                                : 1e-5;
}

typedef struct {
    const Kernels *kernels;
    const Case *one;
    Team *team;
    int index, threads;
} Thread;

static void *work(void *argument) {
    const Thread *thread = argument;
    const Case *one = thread->one;
    Worker worker = team_join(thread->team, thread->index, thread->threads);
    if (one->product.out)
        thread->kernels->multiply(&one->product, &worker);
    else if (one->attention.out)
        thread->kernels->attend(&one->attention, &worker);
    else if (one->step.out)
        thread->kernels->map(&one->step, &worker);
    else if (one->convolution.out)
        thread->kernels->convolve(&one->convolution, &worker);
    else
        thread->kernels->recur(&one->recurrence, &worker);
    team_leave(thread->team, thread->threads);
    return NULL;
}

static void run(Thread common) {
    Thread threads[MAX_THREADS];
    pthread_t handles[MAX_THREADS];
    for (int index = 0; index < common.threads; index++) {
        threads[index] = common;
        threads[index].index = index;
        if (pthread_create(&handles[index], NULL, work, &threads[index]))
            abort();
    }
    for (int index = 0; index < common.threads; index++)
        pthread_join(handles[index], NULL);
}

// The largest error as a share of the tolerance. An infinity that goes into a result must show in it. In attention
// it may also spoil the results beside it, and those whose weight for it is zero.
static double worst_error(const float *out, const Expected *expected, int64_t count, double tolerance) {
    double worst = 0;
    for (int64_t at = 0; at < count; at++) {
        if (!isfinite(expected[at].value) && isfinite(out[at]))
            return INFINITY;
        if (!isfinite(expected[at].value) || !isfinite(expected[at].magnitude))
            continue;
        double error = fabs(out[at] - expected[at].value) / (tolerance * expected[at].magnitude + 1e-15);
        worst = isnan(error) ? INFINITY : fmax(worst, error);
    }
    return worst;
}

static bool check_case(int64_t seed, Team *team) {
    state = (uint64_t)seed * 0x9e3779b97f4a7c15u;
    const Case one = random_case(seed);
    int64_t count = one.count;
    float *out = one.out, *again = allocate(count * sizeof *out);
    bool passed = true;
    Thread thread = {NULL, &one, team, 0, PICK(1, 2, 2, 3, 16, MAX_THREADS)};
    for (int index = 0; (thread.kernels = supported_kernels(index)); index++) {
        // Twice, with other rubbish in the output and the scratch memory: not a bit may differ.
        for (int turn = 0; turn < 2; turn++) {
            memcpy(again, out, count * sizeof *out);
            memset(out, turn ? 0x7f : 0xff, count * sizeof *out);
            memset(team->shared, turn ? 0x7f : 0xff, SHARED_BYTES + min(thread.threads, 3) * THREAD_BYTES);
            run(thread);
        }
        double error = worst_error(out, one.expected, count, tolerance_of(&one, thread.kernels));
        bool repeats = memcmp(out, again, count * sizeof *out) == 0;
        if (error > 1 || !repeats) {
            printf("seed %lld, %s: %g times the tolerance%s\n", (long long)seed, thread.kernels->name, error,
                   repeats ? "" : ", and not repeatable");
            passed = false;
        }
    }
    while (allocated)
        free(allocations[--allocated]);
    return passed;
}

int main(int count, char **arguments) {
    Team team;
    if (count != 3 || !team_init(&team, MAX_THREADS))
        return 2;
    int64_t first = atoll(arguments[1]), cases = atoll(arguments[2]), failed = 0;
    for (int64_t seed = first; seed < first + cases; seed++)
        failed += !check_case(seed, &team);
    for (int index = 0; supported_kernels(index); index++)
        printf("%s ", supported_kernels(index)->name);
    printf("passed %lld of %lld cases\n", (long long)(cases - failed), (long long)cases);
    team_free(&team);
    return failed > 0;
}
