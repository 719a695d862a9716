/* Builds relu_bwd -> wgrad from descriptors, saves it, lifts it back, and runs it. It is valid as C and as C++. */
#include <hipdnn_backend.h>
#include <stdio.h>
#include <stdlib.h>

typedef hipdnnBackendDescriptor_t Descriptor;

enum { X = 1, DY, ACTIVATION, MASKED, DW };

static const hipdnnDataType_t FLOAT = HIPDNN_DATA_FLOAT;

static void check(hipdnnStatus_t status) {
    if (status == HIPDNN_STATUS_SUCCESS) return;
    char message[HIPDNN_ERROR_STRING_MAX_LENGTH];
    hipdnnGetLastErrorString(message, sizeof message);
    fprintf(stderr, "%s: %s\n", hipdnnGetErrorString(status), message);
    exit(1);
}

#define SET(target, name, type, count, values) \
    check(hipdnnBackendSetAttribute(target, HIPDNN_ATTR_##name, HIPDNN_TYPE_##type, count, values))
#define GET(source, name, type, capacity, count, values) \
    check(hipdnnBackendGetAttribute(source, HIPDNN_ATTR_##name, HIPDNN_TYPE_##type, capacity, count, values))

static Descriptor create(hipdnnBackendDescriptorType_t type) {
    Descriptor descriptor;
    check(hipdnnBackendCreateDescriptor(type, &descriptor));
    return descriptor;
}

static void destroy(const Descriptor* descriptors, size_t count) {
    for (size_t i = 0; i < count; i++) check(hipdnnBackendDestroyDescriptor(descriptors[i]));
}

/* One channel of side x side floats. */
static Descriptor square(int64_t uid, int64_t side, bool is_virtual) {
    const int64_t dims[] = {1, 1, side, side}, strides[] = {side * side, side * side, side, 1};
    Descriptor tensor = create(HIPDNN_BACKEND_TENSOR_DESCRIPTOR);
    SET(tensor, TENSOR_UNIQUE_ID, INT64, 1, &uid);
    SET(tensor, TENSOR_DATA_TYPE, DATA_TYPE, 1, &FLOAT);
    SET(tensor, TENSOR_DIMENSIONS, INT64, 4, dims);
    SET(tensor, TENSOR_STRIDES, INT64, 4, strides);
    SET(tensor, TENSOR_IS_VIRTUAL, BOOLEAN, 1, &is_virtual);
    check(hipdnnBackendFinalize(tensor));
    return tensor;
}

static Descriptor build_graph(void) {
    Descriptor x = square(X, 3, false), dy = square(DY, 2, false), activation = square(ACTIVATION, 2, false);
    Descriptor masked = square(MASKED, 2, true), dw = square(DW, 2, false);

    const hipdnnPointwiseMode_t mode = HIPDNN_POINTWISE_RELU_BWD;
    Descriptor relu = create(HIPDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    SET(relu, OPERATION_POINTWISE_IN_0_EXT, BACKEND_DESCRIPTOR, 1, &dy);
    SET(relu, OPERATION_POINTWISE_IN_1_EXT, BACKEND_DESCRIPTOR, 1, &activation);
    SET(relu, OPERATION_POINTWISE_OUT_0_EXT, BACKEND_DESCRIPTOR, 1, &masked);
    SET(relu, POINTWISE_MODE, POINTWISE_MODE, 1, &mode);
    SET(relu, POINTWISE_MATH_PREC, DATA_TYPE, 1, &FLOAT);
    check(hipdnnBackendFinalize(relu));

    const int64_t zeros[] = {0, 0}, ones[] = {1, 1};
    const hipdnnConvolutionMode_t facing = HIPDNN_CROSS_CORRELATION;
    Descriptor wgrad = create(HIPDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR);
    SET(wgrad, OPERATION_CONVOLUTION_BWD_FILTER_X, BACKEND_DESCRIPTOR, 1, &x);
    SET(wgrad, OPERATION_CONVOLUTION_BWD_FILTER_DY, BACKEND_DESCRIPTOR, 1, &masked);
    SET(wgrad, OPERATION_CONVOLUTION_BWD_FILTER_DW, BACKEND_DESCRIPTOR, 1, &dw);
    SET(wgrad, CONVOLUTION_PRE_PADDINGS, INT64, 2, zeros);
    SET(wgrad, CONVOLUTION_POST_PADDINGS, INT64, 2, zeros);
    SET(wgrad, CONVOLUTION_FILTER_STRIDES, INT64, 2, ones);
    SET(wgrad, CONVOLUTION_DILATIONS, INT64, 2, ones);
    SET(wgrad, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1, &facing);
    SET(wgrad, CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &FLOAT);
    check(hipdnnBackendFinalize(wgrad));

    const Descriptor parts[] = {relu, wgrad, x, dy, activation, masked, dw};
    Descriptor graph = create(HIPDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    SET(graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 2, parts);
    destroy(parts, 7); /* the graph keeps what it needs */
    return graph;
}

static Descriptor save_and_load(Descriptor graph) {
    size_t size;
    check(hipdnnBackendGetSerializedBinaryGraph_ext(graph, 0, &size, NULL));
    uint8_t* bytes = (uint8_t*)malloc(size);
    check(hipdnnBackendGetSerializedBinaryGraph_ext(graph, size, &size, bytes));
    Descriptor loaded;
    check(hipdnnBackendCreateAndDeserializeGraph_ext(&loaded, bytes, size));
    free(bytes);
    return loaded;
}

/* Reads back which tensor the second operation takes its gradient from. */
static int64_t lift_gradient_uid(Descriptor graph) {
    Descriptor parts[3];
    int64_t uid;
    GET(graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 2, NULL, parts);
    GET(parts[1], OPERATION_CONVOLUTION_BWD_FILTER_DY, BACKEND_DESCRIPTOR, 1, NULL, &parts[2]);
    GET(parts[2], TENSOR_UNIQUE_ID, INT64, 1, NULL, &uid);
    destroy(parts, 3);
    return uid;
}

static Descriptor build_plan(hipdnnHandle_t handle, Descriptor graph) {
    SET(graph, OPERATIONGRAPH_HANDLE, HANDLE, 1, &handle);
    check(hipdnnBackendFinalize(graph));

    const hipdnnBackendHeurMode_t mode = HIPDNN_HEUR_MODE_FALLBACK;
    Descriptor heuristic = create(HIPDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    SET(heuristic, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &graph);
    SET(heuristic, ENGINEHEUR_MODE, HEUR_MODE, 1, &mode);
    check(hipdnnBackendFinalize(heuristic));

    int64_t engines;
    Descriptor config = create(HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    GET(heuristic, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 1, &engines, &config);
    if (engines == 0) check(HIPDNN_STATUS_NOT_SUPPORTED); /* the last error has each engine's reason */
    check(hipdnnBackendFinalize(config));

    Descriptor plan = create(HIPDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    SET(plan, EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, 1, &config);
    check(hipdnnBackendFinalize(plan));
    const Descriptor parts[] = {heuristic, config};
    destroy(parts, 2);
    return plan;
}

int main(void) {
    hipdnnHandle_t handle;
    check(hipdnnCreate(&handle));
    Descriptor built = build_graph(), graph = save_and_load(built), plan = build_plan(handle, graph);

    int64_t workspace_size;
    GET(plan, EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, NULL, &workspace_size);
    float x[] = {1, 2, 3, 4, 5, 6, 7, 8, 9}, dy[] = {1, 10, 100, 1000}, activation[] = {1, -1, 0, 2}, dw[4];
    const int64_t uids[] = {X, DY, ACTIVATION, DW};
    void *addresses[] = {x, dy, activation, dw}, *workspace = malloc((size_t)workspace_size);

    Descriptor pack = create(HIPDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    SET(pack, VARIANT_PACK_UNIQUE_IDS, INT64, 4, uids);
    SET(pack, VARIANT_PACK_DATA_POINTERS, VOID_PTR, 4, addresses);
    SET(pack, VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &workspace);
    check(hipdnnBackendFinalize(pack));
    check(hipdnnBackendExecute(handle, plan, pack));
    printf("dw = %g %g %g %g, from tensor %d\n", dw[0], dw[1], dw[2], dw[3], (int)lift_gradient_uid(graph));

    const Descriptor parts[] = {pack, plan, graph, built};
    destroy(parts, 4);
    free(workspace);
    check(hipdnnDestroy(handle));
    return 0;
}
