/* Prints how many bytes a second N threads can read from main memory: `stream_memory N`. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <omp.h>

int main(int count, char **arguments) {
    const size_t words = (size_t)64 << 20;
    const int threads = count > 1 ? atoi(arguments[1]) : 1;
    uint64_t *memory = malloc(words * sizeof *memory);
    memset(memory, 1, words * sizeof *memory);
    double best = 0;
    uint64_t sum = 0;
    for (int round = 0; round < 10; round++) {
        const double start = omp_get_wtime();
#pragma omp parallel for num_threads(threads) reduction(+ : sum)
        for (size_t line = 0; line < words; line += 8) {
            /* Like the kernels, it asks for each cache line a page ahead. */
            __builtin_prefetch(memory + line + 512);
            sum += memory[line];
        }
        const double rate = words * sizeof *memory / (omp_get_wtime() - start);
        best = rate > best ? rate : best;
    }
    printf("%.0f\n", best);
    return sum == 0;
}
