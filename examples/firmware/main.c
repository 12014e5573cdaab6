/* Runs the model on a known input, and checks every byte of its answer. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "known_answer.h"
#include "model.h"

static int8_t arena[MODEL_ARENA_BYTES] __attribute__((aligned(16)));

static int wrong_bytes(void)
{
    for (int index = 0; index < MODEL_INPUTS; index++) {
        memcpy(model_input(arena, index), known_inputs[index].values, known_inputs[index].bytes);
    }
    model_run(arena);

    int wrong = 0;
    for (int index = 0; index < MODEL_OUTPUTS; index++) {
        const int8_t *output = model_output(arena, index);
        for (size_t at = 0; at < known_outputs[index].bytes; at++) {
            wrong += output[at] != known_outputs[index].values[at];
        }
    }
    return wrong;
}

int main(void)
{
    const int wrong = wrong_bytes();
    if (wrong) {
        printf("self-test FAILED: %d wrong bytes\n", wrong);
        return EXIT_FAILURE;
    }
    printf("self-test passed in an arena of %d bytes\n", MODEL_ARENA_BYTES);
    return EXIT_SUCCESS;
}
