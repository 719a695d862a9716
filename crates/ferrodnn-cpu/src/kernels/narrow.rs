//! Conversion between `f32` and the types of at most 8 bits, without branches, so that compilers vectorise it.

use std::sync::OnceLock;

use ferrodnn_ir::{DataType, MiniFloat, Scalar, Specials};

/// The same conversions as [`Scalar::encode`] and [`Scalar::decode`].
#[derive(Clone, Copy)]
pub(super) struct Codec {
    values: &'static [f32; 256],
    encoding: Encoding,
}

#[derive(Clone, Copy)]
enum Encoding {
    Boolean,
    Integer { least: f32, greatest: f32, mask: u8 },
    Float { format: MiniFloat, greatest: u32, nan: u8 },
}

impl Codec {
    pub fn of(data_type: DataType) -> Option<Self> {
        static CODECS: [OnceLock<Option<Codec>>; DataType::ALL.len()] =
            [const { OnceLock::new() }; DataType::ALL.len()];
        static VALUES: [OnceLock<[f32; 256]>; DataType::ALL.len()] = [const { OnceLock::new() }; DataType::ALL.len()];
        *CODECS[data_type as usize].get_or_init(|| {
            let code_of = |value| Scalar::Float(value).encode(data_type);
            let encoding = match (data_type.integer_range(), MiniFloat::of(data_type)) {
                _ if data_type.bits() > 8 => return None,
                _ if data_type == DataType::Boolean => Encoding::Boolean,
                (Some((least, greatest)), _) => Encoding::Integer {
                    least: least as f32,
                    greatest: greatest as f32,
                    mask: u8::MAX >> (8 - data_type.bits()),
                },
                (_, format) => Encoding::Float {
                    format: format?,
                    greatest: code_of(f64::INFINITY) as u32,
                    nan: code_of(f64::NAN) as u8,
                },
            };
            let decode_all = || std::array::from_fn(|code| Scalar::decode(data_type, code as u64).as_f64() as f32);
            Some(Self { values: VALUES[data_type as usize].get_or_init(decode_all), encoding })
        })
    }

    /// Bits above the type's are ignored.
    #[inline(always)]
    pub fn decode(self, code: u8) -> f32 {
        self.values[usize::from(code)]
    }

    #[inline(always)]
    pub fn encode(self, value: f32) -> u8 {
        match self.encoding {
            Encoding::Boolean => u8::from(value != 0.0),
            Encoding::Integer { least, greatest, mask } => {
                // The sum's low bits are the rounded value in two's complement.
                let rounded = (value.max(least).min(greatest) + 1.5 * 8_388_608.0).to_bits() as u8;
                if value.is_nan() { 0 } else { rounded & mask }
            }
            Encoding::Float { format, greatest, nan } => {
                let (bits, mantissa_bits) = (value.abs().to_bits(), format.mantissa_bits);
                if mantissa_bits == 0 {
                    // Only the exponent is kept, and from 1.5 on it rounds up.
                    let code = if bits < 0x0060_0000 { 0 } else { ((bits + 0x0040_0000) >> 23).min(greatest) };
                    return if value >= 0.0 { code as u8 } else { nan };
                }
                let exponent = (bits >> 23).clamp((128 - format.bias) as u32, 160);
                // One step of the format is the last bit of this number, so adding to it rounds and counts the steps.
                let rounder = f32::from_bits((exponent + 23 - mantissa_bits) << 23);
                let steps = (value.abs() + rounder).to_bits() - rounder.to_bits();
                let code = (((exponent + format.bias as u32 - 128) << mantissa_bits) + steps).min(greatest);
                let is_signed = value.is_sign_negative() && (code != 0 || format.specials != Specials::NegativeZeroNan);
                if value.is_nan() {
                    nan
                } else {
                    (code | u32::from(is_signed) << (format.exponent_bits + mantissa_bits)) as u8
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_are_those_of_the_plain_codec() {
        for &data_type in DataType::ALL {
            let Some(codec) = Codec::of(data_type) else { continue };
            for tie in (0..=u32::MAX).step_by(1 << 16) {
                for value in [tie.wrapping_sub(1), tie, tie + 1].map(f32::from_bits) {
                    let want = Scalar::Float(value.into()).encode(data_type);
                    assert_eq!(u64::from(codec.encode(value)), want, "{value:e} as {data_type}");
                }
            }
        }
    }
}
