/* Records the calling thread's stack at a fixed interval of wall time. It needs no privilege, unlike perf. */
#define _GNU_SOURCE
#include <execinfo.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static void **stacks;
static int capacity, depth;
static volatile sig_atomic_t taken;
static timer_t timer;

static void take(int signal) {
  (void)signal;
  if (taken < capacity) backtrace(stacks + depth * taken++, depth);
}

/* Fills rows of `into`, innermost frame first. Returns 0 on success. */
int sampler_start(void **into, int rows, int columns, int interval_ns) {
  void *frame;
  backtrace(&frame, 1); /* The first call loads the unwinder, which a signal handler must not do. */
  stacks = into, capacity = rows, depth = columns, taken = 0;
  struct sigaction action = {.sa_handler = take, .sa_flags = SA_RESTART};
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMIN};
  event._sigev_un._tid = syscall(SYS_gettid);
  const struct itimerspec interval = {{0, interval_ns}, {0, interval_ns}};
  return sigaction(SIGRTMIN, &action, 0) || timer_create(CLOCK_MONOTONIC, &event, &timer) ||
         timer_settime(timer, 0, &interval, 0);
}

/* Returns the number of rows filled. */
int sampler_stop(void) {
  timer_delete(timer);
  return taken;
}
