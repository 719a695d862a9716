//! The `TensorValue` union, in which files hold the value of a scalar.

use ferrodnn_ir::{DataType, Scalar};

/// The members from tag 1 on: each one's name, the type that it stands for, and the type that it is stored as.
pub(crate) const MEMBERS: [(&str, DataType, DataType); 8] = [
    ("Float32Value", DataType::Float, DataType::Float),
    ("Float16Value", DataType::Half, DataType::Float),
    ("BFloat16Value", DataType::BFloat16, DataType::Float),
    ("Float8Value", DataType::Uint8, DataType::Uint8),
    ("Int32Value", DataType::Int32, DataType::Int32),
    ("Float64Value", DataType::Double, DataType::Double),
    ("Int64Value", DataType::Int64, DataType::Int64),
    ("BoolValue", DataType::Boolean, DataType::Boolean),
];

/// The member that carries the raw byte of every 8-bit number.
const RAW_BYTE: usize = 3;

/// A member of the union.
#[derive(Clone, Copy)]
pub(super) struct Literal {
    /// A position in [`MEMBERS`].
    pub member: usize,
    pub stored: Scalar,
}

impl Literal {
    pub fn of(tensor: &crate::Tensor) -> Option<Self> {
        let (data_type, bits) = tensor.value_bits()?;
        Some(match MEMBERS.iter().position(|&(_, own_type, _)| own_type == data_type) {
            Some(member) => Self { member, stored: Scalar::decode(data_type, bits) },
            None => Self { member: RAW_BYTE, stored: Scalar::Int(bits as i64) },
        })
    }

    /// The value that it gives a tensor of this type.
    pub fn value(self, data_type: Option<DataType>) -> Scalar {
        match data_type {
            Some(data_type) if self.member == RAW_BYTE && data_type.bits() == 8 => {
                Scalar::decode(data_type, self.stored.as_i64() as u64)
            }
            _ => self.stored.rounded(MEMBERS[self.member].2),
        }
    }
}
