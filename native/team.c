#include "team.h"

#include <stdlib.h>

#ifdef _WIN32
#define NOMINMAX
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <sched.h>
#include <time.h>
#endif

#include "kernels.h"

enum { SPINS = 2000, YIELDS = 50, NAP_NANOSECONDS = 50000 };

EXPORT size_t kernels_scratch_bytes(int threads) { return SHARED_BYTES + (size_t)threads * THREAD_BYTES + CACHE_LINE; }

bool team_init(Team *team, int threads) {
    char *memory = calloc(1, kernels_scratch_bytes(threads));
    if (!memory)
        return false;
    char *aligned = memory + -(uintptr_t)memory % CACHE_LINE;
    *team = (Team){.threads = threads, .shared = aligned, .own = aligned + SHARED_BYTES, .allocation = memory};
    return true;
}

void team_free(Team *team) { free(team->allocation); }

Worker team_join(Team *team, int index, int threads) {
    char *own = team->own + (size_t)index * THREAD_BYTES;
    return (Worker){.team = team, .index = index, .threads = threads, .shared = team->shared, .own = own, .ticket = -1};
}

// The last one out resets the counters. The engine's barrier comes before their next use.
void team_leave(Team *team, int threads) {
    if (atomic_fetch_add(&team->left, 1) == threads - 1) {
        atomic_store_explicit(&team->claimed, 0, memory_order_relaxed);
        atomic_store_explicit(&team->done, 0, memory_order_relaxed);
        atomic_store_explicit(&team->left, 0, memory_order_relaxed);
    }
}

static void give_way(bool naps) {
#ifdef _WIN32
    (void)naps; // The shortest sleep there takes a whole tick of 16 ms.
    SwitchToThread();
#else
    naps ? nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL) : sched_yield();
#endif
}

static void wait_for(Team *team, int64_t tasks) {
    for (int64_t tries = 0; atomic_load_explicit(&team->done, memory_order_acquire) < tasks; tries++) {
        if (tries > SPINS)
            give_way(tries > SPINS + YIELDS);
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
    }
}

void begin_stage(Worker *worker, int64_t tasks) {
    worker->first = worker->end;
    worker->end += tasks;
}

bool next_task(Worker *worker, int64_t *task) {
    Team *team = worker->team;
    if (worker->running)
        atomic_fetch_add_explicit(&team->done, 1, memory_order_release);
    if (worker->running || worker->ticket < 0)
        worker->ticket = atomic_fetch_add_explicit(&team->claimed, 1, memory_order_relaxed);
    worker->running = worker->ticket < worker->end;
    if (worker->running) {
        wait_for(team, worker->first);
        *task = worker->ticket - worker->first;
    }
    return worker->running;
}
