# `make` exports the kernels, builds main.c with them and runs it. `make OPENMP=` uses one thread.

PYTHON ?= $(firstword $(wildcard ../../.venv/bin/python) python3)
OPENMP ?= -fopenmp
CFLAGS ?= -std=c11 -O3 -Wall -Wextra -Werror

.PHONY: run clean

run: main
	./main

main: main.c generated/exported
	$(CC) $(CFLAGS) $(OPENMP) -Igenerated main.c generated/blur.c generated/pick.c -lm -o $@

generated/exported: export_kernels.py
	"$(PYTHON)" export_kernels.py generated
	touch $@

clean:
	rm -rf main generated
