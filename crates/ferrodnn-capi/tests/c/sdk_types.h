/* Stands in for the headers of hipDNN's SDKs, which define some of the backend's types under the same guards. */
#include <stdint.h>

#ifndef HIPDNN_CALLBACK_TYPES_DEFINED
#define HIPDNN_CALLBACK_TYPES_DEFINED
typedef enum { HIPDNN_SEV_INFO, HIPDNN_SEV_OFF = 4 } hipdnnSeverity_t;
typedef void* hipdnnUserLogCallbackHandle_t;
typedef void (*hipdnnCallback_t)(hipdnnSeverity_t, const char*);
typedef void (*hipdnnUserLogCallback_t)(void*, hipdnnSeverity_t, const char*);
#endif

#ifndef HIPDNN_BEHAVIOR_NOTE_TYPES_DEFINED
#define HIPDNN_BEHAVIOR_NOTE_TYPES_DEFINED
typedef int32_t hipdnnBackendBehaviorNote_t;
enum { HIPDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION, HIPDNN_BEHAVIOR_NOTE_TYPE_COUNT = 5 };
#endif
