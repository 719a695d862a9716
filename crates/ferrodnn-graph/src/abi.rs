//! The numbers of hipDNN's C API that no declaration supplies.

use std::ffi::CStr;

/// The version of hipDNN's backend that we implement. Its frontend wants letters and digits after the third dot.
pub const VERSION: &CStr = c"0.4.0.ferrodnn";

/// A name with its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Constant {
    /// The name.
    pub name: &'static str,
    /// The number.
    pub value: i32,
}

macro_rules! c_enums {
    ($(mod $module:ident: $c_type:ident, $prefix:literal { $($name:ident = $value:literal,)* })*) => {
        $(
            #[doc = concat!("Members of `", stringify!($c_type), "`, without their prefix `", $prefix, "`.")]
            pub mod $module {
                $(#[doc = concat!("`", $prefix, stringify!($name), "`")] pub const $name: i32 = $value;)*

                /// All of the above, with their full names.
                pub const ALL: &[super::Constant] =
                    &[$(super::Constant { name: concat!($prefix, stringify!($name)), value: $value }),*];
            }
        )*

        /// Each C type with the members that are listed here.
        pub const ENUMS: &[(&str, &[Constant])] = &[$((stringify!($c_type), $module::ALL)),*];
    };
}

c_enums! {
    mod status: hipdnnStatus_t, "HIPDNN_STATUS_" {
        SUCCESS = 0,
        NOT_INITIALIZED = 1,
        BAD_PARAM = 2,
        BAD_PARAM_NULL_POINTER = 3,
        BAD_PARAM_NOT_FINALIZED = 4,
        BAD_PARAM_OUT_OF_BOUND = 5,
        BAD_PARAM_SIZE_INSUFFICIENT = 6,
        BAD_PARAM_STREAM_MISMATCH = 7,
        NOT_SUPPORTED = 8,
        INTERNAL_ERROR = 9,
        ALLOC_FAILED = 10,
        INTERNAL_ERROR_HOST_ALLOCATION_FAILED = 11,
        INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED = 12,
        EXECUTION_FAILED = 13,
        PLUGIN_ERROR = 14,
        VERSION_MISMATCH = 15,
    }
    mod kind: hipdnnBackendDescriptorType_t, "HIPDNN_" {
        INVALID_TYPE_EXT = 0,
        BACKEND_ENGINE_DESCRIPTOR = 1,
        BACKEND_ENGINECFG_DESCRIPTOR = 2,
        BACKEND_ENGINEHEUR_DESCRIPTOR = 3,
        BACKEND_EXECUTION_PLAN_DESCRIPTOR = 4,
        BACKEND_INTERMEDIATE_INFO_DESCRIPTOR = 5,
        BACKEND_KNOB_CHOICE_DESCRIPTOR = 6,
        BACKEND_KNOB_INFO_DESCRIPTOR = 7,
        BACKEND_LAYOUT_INFO_DESCRIPTOR = 8,
        BACKEND_OPERATION_GEN_STATS_DESCRIPTOR = 9,
        BACKEND_OPERATIONGRAPH_DESCRIPTOR = 10,
        BACKEND_VARIANT_PACK_DESCRIPTOR = 11,
        BACKEND_KERNEL_CACHE_DESCRIPTOR = 12,
        BACKEND_OPERATION_PAGED_CACHE_LOAD_DESCRIPTOR = 13,
        BACKEND_TENSOR_DESCRIPTOR = 14,
        BACKEND_PROFILING_CONTROL_EXT = 34,
    }
    mod attribute: hipdnnBackendAttributeName_t, "HIPDNN_ATTR_" {
        ENGINEHEUR_MODE = 100,
        ENGINEHEUR_OPERATION_GRAPH = 101,
        ENGINEHEUR_RESULTS = 102,
        ENGINEHEUR_SM_COUNT_TARGET = 103,
        ENGINEHEUR_DEVICEPROP = 104,
        ENGINEHEUR_FIND_FIRST_EXT = 105,
        ENGINEHEUR_POLICY_ORDER_EXT = 106,
        ENGINECFG_ENGINE = 200,
        ENGINECFG_INTERMEDIATE_INFO = 201,
        ENGINECFG_KNOB_CHOICES = 202,
        ENGINECFG_WORKSPACE_SIZE = 203,
        EXECUTION_PLAN_HANDLE = 300,
        EXECUTION_PLAN_ENGINE_CONFIG = 301,
        EXECUTION_PLAN_WORKSPACE_SIZE = 302,
        EXECUTION_PLAN_COMPUTED_INTERMEDIATE_UIDS = 303,
        EXECUTION_PLAN_RUN_ONLY_INTERMEDIATE_UIDS = 304,
        EXECUTION_PLAN_JSON_REPRESENTATION = 305,
        EXECUTION_PLAN_KERNEL_CACHE = 306,
        EXECUTION_PLAN_DEVICEPROP = 307,
        EXECUTION_PLAN_TENSOR_UIDS_EXT = 308,
        EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT = 309,
        EXECUTION_PLAN_IS_OVERRIDE_SHAPE_ENABLED_EXT = 310,
        INTERMEDIATE_INFO_UNIQUE_ID = 400,
        INTERMEDIATE_INFO_SIZE = 401,
        INTERMEDIATE_INFO_DEPENDENT_DATA_UIDS = 402,
        INTERMEDIATE_INFO_DEPENDENT_ATTRIBUTES = 403,
        KNOB_CHOICE_KNOB_TYPE = 500,
        KNOB_CHOICE_KNOB_VALUE = 501,
        OPERATIONGRAPH_HANDLE = 600,
        OPERATIONGRAPH_OPS = 601,
        OPERATIONGRAPH_ENGINE_GLOBAL_COUNT = 602,
        OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED = 603,
        VARIANT_PACK_UNIQUE_IDS = 700,
        VARIANT_PACK_DATA_POINTERS = 701,
        VARIANT_PACK_INTERMEDIATES = 702,
        VARIANT_PACK_WORKSPACE = 703,
        VARIANT_PACK_OVERRIDE_UNIQUE_IDS_EXT = 704,
        VARIANT_PACK_OVERRIDE_SHAPES_EXT = 705,
        VARIANT_PACK_OVERRIDE_STRIDES_EXT = 706,
        VARIANT_PACK_OVERRIDE_LENGTHS_EXT = 707,
        LAYOUT_INFO_TENSOR_UID = 800,
        LAYOUT_INFO_TYPES = 801,
        KNOB_INFO_TYPE = 900,
        KNOB_INFO_MAXIMUM_VALUE = 901,
        KNOB_INFO_MINIMUM_VALUE = 902,
        KNOB_INFO_STRIDE = 903,
        KNOB_INFO_DESCRIPTION = 904,
        KNOB_INFO_DEFAULT_VALUE = 905,
        KNOB_INFO_DEPRECATED = 906,
        KNOB_INFO_VALID_VALUES_INT = 907,
        KNOB_INFO_VALID_VALUES_STRING = 908,
        KNOB_INFO_STRING_MAX_LENGTH = 909,
        KNOB_INFO_DEFAULT_VALUE_TYPE = 910,
        ENGINE_OPERATION_GRAPH = 1000,
        ENGINE_GLOBAL_INDEX = 1001,
        ENGINE_KNOB_INFO = 1002,
        ENGINE_NUMERICAL_NOTE = 1003,
        ENGINE_LAYOUT_INFO = 1004,
        ENGINE_BEHAVIOR_NOTE = 1005,
        ENGINE_CU_COUNT_TARGET_EXT = 1006,
        ENGINE_DEVICEPROP = 1007,
        ENGINE_NAME_EXT = 1008,
        KERNEL_CACHE_IS_ENGINECFG_KERNEL_CACHED = 1100,
        DEVICEPROP_DEVICE_ID = 1200,
        DEVICEPROP_HANDLE = 1201,
        DEVICEPROP_JSON_REPRESENTATION = 1202,
        TENSOR_VALUE_EXT = 1306,
        TENSOR_CONSTANT_VALUE = 1306,
        TENSOR_IS_BY_VALUE = 1307,
        KNOB_INFO_SERIALIZED_VALUE = 60000,
        KNOB_CHOICE_SERIALIZED_VALUE = 60100,
        OPERATION_TYPE_EXT = 60200,
        OPERATION_NAME_EXT = 60300,
        PROFILING_HANDLE_EXT = 60400,
        PROFILING_START_EXT = 60401,
        PROFILING_STOP_EXT = 60402,
        PROFILING_ELAPSED_MS_EXT = 60403,
        PROFILING_DEVICE_SYNC_EXT = 60404,
        PROFILING_STALL_ARM_EXT = 60405,
        PROFILING_STALL_RELEASE_EXT = 60406,
        PROFILING_STALL_TIMED_OUT_EXT = 60407,
        PROFILING_STALL_USED_EXT = 60408,
        PROFILING_RESET_EXT = 60409,
    }
    mod tag: hipdnnBackendAttributeType_t, "HIPDNN_TYPE_" {
        HANDLE = 0,
        BOOLEAN = 2,
        INT64 = 3,
        FLOAT = 4,
        DOUBLE = 5,
        VOID_PTR = 6,
        HEUR_MODE = 7,
        KNOB_TYPE = 8,
        NAN_PROPOGATION = 9,
        NUMERICAL_NOTE = 10,
        LAYOUT_TYPE = 11,
        ATTRIB_NAME = 12,
        BACKEND_DESCRIPTOR = 13,
        GENSTATS_MODE = 14,
        BN_FINALIZE_STATS_MODE = 15,
        BEHAVIOR_NOTE = 16,
        TENSOR_REORDERING_MODE = 17,
        INT32 = 18,
        CHAR = 19,
        SIGNAL_MODE = 20,
        FRACTION = 21,
        RNG_DISTRIBUTION = 23,
        FLATBUFFER_DATA_STRUCT_EXT = 10000,
        OPERATION_TYPE_EXT = 10001,
    }
    mod operation_type: hipdnnOperationType_ext_t, "HIPDNN_OPERATION_TYPE_" {
        NOT_SET_EXT = 0,
    }
    mod heuristic_mode: hipdnnBackendHeurMode_t, "HIPDNN_HEUR_MODE_" {
        FALLBACK = 0,
    }
    mod behavior_note: hipdnnBackendBehaviorNote_t, "HIPDNN_BEHAVIOR_NOTE_" {
        RUNTIME_COMPILATION = 0,
        REQUIRES_LAYOUT_TRANSFORM = 1,
        SUPPORTS_GRAPH_CAPTURE = 2,
        EXTERNAL_LIBRARY_DEPENDENCY = 3,
        SUPPORTS_EXECUTION_PLAN_SERIALIZATION = 4,
        TYPE_COUNT = 5,
    }
    mod plugin_loading: hipdnnPluginLoadingMode_ext_t, "HIPDNN_PLUGIN_LOADING_" {
        ADDITIVE = 0,
        ABSOLUTE = 1,
    }
    mod plugin_unloading: hipdnnPluginUnloadingMode_ext_t, "HIPDNN_PLUGIN_UNLOAD_" {
        LAZY = 0,
        EAGER = 1,
    }
    mod severity: hipdnnSeverity_t, "HIPDNN_SEV_" {
        INFO = 0,
        WARN = 1,
        ERROR = 2,
        FATAL = 3,
        OFF = 4,
    }
    mod log_callback: hipdnnLogCallbackMode_t, "HIPDNN_LOG_CALLBACK_" {
        SYNC = 0,
        ASYNC = 1,
    }
    mod serialized_content: hipdnnSerializedContentFlags_t, "HIPDNN_SERIALIZED_CONTENT_" {
        GRAPH = 1,
        EXECUTION_PLAN = 2,
    }
    mod cache_write: hipdnnAutotuneCacheWriteOutcome_ext_t, "HIPDNN_AUTOTUNE_CACHE_WRITE_" {
        WRITTEN = 0,
        DECLINED_DISABLED = 1,
        DECLINED_UNKEYABLE_OR_UNFINALIZED = 2,
        DECLINED_NO_ENGINES = 3,
        UNCHANGED = 4,
    }
}

/// The size in bytes of one element of an attribute with this type tag.
pub fn element_size(tag: i32) -> usize {
    match tag {
        tag::BOOLEAN | tag::CHAR => 1,
        tag::INT64 | tag::DOUBLE => 8,
        tag::HANDLE | tag::VOID_PTR | tag::BACKEND_DESCRIPTOR => size_of::<usize>(),
        tag::FLATBUFFER_DATA_STRUCT_EXT => 2 * size_of::<usize>(),
        _ => 4,
    }
}
