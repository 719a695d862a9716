/* What one call of hipDNN's frontend costs on a tiny graph: create, fill, execute and destroy a variant pack.
 *
 *     cc -O2 -Iinclude bench/dispatch.c -Ltarget/release -lhipdnn_backend -o target/dispatch
 *     LD_LIBRARY_PATH=target/release target/dispatch
 */
#include <time.h>

#include "../crates/ferrodnn-capi/tests/c/frontend.h"

static int by_value(const void* a, const void* b) {
    double difference = *(const double*)a - *(const double*)b;
    return (difference > 0) - (difference < 0);
}

int main(void) {
    enum { ROUNDS = 101, CALLS = 50000 };
    OK(hipdnnCreate(&handle));
    D plan = plan_of(open_config(engine_named(difference(false), "cpu")));
    workspace = malloc(1 << 20);
    double micros[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        clock_t start = clock();
        for (int call = 0; call < CALLS; call++) {
            OK(execute(plan, open_pack()));
            OK(hipdnnBackendDestroyDescriptor(kept[--kept_count]));
        }
        micros[round] = (double)(clock() - start) / CLOCKS_PER_SEC / CALLS * 1e6;
    }
    qsort(micros, ROUNDS, sizeof *micros, by_value);
    printf("median %.2f us, from %.2f to %.2f\n", micros[ROUNDS / 2], micros[0], micros[ROUNDS - 1]);
    return 0;
}
