// How the engine's threads share one node's work.
//
// The work is a series of stages, each of numbered tasks that go to whichever thread is free. A task waits only for
// the tasks of earlier stages, never for a thread, so a slow or descheduled core holds up little. No result depends
// on which thread ran a task.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CACHE_LINE = 64, SHARED_BYTES = 4 << 20, THREAD_BYTES = 640 << 10 };

typedef struct {
    _Alignas(CACHE_LINE) atomic_llong claimed;
    _Alignas(CACHE_LINE) atomic_llong done;
    _Alignas(CACHE_LINE) atomic_int left;
    _Alignas(CACHE_LINE) int threads;
    char *shared, *own; // SHARED_BYTES, and THREAD_BYTES for each thread.
    void *allocation;
} Team;

typedef struct {
    Team *team;
    int index, threads;
    char *shared, *own;
    int64_t first, end; // The tickets of the current stage.
    int64_t ticket;     // Held, or -1. It may belong to a later stage.
    bool running;
} Worker;

bool team_init(Team *team, int threads);
void team_free(Team *team);

// Every one of a node's `threads` joins and leaves once. `index` must be below the team's size.
Worker team_join(Team *team, int index, int threads);
void team_leave(Team *team, int threads);

// Every worker goes through the same stages, and calls `next_task` in each until that returns false.
void begin_stage(Worker *worker, int64_t tasks);
bool next_task(Worker *worker, int64_t *task);

// Cuts a piece off the front of scratch memory.
static inline void *carve(char **scratch, size_t bytes) {
    void *piece = *scratch;
    *scratch += (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    return piece;
}
