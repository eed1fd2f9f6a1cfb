# `make` compiles a pretrained ResNet-18 to C, builds main.c with it, and classifies a picture.
# `make PICTURE=mine.ppm` takes yours. `make aarch64` cross-compiles, and runs under qemu.
# Only the first step needs Python.

BIN := ../../.venv/bin
PICTURE ?= generated/sample.ppm
CFLAGS ?= -std=c11 -O3 -Wall -Wextra -Werror

.PHONY: native aarch64 clean
.SECONDARY:

native: generated/native/classify
	$< $(<D)/model.weights generated/labels.txt "$(PICTURE)"

aarch64: generated/neon/classify
	qemu-aarch64 $< $(<D)/model.weights generated/labels.txt "$(PICTURE)"

generated/native/classify: main.c generated/native/model.c
	$(CC) $(CFLAGS) -march=native -fopenmp -I$(@D) $^ -lm -o $@

generated/neon/classify: main.c generated/neon/model.c
	aarch64-linux-gnu-gcc $(CFLAGS) -static -I$(@D) $^ -lm -o $@

generated/%/model.c: generated/resnet18.onnx
	$(BIN)/tensorexpr compile $< --size batch=1 --target $* -o $(@D)

generated/resnet18.onnx: resnet.py
	$(MAKE) -C ../.. .venv/.models
	$(BIN)/python resnet.py generated

clean:
	rm -rf generated
