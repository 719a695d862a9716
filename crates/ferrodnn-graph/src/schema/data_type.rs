//! hipDNN's names and numbers for the element types.

use ferrodnn_ir::DataType;

describe_mode! {
    DataType {
        Float = (FLOAT = 1, HIPDNN_DATA_FLOAT = 0),
        Half = (HALF = 2, HIPDNN_DATA_HALF = 2),
        BFloat16 = (BFLOAT16 = 3, HIPDNN_DATA_BFLOAT16 = 6),
        Double = (DOUBLE = 4, HIPDNN_DATA_DOUBLE = 1),
        Uint8 = (UINT8 = 5, HIPDNN_DATA_UINT8 = 5),
        Int32 = (INT32 = 6, HIPDNN_DATA_INT32 = 4),
        Int8 = (INT8 = 7, HIPDNN_DATA_INT8 = 3),
        Fp8E4M3 = (FP8_E4M3 = 8, HIPDNN_DATA_FP8_E4M3 = 7),
        Fp8E5M2 = (FP8_E5M2 = 9, HIPDNN_DATA_FP8_E5M2 = 8),
        Fp8E8M0 = (FP8_E8M0 = 10, HIPDNN_DATA_FP8_E8M0 = 9),
        Fp4E2M1 = (FP4_E2M1 = 11, HIPDNN_DATA_FP4_E2M1 = 10),
        Fp6E2M3 = (FP6_E2M3 = 12, HIPDNN_DATA_FP6_E2M3_EXT = 12),
        Fp6E3M2 = (FP6_E3M2 = 13, HIPDNN_DATA_FP6_E3M2_EXT = 13),
        Int4 = (INT4 = 14, HIPDNN_DATA_INT4 = 11),
        Int64 = (INT64 = 15, HIPDNN_DATA_INT64 = 14),
        Boolean = (BOOLEAN = 16, HIPDNN_DATA_BOOLEAN = 15),
        Fp8E4M3Fnuz = (FP8_E4M3_FNUZ = 17, HIPDNN_DATA_FP8_E4M3_FNUZ = 16),
        Fp8E5M2Fnuz = (FP8_E5M2_FNUZ = 18, HIPDNN_DATA_FP8_E5M2_FNUZ = 17),
    }
    stored as {
        c_type: hipdnnDataType_t,
        tag: HIPDNN_TYPE_DATA_TYPE = 1,
        unset: Some("UNSET"),
        json_upper_case: false,
    }
}
