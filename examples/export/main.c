/* Calls two exported kernels. It needs neither Python nor tensorexpr. */

#include <math.h>
#include <stdio.h>

#include "blur.h"
#include "pick.h"

enum { HEIGHT = 40, WIDTH = 27 };

static float image[HEIGHT][WIDTH], blurred[HEIGHT - 2][WIDTH - 2], picked[2][WIDTH];

static int fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  return 1;
}

int main(void) {
  for (int y = 0; y < HEIGHT; ++y)
    for (int x = 0; x < WIDTH; ++x) image[y][x] = (float)(100 * y + x);

  /* The blur of a ramp is its centre. */
  if (blur(&image[0][0], &blurred[0][0], HEIGHT, WIDTH) != 0) return fail("blur failed");
  for (int y = 0; y < HEIGHT - 2; ++y)
    for (int x = 0; x < WIDTH - 2; ++x)
      if (fabsf(blurred[y][x] - image[y + 1][x + 1]) > 1e-3f) return fail("blur is wrong");
  printf("blurred[3][4] = %g\n", blurred[3][4]);

  int32_t chosen[2] = {7, 0};
  if (pick(&image[0][0], chosen, &picked[0][0], HEIGHT, WIDTH, 2) != 0) return fail("pick failed");
  printf("picked[0][5] = %g\n", picked[0][5]);

  chosen[1] = HEIGHT;
  if (pick(&image[0][0], chosen, &picked[0][0], HEIGHT, WIDTH, 2) == 0)
    return fail("pick took a row that does not exist");
  printf("pick refused row %d\n", HEIGHT);
  return 0;
}
