/* Runs the model on each arena that it reads, and writes the arena back. */
#define _POSIX_C_SOURCE 200112L
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

int main(void)
{
    void *arena;
    if (posix_memalign(&arena, 16, MODEL_ARENA_BYTES)) return 1;
    while (fread(arena, MODEL_ARENA_BYTES, 1, stdin) == 1) {
        model_run(arena);
        fwrite(arena, MODEL_ARENA_BYTES, 1, stdout);
    }
    free(arena);
    return 0;
}
