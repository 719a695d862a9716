/* What one call of hipDNN's frontend costs on a tiny graph: create, fill, execute and destroy a variant pack.
 *
 *     cc -O2 -Iinclude bench/dispatch.c -Ltarget/release -lhipdnn_backend -o target/dispatch
 *     LD_LIBRARY_PATH=target/release target/dispatch
 */
#include <time.h>

#include "../crates/ferrodnn-capi/tests/c/frontend.h"

int main(void) {
    enum { CALLS = 1000000 };
    OK(hipdnnCreate(&handle));
    D plan = plan_of(open_config(engine_named(difference(false), "cpu")));
    workspace = malloc(1 << 20);
    clock_t start = clock();
    for (int call = 0; call < CALLS; call++) {
        OK(execute(plan, open_pack()));
        OK(hipdnnBackendDestroyDescriptor(kept[--kept_count]));
    }
    printf("%.3f us\n", (double)(clock() - start) / CLOCKS_PER_SEC / CALLS * 1e6);
    return 0;
}
