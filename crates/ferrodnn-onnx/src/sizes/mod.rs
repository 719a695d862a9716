//! Integers that follow from named sizes.
//!
//! A [`Dim`] has a value, and a formula for other sizes. Arithmetic keeps both. Comparing one, or taking its value, records
//! a guard, so code that is written as if for plain numbers is right wherever the guards hold.

mod guards;
mod polynomial;

use std::cell::RefCell;
use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Div, Mul, Rem, Sub};

pub use guards::Guards;
use guards::{Relation, floor_divide};
pub use polynomial::Polynomial;
use typed_arena::Arena;

/// A longer formula is given up for its value. Graphs take twice as much.
const LONGEST_FORMULA: usize = 512;

/// The named sizes of one translation.
#[derive(Default)]
pub struct Sizes<'b> {
    terms: Arena<Term<'b>>,
    /// The formula of each atom.
    atoms: RefCell<Vec<String>>,
    guards: RefCell<Guards>,
}

pub struct Term<'b> {
    sizes: &'b Sizes<'b>,
    polynomial: Polynomial,
    formula: String,
    value: i64,
}

/// An integer. Arithmetic wraps around, and division rounds down.
#[derive(Clone, Copy)]
pub enum Dim<'b> {
    Fixed(i64),
    Varying(&'b Term<'b>),
}

impl<'b> Sizes<'b> {
    /// Adds a named size. All come before any arithmetic.
    pub fn named(&'b self, name: &str, value: i64) -> Dim<'b> {
        self.atoms.borrow_mut().push(name.into());
        let atom = Polynomial::atom(self.atoms.borrow().len() - 1);
        self.term(atom, value)
    }

    pub fn take_guards(&self) -> Guards {
        self.guards.take()
    }

    fn term(&'b self, polynomial: Polynomial, value: i64) -> Dim<'b> {
        if polynomial.is_constant() {
            return Dim::Fixed(value);
        }
        let formula = polynomial.formula(&self.atoms.borrow());
        let is_short = formula.len() <= LONGEST_FORMULA;
        let dim = Dim::Varying(self.terms.alloc(Term { sizes: self, polynomial, formula, value }));
        if is_short { dim } else { Dim::Fixed(dim.get()) }
    }

    fn quotient(&self, operands: [Polynomial; 2]) -> Polynomial {
        let (quotients, atoms) = (&mut self.guards.borrow_mut().quotients, &mut *self.atoms.borrow_mut());
        let named = atoms.len() - quotients.len();
        let known = quotients.iter().position(|known| *known == operands).unwrap_or_else(|| {
            atoms.push(format!("(({})//({}))", operands[0].formula(atoms), operands[1].formula(atoms)));
            quotients.push(operands);
            quotients.len() - 1
        });
        Polynomial::atom(named + known)
    }
}

impl<'b> Dim<'b> {
    /// The value, to which the translation is then tied.
    pub fn get(self) -> i64 {
        self.compare(Relation::Equal, Self::Fixed(self.hint()));
        self.hint()
    }

    /// The present value, without a guard: for messages, limits, and numbers that are given their formula too.
    pub fn hint(self) -> i64 {
        match self {
            Self::Fixed(value) => value,
            Self::Varying(term) => term.value,
        }
    }

    pub fn formula(self) -> Option<&'b str> {
        self.term().map(|term| term.formula.as_str())
    }

    pub fn polynomial(self) -> Polynomial {
        self.term().map_or_else(|| Polynomial::constant(self.hint()), |term| term.polynomial.clone())
    }

    /// Whether the two are equal at all sizes. This needs no guard, so it suits a choice between two right answers.
    pub fn is_always(self, other: impl Into<Self>) -> bool {
        match (self, other.into()) {
            (Self::Fixed(a), Self::Fixed(b)) => a == b,
            (Self::Varying(a), Self::Varying(b)) => a.polynomial == b.polynomial,
            _ => false,
        }
    }

    pub fn min(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        if other < self { other } else { self }
    }

    pub fn max(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        if self < other { other } else { self }
    }

    pub fn div_ceil(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self + divisor - 1) / divisor
    }

    fn term(self) -> Option<&'b Term<'b>> {
        if let Self::Varying(term) = self { Some(term) } else { None }
    }

