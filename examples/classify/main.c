/* Names what a picture shows. usage: classify WEIGHTS LABELS PICTURE.ppm */

#define _POSIX_C_SOURCE 200809L

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

enum { SIDE = 224, CLASSES = 1000, LONGEST_SIDE = 1 << 15 };

static void fail(const char *subject, const char *cause) {
  fprintf(stderr, "%s: %s\n", subject, cause);
  exit(1);
}

/* A mapped file takes memory only for the pages that the kernel reads. */
static const void *map_weights(const char *path) {
  int file = open(path, O_RDONLY);
  if (file < 0 || lseek(file, 0, SEEK_END) != model_WEIGHT_BYTES)
    fail(path, "these are not the weights that were exported with model.c");
  const void *weights = mmap(NULL, model_WEIGHT_BYTES, PROT_READ, MAP_PRIVATE, file, 0);
  if (weights == MAP_FAILED) fail(path, "it cannot be mapped into memory");
  return weights;
}

/* The middle square of a binary PPM, with each block of pixels averaged and normalised. */
static void read_picture(const char *path, float image[3][SIDE][SIDE]) {
  static const float mean[] = {0.485f, 0.456f, 0.406f}, spread[] = {0.229f, 0.224f, 0.225f};
  FILE *file = fopen(path, "rb");
  int width, height, white;
  if (!file || fscanf(file, "P6 %5d %5d %3d", &width, &height, &white) != 3 || white != 255)
    fail(path, "it is not a binary PPM with 8 bits for each colour");
  int side = width < height ? width : height;
  if (side < SIDE || width > LONGEST_SIDE || height > LONGEST_SIDE)
    fail(path, "each side must have from 224 to 32,768 pixels");
  unsigned char(*pixels)[width][3] = malloc(height * sizeof *pixels);
  if (!pixels || fgetc(file) == EOF || fread(pixels, sizeof *pixels, height, file) != (size_t)height)
    fail(path, "its pixels cannot be read");

  int top = (height - side) / 2, left = (width - side) / 2, block = side / SIDE;
  for (int c = 0; c < 3; ++c)
    for (int y = 0; y < SIDE; ++y)
      for (int x = 0; x < SIDE; ++x) {
        float total = 0;
        for (int i = 0; i < block * block; ++i)
          total += pixels[top + y * side / SIDE + i / block][left + x * side / SIDE + i % block][c];
        image[c][y][x] = (total / (block * block * white) - mean[c]) / spread[c];
      }
  free(pixels);
  fclose(file);
}

int main(int count, char **arguments) {
  static float image[3][SIDE][SIDE], scores[CLASSES];
  if (count != 4) fail("usage", "classify WEIGHTS LABELS PICTURE.ppm");
  read_picture(arguments[3], image);
  if (model(&image[0][0][0], scores, map_weights(arguments[1])))
    fail("model", "there is not enough memory");

  int best = 0;
  float odds = 0;
  for (int i = 0; i < CLASSES; ++i) best = scores[i] > scores[best] ? i : best;
  for (int i = 0; i < CLASSES; ++i) odds += expf(scores[i] - scores[best]);

  char label[256];
  FILE *labels = fopen(arguments[2], "r");
  for (int i = 0; i <= best; ++i)
    if (!labels || !fgets(label, sizeof label, labels)) fail(arguments[2], "it has too few lines");
  printf("%.0f%% %s", 100 / odds, label);
}
