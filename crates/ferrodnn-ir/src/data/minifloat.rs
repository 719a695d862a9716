//! One codec for every floating-point type of at most 16 bits.

use crate::DataType;

/// Which codes of a format are not numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Specials {
    /// The greatest exponent holds infinities and NaNs.
    Ieee,
    /// The code of all ones, with either sign, is NaN.
    AllOnesNan,
    /// The code of negative zero is NaN.
    NegativeZeroNan,
    /// Every code is a number.
    None,
}

/// A floating-point format. One without mantissa bits has no sign, no zero and no subnormals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MiniFloat {
    /// The width of the exponent.
    pub exponent_bits: u32,
    /// The width of the stored mantissa.
    pub mantissa_bits: u32,
    /// What the stored exponent exceeds the true one by.
    pub bias: i32,
    /// The codes that are not numbers.
    pub specials: Specials,
}

impl MiniFloat {
    /// The format of a floating-point type of at most 16 bits.
    pub const fn of(data_type: DataType) -> Option<Self> {
        let (exponent_bits, mantissa_bits, bias, specials) = match data_type {
            DataType::Half => (5, 10, 15, Specials::Ieee),
            DataType::BFloat16 => (8, 7, 127, Specials::Ieee),
            DataType::Fp8E4M3 => (4, 3, 7, Specials::AllOnesNan),
            DataType::Fp8E5M2 => (5, 2, 15, Specials::Ieee),
            DataType::Fp8E8M0 => (8, 0, 127, Specials::AllOnesNan),
            DataType::Fp8E4M3Fnuz => (4, 3, 8, Specials::NegativeZeroNan),
            DataType::Fp8E5M2Fnuz => (5, 2, 16, Specials::NegativeZeroNan),
            DataType::Fp6E2M3 => (2, 3, 1, Specials::None),
            DataType::Fp6E3M2 => (3, 2, 3, Specials::None),
            DataType::Fp4E2M1 => (2, 1, 1, Specials::None),
            _ => return None,
        };
        Some(Self { exponent_bits, mantissa_bits, bias, specials })
    }

    const fn sign_bit(self) -> u32 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    const fn max_code(self) -> u32 {
        let all_ones = self.sign_bit() - 1;
        match self.specials {
            Specials::Ieee => all_ones - (1 << self.mantissa_bits),
            Specials::AllOnesNan => all_ones - 1,
            Specials::NegativeZeroNan | Specials::None => all_ones,
        }
    }

    const fn nan_code(self) -> u32 {
        match self.specials {
            Specials::Ieee | Specials::AllOnesNan => self.sign_bit() - 1,
            Specials::NegativeZeroNan => self.sign_bit(),
            Specials::None => 0,
        }
    }

    /// The greatest finite value.
    pub fn max_finite(self) -> f64 {
        self.decode(self.max_code())
    }

    /// The value of a code.
    pub fn decode(self, code: u32) -> f64 {
        let unsigned = code & (self.sign_bit() - 1);
        let (exponent, mantissa) = (unsigned >> self.mantissa_bits, unsigned & ((1 << self.mantissa_bits) - 1));
        let magnitude = match self.specials {
            Specials::NegativeZeroNan if code == self.sign_bit() => f64::NAN,
            Specials::Ieee if unsigned == self.max_code() + 1 => f64::INFINITY,
            _ if unsigned > self.max_code() => f64::NAN,
            _ if exponent == 0 && self.mantissa_bits > 0 => f64::from(mantissa) * self.spacing(1 - self.bias),
            _ => f64::from(mantissa + (1 << self.mantissa_bits)) * self.spacing(exponent as i32 - self.bias),
        };
        if code & self.sign_bit() == 0 { magnitude } else { -magnitude }
    }

    /// The code of the nearest value, with ties to even.
    ///
    /// Formats with infinities overflow to them and the others saturate. A format without NaN stores it as zero.
    pub fn encode(self, value: f64) -> u32 {
        self.encode_with(value, f64::round_ties_even)
    }

