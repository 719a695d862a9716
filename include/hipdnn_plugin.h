/* hipDNN's plugin interface, as ferrodnn loads it. A plugin defines these functions; docs/plugins.md says which. */
#ifndef HIPDNN_PLUGIN_H
#define HIPDNN_PLUGIN_H

#include "hipdnn_backend.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    HIPDNN_PLUGIN_STATUS_SUCCESS = 0,
    HIPDNN_PLUGIN_STATUS_BAD_PARAM = 1,
    HIPDNN_PLUGIN_STATUS_INVALID_VALUE = 2,
    HIPDNN_PLUGIN_STATUS_INTERNAL_ERROR = 3,
    HIPDNN_PLUGIN_STATUS_ALLOC_FAILED = 4,
    HIPDNN_PLUGIN_STATUS_NOT_APPLICABLE = 5,
    HIPDNN_PLUGIN_STATUS_NOT_INITIALIZED = 6
} hipdnnPluginStatus_t;

typedef enum {
    HIPDNN_PLUGIN_TYPE_UNSPECIFIED = 0,
    HIPDNN_PLUGIN_TYPE_ENGINE = 1,
    HIPDNN_PLUGIN_TYPE_HEURISTIC = 2
} hipdnnPluginType_t;

/* A FlatBuffer. What the host passes is only valid during the call. */
typedef struct {
    const void* ptr;
    size_t size;
} hipdnnPluginConstData_t;

typedef struct {
    int64_t uid;
    void* ptr;
} hipdnnPluginDeviceBuffer_t;

/* The plugin defines these structs. */
typedef struct HipdnnEnginePluginHandle* hipdnnEnginePluginHandle_t;
typedef struct HipdnnEnginePluginExecutionContext* hipdnnEnginePluginExecutionContext_t;
typedef struct HipdnnHeuristicHandle* hipdnnHeuristicHandle_t;
typedef struct HipdnnHeuristicPolicyDescriptor* hipdnnHeuristicPolicyDescriptor_t;

/* Every plugin. */
hipdnnPluginStatus_t hipdnnPluginGetName(const char** name);
hipdnnPluginStatus_t hipdnnPluginGetVersion(const char** version);
hipdnnPluginStatus_t hipdnnPluginGetType(hipdnnPluginType_t* type);
void hipdnnPluginGetLastErrorString(const char** message);
/* Optional. The devices are "cpu", "cuda" and "hip" with commas between them; without the function, "hip". */
hipdnnPluginStatus_t hipdnnPluginGetApiVersion(const char** version);
hipdnnPluginStatus_t hipdnnPluginSetLoggingCallback(hipdnnCallback_t callback);
hipdnnPluginStatus_t hipdnnPluginSetLogLevel(hipdnnSeverity_t level);
hipdnnPluginStatus_t ferrodnnPluginDevices(const char** devices);

/* Engine plugins. An id is the 64-bit FNV-1a hash of the engine's name. */
hipdnnPluginStatus_t hipdnnEnginePluginGetAllEngineIds(int64_t* ids, uint32_t capacity, uint32_t* count);
hipdnnPluginStatus_t hipdnnEnginePluginCreate(hipdnnEnginePluginHandle_t* handle);
hipdnnPluginStatus_t hipdnnEnginePluginDestroy(hipdnnEnginePluginHandle_t handle);
hipdnnPluginStatus_t hipdnnEnginePluginSetStream(hipdnnEnginePluginHandle_t handle, hipStream_t stream);
hipdnnPluginStatus_t hipdnnEnginePluginGetApplicableEngineIds(hipdnnEnginePluginHandle_t handle,
                                                              const hipdnnPluginConstData_t* graph, int64_t* ids,
                                                              uint32_t capacity, uint32_t* count);
hipdnnPluginStatus_t hipdnnEnginePluginGetEngineDetails(hipdnnEnginePluginHandle_t handle, int64_t id,
                                                        const hipdnnPluginConstData_t* graph,
                                                        hipdnnPluginConstData_t* details);
hipdnnPluginStatus_t hipdnnEnginePluginDestroyEngineDetails(hipdnnEnginePluginHandle_t handle,
                                                            hipdnnPluginConstData_t* details);
