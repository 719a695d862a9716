//! ONNX's element types, and the types of ours that carry them.

use std::fmt;

use ferrodnn_graph::{DataType, Result, Scalar, error};

macro_rules! element_types {
    ($($variant:ident = $code:literal, $name:literal, $bits:literal, $carrier:ident;)*) => {
        /// The type of the elements of a model's input or output. Those of less than a byte take one each, in its low bits.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("NumPy's `", $name, "`.")] $variant,)*
        }

        impl ElementType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its number in files, its name, its width and its carrier.
            const fn facts(self) -> (i64, &'static str, usize, DataType) {
                match self { $(Self::$variant => ($code, $name, $bits, DataType::$carrier),)* }
            }
        }
    };
}

element_types! {
    Float = 1, "float32", 32, Float;
    Uint8 = 2, "uint8", 8, Uint8;
    Int8 = 3, "int8", 8, Int8;
    Uint16 = 4, "uint16", 16, Int32;
    Int16 = 5, "int16", 16, Int32;
    Int32 = 6, "int32", 32, Int32;
    Int64 = 7, "int64", 64, Int64;
    Bool = 9, "bool", 8, Boolean;
    Float16 = 10, "float16", 16, Half;
    Double = 11, "float64", 64, Double;
    Uint32 = 12, "uint32", 32, Int64;
    BFloat16 = 16, "bfloat16", 16, BFloat16;
    Float8E4M3Fn = 17, "float8_e4m3fn", 8, Fp8E4M3;
    Float8E4M3Fnuz = 18, "float8_e4m3fnuz", 8, Fp8E4M3Fnuz;
    Float8E5M2 = 19, "float8_e5m2", 8, Fp8E5M2;
    Float8E5M2Fnuz = 20, "float8_e5m2fnuz", 8, Fp8E5M2Fnuz;
    Uint4 = 21, "uint4", 4, Uint8;
    Int4 = 22, "int4", 4, Int8;
    Float4E2M1 = 23, "float4_e2m1fn", 4, Half;
    Float8E8M0 = 24, "float8_e8m0fnu", 8, Fp8E8M0;
    Uint2 = 25, "uint2", 2, Uint8;
    Int2 = 26, "int2", 2, Int8;
}

impl ElementType {
    /// What NumPy and `ml_dtypes` call it.
    pub const fn name(self) -> &'static str {
        self.facts().1
    }

    /// The bytes of one element.
    pub const fn size(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// The type that it has in a graph, which is wider if graphs lack this one.
    #[doc(hidden)]
    pub const fn carrier(self) -> DataType {
        self.facts().3
    }

    /// Whether its elements have the same bytes in a graph.
    #[doc(hidden)]
    pub const fn is_native(self) -> bool {
        self.bits() == self.carrier().bits()
    }

    /// Elements of this type as its carrier's.
    #[doc(hidden)]
    pub fn to_carrier(self, bytes: &[u8]) -> Vec<u8> {
        let code = |element: &[u8]| element.iter().rfold(0, |code, &byte| code << 8 | u64::from(byte));
        self.carrying(bytes.chunks_exact(self.size()).map(|element| self.decode(code(element))))
    }

    /// Fills `target` with elements of this type, from its carrier's.
    #[doc(hidden)]
    pub fn fill_from_carrier(self, target: &mut [u8], carried: &[u8]) {
        for (index, element) in target.chunks_exact_mut(self.size()).enumerate() {
            let code = match Scalar::read(self.carrier(), carried, index) {
                Scalar::Int(value) => value as u64 & (u64::MAX >> (64 - self.bits())),
                value => value.encode(self.format()),
            };
            element.copy_from_slice(&code.to_le_bytes()[..element.len()]);
        }
    }

    pub(crate) fn from_code(code: i64) -> Result<Self> {
        Self::ALL.iter().copied().find(|known| known.facts().0 == code).ok_or_else(|| match code {
            0 => error!(Invalid, "the element type is missing"),
            8 => error!(Unsupported, "the type string is not supported"),
            13 => error!(Unsupported, "the type uint64 is not supported"),
            14 | 15 => error!(Unsupported, "complex numbers are not supported"),
            _ => error!(Unsupported, "element type {code} is not supported"),
        })
    }

    pub(crate) const fn bits(self) -> usize {
        self.facts().2
    }

    pub(crate) const fn is_float(self) -> bool {
        self.carrier().is_float()
    }

    /// The format of a float.
    pub(crate) fn format(self) -> DataType {
        if self == Self::Float4E2M1 { DataType::Fp4E2M1 } else { self.carrier() }
    }

    /// The least and the greatest value of an integer or a boolean.
    pub(crate) fn range(self) -> Option<(i64, i64)> {
        match self {
            Self::Uint2 | Self::Uint4 | Self::Uint16 | Self::Uint32 => Some((0, (1 << self.bits()) - 1)),
            Self::Int2 | Self::Int4 | Self::Int16 => Some((-1 << (self.bits() - 1), (1 << (self.bits() - 1)) - 1)),
            _ => self.carrier().integer_range(),
        }
    }

    /// The type that arithmetic on it is done in.
    pub(crate) fn widened(self) -> Self {
        match self {
            Self::Double => self,
            _ if self.is_float() => Self::Float,
            _ => Self::Int64,
        }
    }

    /// The value of the element whose bits are the low ones of `code`.
    pub(crate) fn decode(self, code: u64) -> Scalar {
        let unused = 64 - self.bits();
        match self.range() {
            Some((0, _)) if !self.is_native() => Scalar::Int((code << unused >> unused) as i64),
            Some(_) if !self.is_native() => Scalar::Int((code as i64) << unused >> unused),
            _ => Scalar::decode(self.format(), code),
        }
    }

    /// The bytes of these values in its carrier.
    pub(crate) fn carrying(self, values: impl IntoIterator<Item = Scalar>) -> Vec<u8> {
        let (carrier, values) = (self.carrier(), values.into_iter());
        let mut bytes = Vec::with_capacity(carrier.bytes(values.size_hint().0));
        values.for_each(|value| bytes.extend(&value.encode(carrier).to_le_bytes()[..carrier.bytes(1)]));
        bytes
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
