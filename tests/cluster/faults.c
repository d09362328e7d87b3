// Loaded with LD_PRELOAD, it gives a process a failing disk or a wrong clock. The test sets the dials in the file $FAULTS.
// If $POWER_CAN_FAIL is set, FILE.unsynced keeps what each write to FILE has replaced since its last sync.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

enum { FULL, FAIL_SYNC, SECONDS_AHEAD, DIE_AT, DIALS };

static int64_t unset[DIALS], *dials = unset;

__attribute__((constructor)) static void map_dials(void) {
  int file = open(getenv("FAULTS"), O_RDWR | O_CLOEXEC);
  void *mapped = mmap(NULL, sizeof unset, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped != MAP_FAILED) dials = mapped;
  close(file);
}

// A moment at which the process can be killed: before each write, and before and after each sync.
static void point(void) {
  if (dials[DIE_AT] > 0 && __atomic_sub_fetch(&dials[DIE_AT], 1, __ATOMIC_SEQ_CST) == 0) raise(SIGKILL);
}

#define SUFFIX ".unsynced"

static int find_journal(int file, char path[PATH_MAX]) {
  char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  ssize_t length = getenv("POWER_CAN_FAIL") ? readlink(link, path, PATH_MAX - sizeof SUFFIX) : -1;
  if (length > 0) strcpy(path + length, SUFFIX);
  return length > 0;
}

// An entry is the offset and the length, and then the old bytes, which are zeros past the file's end.
static void remember(int file, size_t count, off_t at) {
  char path[PATH_MAX];
  if (!find_journal(file, path)) return;
  size_t size = 2 * sizeof(int64_t) + count;
  int64_t *entry = calloc(1, size);
  entry[0] = at;
  entry[1] = count;
  int journal = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  if (pread(file, entry + 2, count, at) < 0 || write(journal, entry, size) != (ssize_t)size) abort();
  close(journal);
  free(entry);
}

static void forget(int file) {
  char path[PATH_MAX];
  if (find_journal(file, path)) unlink(path);
}

#define REAL(name) \
  static __typeof__(name) *real; \
  if (!real) real = dlsym(RTLD_NEXT, #name)

#define WRITE(name) \
  ssize_t name(int file, const void *bytes, size_t count, off_t at) { \
    REAL(name); \
    point(); \
    if (dials[FULL]) return errno = ENOSPC, -1; \
    remember(file, count, at); \
    return real(file, bytes, count, at); \
  }

#define SYNC(name) \
  int name(int file) { \
    REAL(name); \
    point(); \
    int status = dials[FAIL_SYNC] ? (errno = EIO, -1) : real(file); \
    if (status == 0) forget(file); \
    point(); \
    return status; \
  }

WRITE(pwrite)
WRITE(pwrite64)
SYNC(fsync)
SYNC(fdatasync)

int clock_gettime(clockid_t clock, struct timespec *now) {
  REAL(clock_gettime);
  int status = real(clock, now);
  if (clock == CLOCK_REALTIME) now->tv_sec += dials[SECONDS_AHEAD];
  return status;
}

int gettimeofday(struct timeval *now, void *zone) {
  REAL(gettimeofday);
  int status = real(now, zone);
  now->tv_sec += dials[SECONDS_AHEAD];
  return status;
}

time_t time(time_t *also) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  if (also) *also = now.tv_sec;
  return now.tv_sec;
}
