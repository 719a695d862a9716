//! The instructions that load and store a parameter's elements.

use ferrodnn_ir::DataType;
use iced_x86::{Code, Register};

use super::arithmetic::NEAREST;
use super::{Halves, Selector, TAIL_OPMASKS};
use crate::scalar::program::{Binary, Lane, Unary};
use crate::scalar::x86::machine::Operand::{Immediate, Memory, Result, Vector};
use crate::scalar::x86::machine::Size::{Full, Half, Xmm};
use crate::scalar::x86::machine::{Address, Op, Target, Virtual};
use crate::scalar::x86::opcodes;

const CACHE_LINE: usize = 64;

/// How one vector of elements is reached.
enum Reach {
    /// With this opmask, if any.
    Plain(Address, Register),
    /// With a vector as its mask.
    Masked(Address, Virtual),
}

impl Selector<'_> {
    pub(super) fn broadcast(&mut self, size: usize, from: Address) -> Virtual {
        self.op(opcodes::broadcast(size), &[Result(Full), Memory(from)])
    }

    pub(super) fn prefetch(&mut self, parameter: usize, lead: usize, vectors: usize) {
        let bytes = vectors * self.storage.target.lanes() * self.program.parameters[parameter].element_size();
        for offset in (lead..lead + bytes).step_by(CACHE_LINE) {
            self.push(Code::Prefetcht1_m8, &[Memory(Address::Element { parameter, offset })]);
        }
    }

    fn reach(&mut self, parameter: usize, vector: usize, half: usize, is_tail: bool) -> Reach {
        let (target, size) = (self.storage.target, self.program.parameters[parameter].element_size());
        let address = Address::Element { parameter, offset: vector * target.lanes() * size + half * target.bytes() };
        match target {
            _ if !is_tail => Reach::Plain(address, Register::None),
            Target::Avx512 => Reach::Plain(address, TAIL_OPMASKS[half]),
            Target::Avx2 if size >= 4 => Reach::Masked(address, self.tail_masks[size / 8][half]),
            Target::Avx2 => {
                Reach::Plain(*self.tail_buffers[parameter].get_or_insert_with(|| self.storage.slot()), Register::None)
            }
        }
    }

    pub(super) fn load(&mut self, number: usize, vector: usize, is_tail: bool) -> Halves {
        let parameter = self.program.parameters[number];
        if !parameter.shape.by_col {
            return [self.load_one(number); 2];
        }
        let code = self.storage.target.code(match parameter.data_type {
            DataType::Half => opcodes::FROM_HALF,
            DataType::BFloat16 => opcodes::EXTEND_U16,
            DataType::Int8 => opcodes::EXTEND_I8,
            DataType::Uint8 | DataType::Boolean => opcodes::EXTEND_U8,
            DataType::Double | DataType::Int64 => opcodes::LOAD_WIDE,
            _ => opcodes::LOAD,
        });
        let mut load = |half| match self.reach(number, vector, half, is_tail) {
            Reach::Plain(from, opmask) => self.push_masked(code, &[Result(Full), Memory(from)], opmask),
            Reach::Masked(from, mask) => {
                self.push(Code::VEX_Vmaskmovps_ymm_ymm_m256, &[Result(Full), Vector(mask, Full), Memory(from)])
            }
        };
        let low = load(0);
        [low, if parameter.lane().is_wide() { load(1) } else { low }]
    }

    /// One element, in every lane.
    fn load_one(&mut self, number: usize) -> Virtual {
        let parameter = self.program.parameters[number];
        let copies = self.broadcast(parameter.element_size(), Address::Element { parameter: number, offset: 0 });
        match parameter.data_type {
            DataType::Half => self.op(opcodes::FROM_HALF, &[Result(Full), Vector(copies, Half)]),
            DataType::BFloat16 => self.unary(Unary::ShiftRight(16), Lane::I32, copies),
            DataType::Int8 => self.unary(Unary::ShiftRightSigned(24), Lane::I32, copies),
            DataType::Uint8 | DataType::Boolean => self.unary(Unary::ShiftRight(24), Lane::I32, copies),
            _ => copies,
        }
    }

    pub(super) fn store(&mut self, number: usize, value: Halves, vector: usize, is_tail: bool, is_streamed: bool) {
        let (parameter, target) = (self.program.parameters[number], self.storage.target);
        let size = parameter.element_size();
        for (half, &from) in value.iter().enumerate().take(size.div_ceil(4)) {
            let (to, opmask) = match self.reach(number, vector, half, is_tail) {
                Reach::Plain(to, opmask) => (to, opmask),
                Reach::Masked(to, mask) => {
                    self.push(Code::VEX_Vmaskmovps_m256_ymm_ymm, &[Memory(to), Vector(mask, Full), Vector(from, Full)]);
                    continue;
                }
            };
            let mut operands = vec![Memory(to), Vector(from, Full)];
            let code = match (size, target) {
                (4.., _) if is_streamed && !is_tail => {
                    self.ops.push(Op::Stream { to, from });
                    continue;
                }
                (8, _) => target.code(opcodes::STORE_WIDE),
                (4, _) => target.code(opcodes::STORE),
                _ if parameter.data_type == DataType::Half => {
                    operands.push(Immediate(NEAREST));
                    target.code(opcodes::TO_HALF)
                }
                (2, Target::Avx512) => Code::EVEX_Vpmovdw_ymmm256_k1z_zmm,
                (_, Target::Avx512) => Code::EVEX_Vpmovdb_xmmm128_k1z_zmm,
                (_, Target::Avx2) => {
                    operands[1] = Vector(self.pack(from, size), Xmm);
                    if size == 2 { Code::VEX_Vmovups_xmmm128_xmm } else { Code::VEX_Vmovq_xmmm64_xmm }
                }
            };
            self.push_masked(code, &operands, opmask);
        }
    }

    /// The low `size` bytes of each lane, side by side. AVX2 can only saturate, so the others must be clear.
    fn pack(&mut self, mut x: Virtual, size: usize) -> Virtual {
        if size == 1 {
            let low_byte = self.constant(Lane::I32, 0xff);
            x = self.binary(Binary::And, Lane::I32, x, low_byte);
        }
        let high = self.upper_half(x);
        let words = self.push(Code::VEX_Vpackusdw_xmm_xmm_xmmm128, &[Result(Xmm), Vector(x, Xmm), Vector(high, Xmm)]);
        let bytes = [Result(Xmm), Vector(words, Xmm), Vector(words, Xmm)];
        if size == 1 { self.push(Code::VEX_Vpackuswb_xmm_xmm_xmmm128, &bytes) } else { words }
    }
}
