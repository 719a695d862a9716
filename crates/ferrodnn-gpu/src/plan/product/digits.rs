//! Any product as a matrix product whose batch, row, column and depth are numbers of several digits.

use crate::kernel::{Divisor, Kernel, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Batch,
    Row,
    Column,
    Depth,
}

/// The tensors, in the order in which everything here lists them.
pub(super) const A: usize = 0;
pub(super) const B: usize = 1;
pub(super) const OUTPUT: usize = 2;

/// An axis, and how far a step of a digit moves along it.
pub(super) type Move = Option<(usize, isize)>;

#[derive(Clone, Debug)]
struct Digit {
    part: Part,
    size: usize,
    moves: [Move; 3],
}

#[derive(Clone, Debug, Default)]
pub(super) struct Digits {
    /// By part, the innermost first.
    digits: Vec<Digit>,
    /// The tensors and axes that a product may leave, each with its coordinate when all digits are zero.
    borders: Vec<(usize, usize, isize)>,
    /// Whether `a` is also skipped at the depths where `b` is, so that a NaN in it meets no stand-in zero.
    pub skips_together: bool,
}

impl Digits {
    /// Adds a digit outside those that its part has.
    pub fn push(&mut self, part: Part, size: usize, moves: [Move; 3]) {
        self.digits.insert(self.digits.partition_point(|digit| digit.part <= part), Digit { part, size, moves });
    }

    /// Says that a tensor's axis starts at `origin`, and that what lies outside it is skipped.
    pub fn border(&mut self, tensor: usize, axis: usize, origin: isize) {
        self.borders.push((tensor, axis, origin));
    }

    pub fn size(&self, part: Part) -> usize {
        self.digits.iter().filter(|digit| digit.part == part).map(|digit| digit.size).product()
    }

    /// The axis that neighbours in a part lie along, and the length of the runs of them that are never cut by a border.
    pub fn run(&self, part: Part, tensor: usize) -> Option<(usize, usize)> {
        let digit = self.digits.iter().find(|digit| digit.part == part && digit.size > 1)?;
        let (axis, weight) = digit.moves[tensor]?;
        let is_bordered =
            |(own, own_move): (usize, &Move)| own_move.is_some_and(|(axis, _)| self.origin(own, axis).is_some());
        Some((axis, if weight == 1 && !digit.moves.iter().enumerate().any(is_bordered) { digit.size } else { 1 }))
    }

    fn origin(&self, tensor: usize, axis: usize) -> Option<isize> {
        self.borders.iter().find(|border| (border.0, border.1) == (tensor, axis)).map(|border| border.2)
    }

    /// Defines the tables of `product/portable.cu`, for tensors of these dims.
    pub fn define(&self, kernel: &mut Kernel, dims: [&[usize]; 3]) {
        let most_axes = dims.iter().map(|dims| dims.len()).max().unwrap_or(0);
        let axes = || (0..3).flat_map(|tensor| (0..most_axes).map(move |axis| (tensor, axis)));
        let moves = || (0..3).flat_map(|tensor| self.digits.iter().map(move |digit| digit.moves[tensor]));
        kernel.constant("MOST_AXES", most_axes).constant("DIGITS", self.digits.len());
        kernel.constant("SKIPS_TOGETHER", self.skips_together);
        kernel.constants("DIGIT_PART", self.digits.iter().map(|digit| digit.part as usize));
        kernel.constants("DIGIT_AXIS", moves().map(|own| own.map_or(-1, |(axis, _)| axis as isize)));
        kernel.constants("CHECKED", axes().map(|(tensor, axis)| self.origin(tensor, axis).is_some()));
        kernel.field("digit_sizes", Value::array(self.digits.iter().map(|digit| Divisor(digit.size))));
        kernel.field("digit_weights", Value::array(moves().map(|own| own.map_or(0, |(_, weight)| weight))));
        kernel.field("origins", Value::array(axes().map(|(tensor, axis)| self.origin(tensor, axis).unwrap_or(0))));
        kernel.field("sizes", Value::array(axes().map(|(tensor, axis)| dims[tensor].get(axis).copied().unwrap_or(1))));
    }
}