hipdnnPluginStatus_t hipdnnEnginePluginGetWorkspaceSize(hipdnnEnginePluginHandle_t handle,
                                                        const hipdnnPluginConstData_t* config,
                                                        const hipdnnPluginConstData_t* graph, size_t* size);
hipdnnPluginStatus_t hipdnnEnginePluginCreateExecutionContext(hipdnnEnginePluginHandle_t handle,
                                                              const hipdnnPluginConstData_t* config,
                                                              const hipdnnPluginConstData_t* graph,
                                                              hipdnnEnginePluginExecutionContext_t* context);
hipdnnPluginStatus_t hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t context, size_t* size);
hipdnnPluginStatus_t hipdnnEnginePluginDestroyExecutionContext(hipdnnEnginePluginHandle_t handle,
                                                               hipdnnEnginePluginExecutionContext_t context);
hipdnnPluginStatus_t hipdnnEnginePluginExecuteOpGraph(hipdnnEnginePluginHandle_t handle,
                                                      hipdnnEnginePluginExecutionContext_t context, void* workspace,
                                                      const hipdnnPluginDeviceBuffer_t* buffers, uint32_t count);
/* Optional. */
hipdnnPluginStatus_t hipdnnEnginePluginGetEngineName(int64_t id, const char** name);
hipdnnPluginStatus_t hipdnnEnginePluginExecuteOpGraphWithOverrides(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t context, void* workspace,
    const hipdnnPluginDeviceBuffer_t* buffers, uint32_t count, uint32_t overrides, const int64_t* uids,
    const uint32_t* ranks, const int64_t* const* shapes, const int64_t* const* strides);
/* Optional, but all three or none. */
hipdnnPluginStatus_t hipdnnEnginePluginSerializeExecutionContext(hipdnnEnginePluginHandle_t handle,
                                                                 hipdnnEnginePluginExecutionContext_t context,
                                                                 hipdnnPluginConstData_t* bytes);
hipdnnPluginStatus_t hipdnnEnginePluginDestroySerializedExecutionContext(hipdnnEnginePluginHandle_t handle,
                                                                         hipdnnPluginConstData_t* bytes);
hipdnnPluginStatus_t hipdnnEnginePluginCreateExecutionContextFromSerialized(
    hipdnnEnginePluginHandle_t handle, const hipdnnPluginConstData_t* bytes,
    hipdnnEnginePluginExecutionContext_t* context);

/* Heuristic plugins. */
hipdnnPluginStatus_t hipdnnHeuristicPluginGetAllPolicyIds(int64_t* ids, uint32_t capacity, uint32_t* count);
hipdnnPluginStatus_t hipdnnHeuristicPluginGetPolicyName(int64_t id, const char** name);
hipdnnPluginStatus_t hipdnnHeuristicHandleCreate(hipdnnHeuristicHandle_t* handle);
hipdnnPluginStatus_t hipdnnHeuristicHandleDestroy(hipdnnHeuristicHandle_t handle);
hipdnnPluginStatus_t hipdnnHeuristicHandleSetDeviceProperties(hipdnnHeuristicHandle_t handle,
                                                              const hipdnnPluginConstData_t* properties);
hipdnnPluginStatus_t hipdnnHeuristicPolicyDescriptorCreate(hipdnnHeuristicHandle_t handle, int64_t id,
                                                           hipdnnHeuristicPolicyDescriptor_t* policy);
hipdnnPluginStatus_t hipdnnHeuristicPolicyDescriptorDestroy(hipdnnHeuristicPolicyDescriptor_t policy);
hipdnnPluginStatus_t hipdnnHeuristicPolicySetEngineIds(hipdnnHeuristicPolicyDescriptor_t policy, const int64_t* ids,
                                                       size_t count);
hipdnnPluginStatus_t hipdnnHeuristicPolicySetSerializedGraph(hipdnnHeuristicPolicyDescriptor_t policy,
                                                             const hipdnnPluginConstData_t* graph);
hipdnnPluginStatus_t hipdnnHeuristicPolicyFinalize(hipdnnHeuristicPolicyDescriptor_t policy, int32_t* applied);
hipdnnPluginStatus_t hipdnnHeuristicPolicyGetSortedEngineIds(hipdnnHeuristicPolicyDescriptor_t policy, int64_t* ids,
                                                             size_t* count);

#ifdef __cplusplus
}
#endif

#endif
