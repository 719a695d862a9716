//! The instructions that compute, on one vector at a time.

use iced_x86::{Code, Register};

use super::{Halves, Selector};
use crate::scalar::program::{Binary, Lane, Unary};
use crate::scalar::x86::machine::Operand::{Immediate, Opmask, Overwritten, Result, Source, Vector};
use crate::scalar::x86::machine::Size::{Full, Half};
use crate::scalar::x86::machine::{Target, Virtual};
use crate::scalar::x86::opcodes;

/// Immediates that choose a rounding.
pub(super) const NEAREST: u8 = 0;
const DOWN: u8 = 1;
const UP: u8 = 2;
/// Immediates that swap the two halves of four parts, and the neighbours among them.
const SWAP_PAIRS: u8 = 0b01_00_11_10;
const SWAP_NEIGHBOURS: u8 = 0b10_11_00_01;

impl Selector<'_> {
    pub(super) fn unary(&mut self, function: Unary, lane: Lane, x: Virtual) -> Virtual {
        let is_wide = lane.is_wide();
        let (opcode, immediate) = match function {
            Unary::Sqrt => return self.op(opcodes::sqrt(is_wide), &[Result(Full), Source(x)]),
            Unary::RoundToHalf => {
                let half = self.op(opcodes::TO_HALF, &[Result(Half), Vector(x, Full), Immediate(NEAREST)]);
                return self.op(opcodes::FROM_HALF, &[Result(Full), Vector(half, Half)]);
            }
            Unary::Round => (opcodes::round(is_wide), NEAREST),
            Unary::Floor => (opcodes::round(is_wide), DOWN),
            Unary::Ceil => (opcodes::round(is_wide), UP),
            Unary::ShiftLeft(count) => (opcodes::shift_left(is_wide), count),
            Unary::ShiftRight(count) => (opcodes::shift_right(is_wide), count),
            Unary::ShiftRightSigned(count) => (opcodes::SHIFT_RIGHT_SIGNED, count),
            Unary::Convert(_) => unreachable!("a conversion takes both halves"),
        };
        self.op(opcode, &[Result(Full), Vector(x, Full), Immediate(immediate)])
    }

    pub(super) fn convert(&mut self, from: Lane, to: Lane, [low, high]: Halves) -> Halves {
        let opcode = opcodes::convert(from, to);
        match (from.is_wide(), to.is_wide()) {
            (false, false) => [self.op(opcode, &[Result(Full), Source(low)]); 2],
            (false, true) => {
                let high = self.upper_half(low);
                [low, high].map(|half| self.op(opcode, &[Result(Full), Vector(half, Half)]))
            }
            _ if self.storage.target.code(opcode) == Code::INVALID => {
                let even = [Result(Full), Vector(low, Full), Source(high), Immediate(0b10_00_10_00)];
                let even = self.push(Code::VEX_Vshufps_ymm_ymm_ymmm256_imm8, &even);
                [self.push(Code::VEX_Vpermpd_ymm_ymmm256_imm8, &[Result(Full), Source(even), Immediate(0b11_01_10_00)]);
                    2]
            }
            _ => {
                let [low, high] = [low, high].map(|half| self.op(opcode, &[Result(Half), Vector(half, Full)]));
                [self.op(opcodes::JOIN_HALVES, &[Result(Full), Vector(low, Full), Vector(high, Half), Immediate(1)]); 2]
            }
        }
    }

    pub(super) fn upper_half(&mut self, x: Virtual) -> Virtual {
        self.op(opcodes::UPPER_HALF, &[Result(Half), Vector(x, Full), Immediate(1)])
    }

    pub(super) fn binary(&mut self, function: Binary, lane: Lane, x: Virtual, y: Virtual) -> Virtual {
        // Only the second operand can be in memory.
        let (x, y) = if function.commutes() && self.storage.residences[x].is_some() { (y, x) } else { (x, y) };
        let code = self.storage.target.code(opcodes::binary(function, lane));
        match function {
            Binary::Eq | Binary::Ne | Binary::Lt | Binary::Le => self.compare(code, function, lane, x, y),
            Binary::Mul if code == Code::INVALID => self.multiply_by_parts(x, y),
            Binary::Min | Binary::Max if code == Code::INVALID => {
                let is_less = self.binary(Binary::Lt, lane, x, y);
                if function == Binary::Min { self.select(is_less, x, y) } else { self.select(is_less, y, x) }
            }
            Binary::Min | Binary::Max if lane.is_float() => {
                // A mask that is set is a NaN.
                let extreme = self.push(code, &[Result(Full), Vector(x, Full), Source(y)]);
                let is_nan = self.binary(Binary::Ne, lane, x, x);
                self.binary(Binary::Or, lane, extreme, is_nan)
            }
            _ => self.push(code, &[Result(Full), Vector(x, Full), Source(y)]),
        }
    }

    fn compare(&mut self, code: Code, function: Binary, lane: Lane, x: Virtual, y: Virtual) -> Virtual {
        let has_opmasks = self.storage.target == Target::Avx512;
        let (x, y) = if function == Binary::Lt && !lane.is_float() { (y, x) } else { (x, y) };
        let mut operands =
            vec![if has_opmasks { Opmask(Register::K3) } else { Result(Full) }, Vector(x, Full), Source(y)];
        operands.extend(lane.is_float().then_some(Immediate(match function {
            Binary::Eq => 0,
            Binary::Lt => 1,
            Binary::Le => 2,
            _ => 4,
        })));
        let mask = self.push(code, &operands);
        let spread = if lane.is_wide() { Code::EVEX_Vpmovm2q_zmm_kr } else { Code::EVEX_Vpmovm2d_zmm_kr };
        if has_opmasks { self.push(spread, &[Result(Full), Opmask(Register::K3)]) } else { mask }
    }

    /// The low 64 bits of a product, from products of 32.
    fn multiply_by_parts(&mut self, x: Virtual, y: Virtual) -> Virtual {
        let [x_high, y_high] = [x, y].map(|whole| self.unary(Unary::ShiftRight(32), Lane::I64, whole));
        let [low, first, second] = [(x, y), (x_high, y), (y_high, x)]
            .map(|(a, b)| self.push(Code::VEX_Vpmuludq_ymm_ymm_ymmm256, &[Result(Full), Vector(a, Full), Source(b)]));
        let middle = self.binary(Binary::Add, Lane::I64, first, second);
        let middle = self.unary(Unary::ShiftLeft(32), Lane::I64, middle);
        self.binary(Binary::Add, Lane::I64, low, middle)
    }

    pub(super) fn select(&mut self, mask: Virtual, then: Virtual, otherwise: Virtual) -> Virtual {
        /// The truth table of "the second where the first, and otherwise the third".
        const CHOICE: u8 = 0xca;
        match self.storage.target {
            Target::Avx2 => self.push(
                Code::VEX_Vblendvps_ymm_ymm_ymmm256_ymm,
                &[Result(Full), Vector(otherwise, Full), Source(then), Vector(mask, Full)],
            ),
            Target::Avx512 => self.push(
                Code::EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8,
                &[Overwritten(mask), Vector(then, Full), Source(otherwise), Immediate(CHOICE)],
            ),
        }
    }

    /// All the lanes combined, in the first.
    pub(super) fn combine_lanes(&mut self, function: Binary, lane: Lane, mut x: Virtual) -> Virtual {
        let of_blocks: &[u8] = if self.storage.target == Target::Avx2 { &[1] } else { &[SWAP_PAIRS, SWAP_NEIGHBOURS] };
        for &order in of_blocks {
            let swapped =
                self.op(opcodes::SHUFFLE_BLOCKS, &[Result(Full), Vector(x, Full), Source(x), Immediate(order)]);
            x = self.binary(function, lane, x, swapped);
        }
        for &order in &[SWAP_PAIRS, SWAP_NEIGHBOURS][..if lane.is_wide() { 1 } else { 2 }] {
            let swapped = self.op(opcodes::SHUFFLE_IN_BLOCKS, &[Result(Full), Source(x), Immediate(order)]);
            x = self.binary(function, lane, x, swapped);
        }
        x
    }
}