    /// The code of the nearest value that is no closer to zero, saturating at the greatest finite one.
    pub fn encode_away_from_zero(self, value: f64) -> u32 {
        self.encode_with(value.clamp(-self.max_finite(), self.max_finite()), f64::ceil)
    }

    fn encode_with(self, value: f64, round: fn(f64) -> f64) -> u32 {
        let unsigned = self.mantissa_bits == 0;
        if value.is_nan() || (unsigned && value < 0.0) {
            return self.nan_code();
        }
        let least_exponent = if unsigned { -self.bias } else { 1 - self.bias };
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).clamp(least_exponent, 1000);
        // Codes count representable values, so a mantissa that rounds up carries into the exponent by itself.
        let steps = round(value.abs() / self.spacing(exponent)).min(f64::from(u32::MAX)) as i64;
        let code = (i64::from(exponent + self.bias - 1) << self.mantissa_bits) + steps;
        let code = code.clamp(0, (self.max_code() + u32::from(self.specials == Specials::Ieee)).into()) as u32;
        let keeps_sign = !unsigned && (code != 0 || self.specials != Specials::NegativeZeroNan);
        if keeps_sign && value.is_sign_negative() { code | self.sign_bit() } else { code }
    }

    /// The distance between neighbouring values from 2^`exponent` on.
    fn spacing(self, exponent: i32) -> f64 {
        f64::from_bits(((exponent - self.mantissa_bits as i32 + 1023) as u64) << 52)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format(data_type: DataType) -> MiniFloat {
        MiniFloat::of(data_type).unwrap()
    }

    #[test]
    fn every_number_encodes_to_its_own_code() {
        for &data_type in DataType::ALL {
            let Some(format) = MiniFloat::of(data_type) else { continue };
            for code in (0..1 << data_type.bits()).filter(|&code| !format.decode(code).is_nan()) {
                assert_eq!(format.encode(format.decode(code)), code, "{data_type} {code:#x}");
            }
        }
    }

    #[test]
    fn sixteen_bit_formats_round_as_the_half_crate_does() {
        for value in (0..=u32::MAX).step_by(4096).map(f32::from_bits).filter(|value| !value.is_nan()) {
            assert_eq!(format(DataType::Half).encode(value.into()), half::f16::from_f32(value).to_bits().into());
            assert_eq!(format(DataType::BFloat16).encode(value.into()), half::bf16::from_f32(value).to_bits().into());
        }
    }

    #[test]
    fn greatest_values_are_the_published_ones() {
        use DataType::*;
        let published = [
            (Half, 65504.0),
            (Fp8E4M3, 448.0),
            (Fp8E5M2, 57344.0),
            (Fp8E4M3Fnuz, 240.0),
            (Fp8E5M2Fnuz, 57344.0),
            (Fp8E8M0, 2f64.powi(127)),
            (Fp6E2M3, 7.5),
            (Fp6E3M2, 28.0),
            (Fp4E2M1, 6.0),
        ];
        for (data_type, max) in published {
            assert_eq!(data_type.max_finite(), max, "{data_type}");
        }
    }

    #[test]
    fn a_double_is_rounded_once() {
        // Through f32 this would become the tie 1 + 2⁻¹¹, and then 1.
        assert_eq!(format(DataType::Half).encode(1.0 + 2f64.powi(-11) + 2f64.powi(-40)), 0x3c01);
    }

    #[test]
    fn scales_round_up_to_a_power_of_two() {
        let scale = format(DataType::Fp8E8M0);
        for (value, rounded) in [(1.0, 1.0), (1.01, 2.0), (0.3, 0.5), (0.0, 2f64.powi(-127)), (1e300, 2f64.powi(127))] {
            assert_eq!(scale.decode(scale.encode_away_from_zero(value)), rounded);
        }
    }
}
