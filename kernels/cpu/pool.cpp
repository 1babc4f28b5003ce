// The process's helper threads. They start on demand and take tasks from one caller at a time.
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "tasks.h"

namespace gq {
namespace {

// Waking a sleeping thread takes about as long as a small call, so waiting starts with a spin.
constexpr i64 kSpinNanoseconds = 100'000;

i64 nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000LL + now.tv_nsec;
}

// A number that is changed under the pool's lock, and can be watched without it.
class Counter {
 public:
  i64 get() const { return __atomic_load_n(&value_, __ATOMIC_RELAXED); }
  void set(i64 value) { __atomic_store_n(&value_, value, __ATOMIC_RELAXED); }

 private:
  i64 value_ = 0;
};

class Pool {
 public:
  void share(Task task, const void* context, i64 tasks, i64 threads, bool flushes) {
    Round round{task, context, flushes, tasks};
    pthread_mutex_lock(&lock_);
    const bool leads = round_ == nullptr;  // A second caller works alone.
    if (leads) {
      while (helpers_ < threads - 1 && start_helper()) ++helpers_;
      round_ = &round;
      vacancies_.set(threads - 1);
      for (i64 helper = 1; helper < threads; ++helper) pthread_cond_signal(&has_vacancy_);
    }
    pthread_mutex_unlock(&lock_);

    round.drain();
    if (!leads) return;

    pthread_mutex_lock(&lock_);
    vacancies_.set(0);  // A helper that is slow to wake must not hold the caller up.
    wait(all_idle_, [this] { return busy_.get() == 0; });
    round_ = nullptr;
    pthread_mutex_unlock(&lock_);
  }

 private:
  struct Round {
    Task task;
    const void* context;
    bool flushes;
    i64 tasks, next = 0;

    void drain() {
      const FloatMode mode(flushes);
      for (i64 index; (index = __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)) < tasks;) {
        task(context, index);
      }
    }
  };

  // Called with the lock held, and returns with it.
  template <class Ready> void wait(pthread_cond_t& change, Ready ready) {
    if (ready()) return;
    pthread_mutex_unlock(&lock_);
    const i64 deadline = nanoseconds() + kSpinNanoseconds;
    bool locked = false;
    while (!locked && nanoseconds() < deadline) locked = ready() && !pthread_mutex_trylock(&lock_);
    if (!locked) pthread_mutex_lock(&lock_);
    while (!ready()) pthread_cond_wait(&change, &lock_);
  }

  bool start_helper() {
    // The helper inherits a full mask, which leaves signals to the program's own threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const auto body = [](void* pool) -> void* { static_cast<Pool*>(pool)->help(); };
    const bool started = pthread_create(&thread, nullptr, body, this) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (started) pthread_detach(thread);
    return started;
  }

  [[noreturn]] void help() {
    pthread_mutex_lock(&lock_);
    for (;;) {
      wait(has_vacancy_, [this] { return vacancies_.get() > 0; });
      vacancies_.set(vacancies_.get() - 1);
      busy_.set(busy_.get() + 1);
      Round& round = *round_;
      pthread_mutex_unlock(&lock_);
      round.drain();
      pthread_mutex_lock(&lock_);
      vacancies_.set(0);
      busy_.set(busy_.get() - 1);
      if (busy_.get() == 0) pthread_cond_signal(&all_idle_);
    }
  }

  pthread_mutex_t lock_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t has_vacancy_ = PTHREAD_COND_INITIALIZER;
  pthread_cond_t all_idle_ = PTHREAD_COND_INITIALIZER;
  Round* round_ = nullptr;
  Counter vacancies_, busy_;
  i64 helpers_ = 0;
};

Pool pool;

// A forked child has none of the helpers, and its copy of the lock may be held.
__attribute__((constructor)) void forget_helpers_after_fork() {
  pthread_atfork(nullptr, nullptr, [] { pool = Pool{}; });
}

}  // namespace

extern "C" __attribute__((visibility("default"))) void share(Task task, const void* context,
                                                             i64 tasks, i64 threads, bool flushes) {
  pool.share(task, context, tasks, threads, flushes);
}

}  // namespace gq
