//! One value, and its conversion to and from the bits of any element type.

use crate::{DataType, MiniFloat};

/// One element's value, wide enough for every type. A boolean is the integer 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// The value of any floating-point type.
    Float(f64),
    /// The value of any integer or boolean type.
    Int(i64),
}

impl Scalar {
    /// The nearest `f64`.
    #[inline]
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Int(value) => value as f64,
        }
    }

    /// The nearest `i64`, with ties to even; NaN gives zero.
    #[inline]
    pub fn as_i64(self) -> i64 {
        match self {
            Self::Float(value) => value.round_ties_even() as i64,
            Self::Int(value) => value,
        }
    }

    /// Whether the value is other than zero, as NaN is.
    #[doc(hidden)]
    #[inline]
    pub fn is_true(self) -> bool {
        self.as_f64() != 0.0
    }

    /// The value of an element whose bits are the low ones of `code`.
    #[doc(hidden)]
    #[inline]
    pub fn decode(data_type: DataType, code: u64) -> Self {
        let unused = 64 - data_type.bits();
        match (data_type, MiniFloat::of(data_type)) {
            (_, Some(format)) => Self::Float(format.decode((code << unused >> unused) as u32)),
            (DataType::Float, _) => Self::Float(f32::from_bits(code as u32).into()),
            (DataType::Double, _) => Self::Float(f64::from_bits(code)),
            (DataType::Boolean, _) => Self::Int((code as u8 != 0).into()),
            (DataType::Uint8, _) => Self::Int((code as u8).into()),
            _ => Self::Int((code as i64) << unused >> unused),
        }
    }

    /// The bits of the type's nearest value, with ties to even. Integer types saturate.
    #[doc(hidden)]
    #[inline]
    pub fn encode(self, data_type: DataType) -> u64 {
        match (data_type, MiniFloat::of(data_type), data_type.integer_range()) {
            (DataType::Boolean, ..) => self.is_true().into(),
            (DataType::Float, ..) => (self.as_f64() as f32).to_bits().into(),
            (_, Some(format), _) => format.encode(self.as_f64()).into(),
            (.., Some((min, max))) => self.as_i64().clamp(min, max) as u64 & (u64::MAX >> (64 - data_type.bits())),
            _ => self.as_f64().to_bits(),
        }
    }

    /// The value after storing it as `data_type`.
    pub fn rounded(self, data_type: DataType) -> Self {
        Self::decode(data_type, self.encode(data_type))
    }

    /// The value of an integer type that has this integer's low bits.
    #[doc(hidden)]
    #[inline]
    pub fn wrapped(self, data_type: DataType) -> Self {
        Self::decode(data_type, self.as_i64() as u64)
    }

    /// The least value of `data_type` that is no less than this one, which is not negative; at most the greatest.
    #[doc(hidden)]
    pub fn rounded_up(self, data_type: DataType) -> Self {
        let value = self.as_f64().clamp(0.0, data_type.max_finite());
        match (data_type, MiniFloat::of(data_type)) {
            (_, Some(format)) => Self::Float(format.decode(format.encode_away_from_zero(value))),
            (DataType::Float, _) if f64::from(value as f32) < value => Self::Float((value as f32).next_up().into()),
            (DataType::Float | DataType::Double, _) => Self::Float(value).rounded(data_type),
            _ => Self::Float(value.ceil()).rounded(data_type),
        }
    }

    /// Reads element `index` of an array of `data_type`.
    ///
    /// # Panics
    /// If the element lies outside `bytes`.
    pub fn read(data_type: DataType, bytes: &[u8], index: usize) -> Self {
        let (range, shift) = place(data_type, index);
        Self::unpack(data_type, &bytes[range], shift)
    }

    /// Writes element `index` of an array of `data_type`, and leaves the other bits of a shared byte as they are.
    ///
    /// # Panics
    /// If the element lies outside `bytes`.
    pub fn write(self, data_type: DataType, bytes: &mut [u8], index: usize) {
        let (range, shift) = place(data_type, index);
        self.pack(data_type, &mut bytes[range], shift);
    }

    /// [`read`](Self::read) through a pointer.
    ///
    /// # Safety
    /// The bytes that the element touches must be readable, and nobody may be writing them.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn load(data_type: DataType, array: *const u8, index: usize) -> Self {
        let (range, shift) = place(data_type, index);
        // SAFETY: these are the bytes that the caller vouches for.
        Self::unpack(data_type, unsafe { std::slice::from_raw_parts(array.add(range.start), range.len()) }, shift)
    }

    /// [`write`](Self::write) through a pointer.
    ///
    /// # Safety
    /// The bytes that the element touches must be writable, and nobody may be using them.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn store(self, data_type: DataType, array: *mut u8, index: usize) {
        let (range, shift) = place(data_type, index);
        // SAFETY: these are the bytes that the caller vouches for.
        self.pack(data_type, unsafe { std::slice::from_raw_parts_mut(array.add(range.start), range.len()) }, shift);
    }

    #[inline]
    fn unpack(data_type: DataType, bytes: &[u8], shift: usize) -> Self {
        Self::decode(data_type, bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)) >> shift)
    }

    #[inline]
    fn pack(self, data_type: DataType, bytes: &mut [u8], shift: usize) {
        let (code, mask) = (self.encode(data_type) << shift, u64::MAX >> (64 - data_type.bits()) << shift);
        for ((byte, code), mask) in bytes.iter_mut().zip(code.to_le_bytes()).zip(mask.to_le_bytes()) {
            *byte = if mask == u8::MAX { code } else { *byte & !mask | code };
        }
    }
}

/// The bytes that an element touches, and the bit of the first one at which it starts.
#[inline]
fn place(data_type: DataType, index: usize) -> (std::ops::Range<usize>, usize) {
    let start = index * data_type.bits();
    (start / 8..(start + data_type.bits()).div_ceil(8), start % 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sub_byte_elements_are_packed_from_the_least_significant_bit() {
        let mut bytes = [0; 2];
        for (index, value) in [1, -2, 7, -8].into_iter().enumerate() {
            Scalar::Int(value).write(DataType::Int4, &mut bytes, index);
        }
        assert_eq!(bytes, [0xe1, 0x87]);
        // Element 1 straddles the bytes and holds 0b011111, the greatest code.
        assert_eq!(Scalar::read(DataType::Fp6E2M3, &[0b1100_0000, 0b0000_0111], 1), Scalar::Float(7.5));
    }

    #[test]
    fn integers_round_to_even_and_saturate() {
        for (value, stored) in [(2.5, 2), (3.5, 4), (-300.0, -128), (f64::INFINITY, 127), (f64::NAN, 0)] {
            assert_eq!(Scalar::Float(value).rounded(DataType::Int8), Scalar::Int(stored));
        }
        assert_eq!(Scalar::Int(i64::MAX - 1).rounded(DataType::Int64), Scalar::Int(i64::MAX - 1));
    }
}