    fn compare(self, relation: Relation, other: Self) -> bool {
        let answer = relation.holds(self.hint(), other.hint());
        if let Some(term) = self.term().or(other.term()).filter(|_| !self.is_always(other)) {
            term.sizes.guards.borrow_mut().answers.insert((self.polynomial(), relation, other.polynomial(), answer));
        }
        answer
    }

    fn combine(self, other: Self, value: i64, polynomial: impl FnOnce(&Sizes, [Polynomial; 2]) -> Polynomial) -> Self {
        let Some(Term { sizes, .. }) = self.term().or(other.term()) else { return Self::Fixed(value) };
        sizes.term(polynomial(sizes, [self.polynomial(), other.polynomial()]), value)
    }
}

/// The product of some sizes.
pub fn volume<'b>(shape: &[Dim<'b>]) -> Dim<'b> {
    shape.iter().fold(Dim::Fixed(1), |volume, &size| volume * size)
}

/// Whether two shapes are equal at all sizes.
pub fn are_always_equal<'b>(a: &[Dim<'b>], b: &[Dim<'b>]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, &b)| a.is_always(b))
}

/// The [values](Dim::get).
pub fn fixed(dims: &[Dim]) -> Vec<i64> {
    dims.iter().map(|dim| dim.get()).collect()
}

pub fn hints(dims: &[Dim]) -> Vec<i64> {
    dims.iter().map(|dim| dim.hint()).collect()
}

impl From<i64> for Dim<'_> {
    fn from(value: i64) -> Self {
        Self::Fixed(value)
    }
}

impl<T: Into<Self>> Add<T> for Dim<'_> {
    type Output = Self;

    fn add(self, other: T) -> Self {
        let other = other.into();
        self.combine(other, self.hint().wrapping_add(other.hint()), |_, [a, b]| a.plus(&b))
    }
}

impl<T: Into<Self>> Sub<T> for Dim<'_> {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        self + other.into() * -1
    }
}

impl<T: Into<Self>> Mul<T> for Dim<'_> {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        let other = other.into();
        self.combine(other, self.hint().wrapping_mul(other.hint()), |_, [a, b]| a.times(&b))
    }
}

impl<T: Into<Self>> Div<T> for Dim<'_> {
    type Output = Self;

    fn div(self, other: T) -> Self {
        let other = other.into();
        if other == 0 {
            return Self::Fixed(0);
        }
        let value = floor_divide(self.hint(), other.hint());
        self.combine(other, value, |sizes, [a, b]| a.over(&b).unwrap_or_else(|| sizes.quotient([a, b])))
    }
}

impl<T: Into<Self>> Rem<T> for Dim<'_> {
    type Output = Self;

    fn rem(self, other: T) -> Self {
        let other = other.into();
        self - self / other * other
    }
}

impl<T: Into<Self> + Copy> PartialEq<T> for Dim<'_> {
    fn eq(&self, other: &T) -> bool {
        self.compare(Relation::Equal, (*other).into())
    }
}

/// Each operator asks only its own question, so that its guard holds as widely as it can.
impl<T: Into<Self> + Copy> PartialOrd<T> for Dim<'_> {
    fn partial_cmp(&self, other: &T) -> Option<Ordering> {
        Some(self.gt(other).cmp(&self.lt(other)))
    }

    fn lt(&self, other: &T) -> bool {
        self.compare(Relation::Less, (*other).into())
    }

    fn gt(&self, other: &T) -> bool {
        (*other).into().compare(Relation::Less, *self)
    }

    fn le(&self, other: &T) -> bool {
        !self.gt(other)
    }

    fn ge(&self, other: &T) -> bool {
        !self.lt(other)
    }
}

impl fmt::Debug for Dim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hint().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guards_hold_exactly_where_the_same_choices_are_made() {
        let sizes = Sizes::default();
        let tokens = sizes.named("tokens", 10);
        let (kept, is_even) = (tokens.min(512), tokens % 2 == 0);
        assert!(is_even && (kept * 384 / (tokens * 32)).is_always(12));
        let guards = sizes.take_guards();
        let admitted = Vec::from_iter([0, 2, 7, 512, 514].into_iter().filter(|&size| guards.admit(&[size]).is_some()));
        assert_eq!(admitted, [2, 512]);
    }
}
