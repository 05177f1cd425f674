/* Classifies a digit that is drawn below. */
#include <string.h>

#include "board.h"
#include "digits.h"

static const char shades[] = " .+#";

static const char picture[DIGITS_INPUT_0_ELEMENTS + 1] = " +####+ "
                                                         "     #+ "
                                                         "    +#  "
                                                         "  +###+ "
                                                         "   +#.  "
                                                         "   #+   "
                                                         "  +#    "
                                                         "  #+    ";

static unsigned char arena[DIGITS_ARENA_BYTES] __attribute__((aligned(16)));

int main(void) {
  digits_reset(arena);

  DIGITS_INPUT_0_TYPE *pixels = digits_input(arena, 0);
  for (int i = 0; i < DIGITS_INPUT_0_ELEMENTS; i++) {
    /* The input's 256 steps reach from black at its zero point to white. */
    const int shade = (int)(strchr(shades, picture[i]) - shades);
    pixels[i] = (DIGITS_INPUT_0_TYPE)(DIGITS_INPUT_0_ZERO_POINT + 85 * shade);
  }

  const int status = digits_run(arena);
  if (status != DIGITS_OK) return status;

  const DIGITS_OUTPUT_0_TYPE *scores = digits_output(arena, 0);
  int best = 0;
  for (int digit = 1; digit < DIGITS_OUTPUT_0_ELEMENTS; digit++) {
    if (scores[digit] > scores[best]) best = digit;
  }

  char answer[] = "This is a ?.\n";
  *strchr(answer, '?') = (char)('0' + best);
  board_write(answer, strlen(answer));
  return 0;
}
