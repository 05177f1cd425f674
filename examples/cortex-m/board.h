/* All that a program needs of its board. */
#ifndef BOARD_H
#define BOARD_H

#include <stddef.h>

/* Writes to the standard output of the debugger or the emulator. */
void board_write(const void *bytes, size_t count);

#endif
