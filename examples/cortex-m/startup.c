/* Starts a Cortex-M, runs main, and hands its output and its status to the host by semihosting. */
#include <stdint.h>
#include <string.h>

#include "board.h"

/* From link.ld. */
extern char data_image[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];

int main(void);

#define CONFIGURATION_AND_CONTROL (*(volatile uint32_t *)0xE000ED14u)
#define TRAP_UNALIGNED_ACCESS (1u << 3)
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88u)
#define FLOATS_AND_VECTORS (0xFu << 20)

enum request { OPEN = 0x01, WRITE = 0x05, EXIT = 0x20 };
enum { FOR_WRITING = 4, APPLICATION_EXIT = 0x20026, FAULT_STATUS = 70 };

static uintptr_t ask_host(enum request request, const uintptr_t *arguments) {
  uintptr_t answer;
  __asm__ volatile("mov r0, %1\n mov r1, %2\n bkpt 0xab\n mov %0, r0"
                   : "=r"(answer)
                   : "r"(request), "r"(arguments)
                   : "r0", "r1", "memory");
  return answer;
}

static uintptr_t console;

void board_write(const void *bytes, size_t count) {
  ask_host(WRITE, (const uintptr_t[]){console, (uintptr_t)bytes, count});
}

static void stop(int status) {
  for (;;) ask_host(EXIT, (const uintptr_t[]){APPLICATION_EXIT, (uintptr_t)status});
}

static void on_fault(void) { stop(FAULT_STATUS); }

void on_reset(void) {
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
  COPROCESSOR_ACCESS |= FLOATS_AND_VECTORS;
  __asm__ volatile("dsb\n isb" ::: "memory");
#endif
#ifndef __ARM_FEATURE_UNALIGNED
  /* Code for an M0 must fault on a larger core wherever it would on an M0. */
  CONFIGURATION_AND_CONTROL |= TRAP_UNALIGNED_ACCESS;
#endif
  memcpy(data_start, data_image, (size_t)(data_end - data_start));
  memset(bss_start, 0, (size_t)(bss_end - bss_start));
  console = ask_host(OPEN, (const uintptr_t[]){(uintptr_t)":tt", FOR_WRITING, 3});
  stop(main());
}

/* Every fault that is not enabled by itself becomes a hard fault. */
__attribute__((section(".vectors"), used)) static const struct {
  void *stack;
  void (*reset)(void), (*non_maskable_interrupt)(void), (*hard_fault)(void);
} vectors = {stack_top, on_reset, on_fault, on_fault};
