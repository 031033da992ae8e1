/* Prints how many products of two bytes a second N threads can make at most: `peak_products N`.
   It runs the multiplier alone, with no load and no sum. Compile it with -march=native. */
#include <stdio.h>
#include <stdlib.h>
#include <omp.h>

#ifdef __AVX512VNNI__
#define MULTIPLY "vpdpbusd %zmm14, %zmm15, %zmm\\target"
#define PRODUCTS 64
#else
#define MULTIPLY "vpmaddubsw %ymm14, %ymm15, %ymm\\target"
#define PRODUCTS 32
#endif

int main(int count, char **arguments) {
    const int threads = count > 1 ? atoi(arguments[1]) : 1;
    const long turns = 10000000;
    double best = 0;
    for (int round = 0; round < 10; round++) {
        const double start = omp_get_wtime();
#pragma omp parallel num_threads(threads)
        for (long turn = 0; turn < turns; turn++) {
            /* Twelve targets, so that no instruction waits for another. */
            __asm__ volatile(".irp target,0,1,2,3,4,5,6,7,8,9,10,11\n" MULTIPLY "\n.endr");
        }
        const double rate = 12.0 * PRODUCTS * turns * threads / (omp_get_wtime() - start);
        best = rate > best ? rate : best;
    }
    printf("%.0f\n", best);
    return 0;
}
