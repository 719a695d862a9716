//! Operands that are small integers, with a scale and a zero point for each block of them.

use crate::{Binary, Body, DataType, Kind, Op, Operand, Scalar, Type, ValueId, View, gcd};

/// The integers up to this magnitude are exact in every float type of 16 bits or more.
const EXACT: i64 = 256;

/// An operand whose elements are `(code − zero_point) × scale + offset`.
///
/// The parts are values of its prologue. Without one, the codes are its elements, which count as value 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quantization {
    /// Whole numbers, of any type.
    pub codes: ValueId,
    /// The least and the greatest that a code can be. They are at most 255 apart.
    pub range: (i64, i64),
    /// What is subtracted before scaling.
    pub zero_point: Option<ValueId>,
    /// The factor.
    pub scale: Option<ValueId>,
    /// What is added after scaling.
    pub offset: Option<ValueId>,
    /// By axis, the length of the runs over which all but the codes stay the same.
    pub block: Vec<usize>,
}

impl Operand {
    /// Its form, if it is quantized. That is read from its code, and so does not depend on which operations wrote that.
    pub fn quantization(&self) -> Option<Quantization> {
        match &self.prologue {
            Some(body) => Quantization::of(body, body.stores[0].value, &self.view.dims),
            None => {
                let body = Body { ops: vec![Op::Load(self.view.clone())], stores: Vec::new() };
                Quantization::of(&body, 0, &self.view.dims)
            }
        }
    }
}

impl Quantization {
    fn of(body: &Body, mut value: ValueId, dims: &[usize]) -> Option<Self> {
        let is_narrow = |view: &&View| view.data_type.bits() <= 8 && !view.data_type.is_float();
        let whole = body.ops.iter().filter_map(|op| if let Op::Load(view) = op { Some(view) } else { None });
        let source = whole.filter(is_narrow).max_by_key(|view| view.distinct())?;
        let is_coded =
            body.propagate(|op, is_coded: &[bool]| op.view() == Some(source) || op.operands().any(|x| is_coded[x]));
        let ranges = body.propagate(|op, ranges| range(body, op, ranges));
        let are_codes = |value: ValueId| ranges[value].filter(|(least, greatest)| greatest - least <= 255);
        let split = |x: ValueId, y: ValueId| match (is_coded[x], is_coded[y]) {
            (true, false) => Some((x, Some(y))),
            (false, true) => Some((y, Some(x))),
            _ => None,
        };

        let (mut zero_point, mut scale, mut offset) = (None, None, None);
        loop {
            let is_float = body.kind(value) == Kind::Float;
            match body.ops[value] {
                Op::Cast(Type::F32, x) if body.type_of(x) != Type::F64 => value = x,
                Op::Round(_, x) | Op::Wrap(_, x) if ranges[value].is_some() && ranges[value] == ranges[x] => value = x,
                _ if are_codes(value).is_some() => break,
                _ if zero_point.is_some() => return None,
                Op::Binary(Binary::Sub, x, y) if !is_coded[y] && (is_float || ranges[value].is_some()) => {
                    (value, zero_point) = (x, Some(y))
                }
                _ if scale.is_some() || !is_float => return None,
                Op::Binary(Binary::Mul, x, y) => (value, scale) = split(x, y)?,
                _ if offset.is_some() => return None,
                Op::Binary(Binary::Add, x, y) => (value, offset) = split(x, y)?,
                Op::MulAdd(x, y, term) if !is_coded[term] => ((value, scale), offset) = (split(x, y)?, Some(term)),
                _ => return None,
            }
        }

        let needed = body.needs([zero_point, scale, offset].into_iter().flatten(), |_| false);
        let block = |axis: usize| {
            let moves = |(op, needed): &(&Op, &bool)| **needed && op.strides().is_some_and(|it| it[axis] != 0);
            let runs = body.ops.iter().zip(&needed).filter(moves);
            let runs = runs.map(|(op, _)| if let Op::LoadBlock(_, block) = op { block[axis] } else { 1 });
            runs.reduce(gcd).unwrap_or(dims[axis])
        };
        let block = (0..dims.len()).map(block).collect();
        Some(Self { codes: value, range: are_codes(value)?, zero_point, scale, offset, block })
    }
}

type Range = Option<(i64, i64)>;

/// The bounds of a value that is always a small whole number.
fn range(body: &Body, op: &Op, ranges: &[Range]) -> Range {
    let fits = |data_type: DataType, (least, greatest): (i64, i64)| {
        let (min, max) = data_type.integer_range().unwrap_or((-EXACT, EXACT));
        (!data_type.is_float() || data_type.bits() >= 16) && min <= least && greatest <= max
    };
    let bounds = match *op {
        Op::Load(ref view) | Op::LoadBlock(ref view, _) => view.data_type.integer_range(),
        Op::Constant(_, Scalar::Int(value)) => Some((value, value)),
        Op::Constant(_, Scalar::Float(value)) if value.fract() == 0.0 => Some((value as i64, value as i64)),
        Op::Cast(to, x) if to != Type::Bool => ranges[x],
        Op::Round(data_type, x) | Op::Wrap(data_type, x) => {
            let whole = data_type.integer_range().filter(|_| body.kind(x) == Kind::Int);
            ranges[x].filter(|&range| fits(data_type, range)).or(whole)
        }
        Op::Binary(Binary::Add, x, y) => ranges[x].zip(ranges[y]).map(|(x, y)| (x.0 + y.0, x.1 + y.1)),
        Op::Binary(Binary::Sub, x, y) => ranges[x].zip(ranges[y]).map(|(x, y)| (x.0 - y.1, x.1 - y.0)),
        Op::Binary(Binary::BitAnd, x, y) => {
            [x, y].into_iter().filter_map(|x| ranges[x]).filter(|range| range.0 >= 0).map(|range| (0, range.1)).min()
        }
        Op::Binary(Binary::ShiftRight, x, _) => ranges[x].map(|(least, greatest)| (least.min(0), greatest.max(0))),
        _ => None,
    };
    bounds.filter(|&(least, greatest)| least >= -EXACT * EXACT && greatest <= EXACT * EXACT)
}
