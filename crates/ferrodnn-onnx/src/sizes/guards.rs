//! What a translation has assumed about its named sizes.

use std::collections::BTreeSet;

use super::Polynomial;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    Equal,
    Less,
}

impl Relation {
    pub fn holds(self, left: i64, right: i64) -> bool {
        if self == Self::Equal { left == right } else { left < right }
    }
}

/// The atoms of polynomials are the named sizes, and after them these quotients.
#[derive(Debug, Default)]
pub struct Guards {
    pub(super) quotients: Vec<[Polynomial; 2]>,
    /// Each comparison that was made, with its answer.
    pub(super) answers: BTreeSet<(Polynomial, Relation, Polynomial, bool)>,
}

impl Guards {
    /// The value of every atom at these sizes, if each comparison has the same answer there.
    pub fn admit(&self, sizes: &[i64]) -> Option<Vec<i64>> {
        let mut atoms = sizes.to_vec();
        for [dividend, divisor] in &self.quotients {
            atoms.push(floor_divide(dividend.value(&atoms), divisor.value(&atoms)));
        }
        let mut answers = self.answers.iter();
        let agree =
            answers.all(|(left, is, right, answer)| is.holds(left.value(&atoms), right.value(&atoms)) == *answer);
        agree.then_some(atoms)
    }
}

/// Zero for a divisor of zero, as in a graph's integer arithmetic.
pub fn floor_divide(a: i64, b: i64) -> i64 {
    a.checked_div(b).map_or(0, |quotient| quotient - i64::from(a % b != 0 && (a < 0) != (b < 0)))
}
