// Preloaded into Python, this gives a CPU tensor what a GPU tensor has under memcheck: an overrun faults.
// Each tensor whose size is a whole number of pages gets an inaccessible page after it.
// At a crash it prints the function, and hands the real address to the stand-in sanitizer if that is running.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#define PAGE 4096
#define ARENA ((size_t)1 << 34)
#define TENSOR_ALIGNMENT 64
#define LARGEST (1 << 16)

void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *pointer);

static char *arena;
static size_t used;
// The size of the block that starts at each page.
static uint32_t sizes[ARENA / PAGE];

static int is_ours(char *address) { return arena && address >= arena && address < arena + ARENA; }

int posix_memalign(void **result, size_t alignment, size_t size) {
  if (!arena || alignment != TENSOR_ALIGNMENT || size == 0 || size % PAGE || size > LARGEST) {
    *result = __libc_memalign(alignment, size);
    return *result ? 0 : 12;
  }
  size_t start = __atomic_fetch_add(&used, size + 2 * PAGE, __ATOMIC_RELAXED);
  sizes[start / PAGE] = size;
  *result = arena + start;
  return mprotect(*result, size, PROT_READ | PROT_WRITE);
}

void free(void *pointer) {
  if (!is_ours(pointer)) {
    __libc_free(pointer);
    return;
  }
  size_t size = sizes[((char *)pointer - arena) / PAGE];
  mmap(pointer, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}

static void *instruction(ucontext_t *context) {
#ifdef __aarch64__
  return (void *)context->uc_mcontext.pc;
#else
  return (void *)context->uc_mcontext.gregs[REG_RIP];
#endif
}

static void crashed(int number, siginfo_t *info, void *context) {
  Dl_info place = {0};
  dladdr(instruction(context), &place);
  const char *function = getenv("GUARD_PAGES_KERNEL") ?: place.dli_sname ?: "unknown";
  char *address = info->si_addr;
  fprintf(stderr, "crashed in %s at %p\n", function, address);
  if (is_ours(address) && getenv("STAND_IN_RECORDS")) {
    size_t page = (address - arena) / PAGE;
    while (page > 0 && sizes[page] == 0) page--;
    char command[256];
    snprintf(command, sizeof command, "STAND_IN_ACCESS='%p %p %u' gpu fault %s", address, arena + page * PAGE,
             sizes[page], function);
    if (system(command) != 0) fprintf(stderr, "failed: %s\n", command);
  }
  raise(number);
}

__attribute__((constructor)) static void start(void) {
  void *reserved = mmap(NULL, ARENA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  arena = reserved == MAP_FAILED ? NULL : reserved;
  struct sigaction action = {.sa_sigaction = crashed, .sa_flags = SA_SIGINFO | SA_RESETHAND};
  sigaction(SIGSEGV, &action, NULL);
}
