//! Whole-number arithmetic on named sizes, as Python writes and means it.

use crate::{Result, ensure, error};

/// Bounds the recursion of parsing, evaluating and dropping a formula.
const MOST_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Formula {
    Number(i64),
    /// The size at this place among the graph's.
    Size(usize),
    Apply(Function, Box<[Formula; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Function {
    Add,
    Sub,
    Mul,
    FloorDiv,
    Mod,
    Min,
    Max,
}

/// The infix operators, from the loosest to the tightest.
const OPERATORS: [&[(&str, Function)]; 2] = [
    &[("+", Function::Add), ("-", Function::Sub)],
    &[("*", Function::Mul), ("//", Function::FloorDiv), ("%", Function::Mod)],
];

impl Formula {
    pub fn parse(text: &str, names: &[String]) -> Result<Self> {
        ensure!(text.len() <= MOST_BYTES, "a formula has {} bytes; the limit is {MOST_BYTES}", text.len());
        let mut parser = Parser { rest: text, names };
        let formula = parser.chain(0).and_then(|formula| parser.end().map(|()| formula));
        formula.map_err(|cause| error!(Invalid, "the formula {text:?}: {cause}"))
    }

    /// Clears the flag of each size that goes through more than sums and products.
    pub fn rule_out(&self, is_polynomial: &mut [bool], is_under_more: bool) {
        match self {
            Self::Number(_) => {}
            Self::Size(at) => is_polynomial[*at] &= !is_under_more,
            Self::Apply(function, operands) => {
                let is_more = !matches!(function, Function::Add | Function::Sub | Function::Mul);
                operands.iter().for_each(|operand| operand.rule_out(is_polynomial, is_under_more || is_more));
            }
        }
    }

    /// `None` if it overflows or divides by zero.
    pub fn value(&self, sizes: &[i64]) -> Option<i64> {
        let (function, [a, b]) = match self {
            Self::Number(number) => return Some(*number),
            Self::Size(at) => return Some(sizes[*at]),
            Self::Apply(function, operands) => (function, [operands[0].value(sizes)?, operands[1].value(sizes)?]),
        };
        let floor = || Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0)));
        match function {
            Function::Add => a.checked_add(b),
            Function::Sub => a.checked_sub(b),
            Function::Mul => a.checked_mul(b),
            Function::FloorDiv => floor(),
            Function::Mod => a.checked_sub(floor()?.checked_mul(b)?),
            Function::Min => Some(a.min(b)),
            Function::Max => Some(a.max(b)),
        }
    }
}

pub(super) fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

struct Parser<'a> {
    rest: &'a str,
    names: &'a [String],
}

impl Parser<'_> {
    fn take(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.take(token), "expected {token:?} before {:?}", self.rest);
        Ok(())
    }

    fn end(&self) -> Result<()> {
        ensure!(self.rest.trim().is_empty(), "expected +, -, *, // or % before {:?}", self.rest);
        Ok(())
    }

    fn chain(&mut self, level: usize) -> Result<Formula> {
        let Some(operators) = OPERATORS.get(level) else { return self.operand() };
        let mut left = self.chain(level + 1)?;
        while let Some(&(_, function)) = operators.iter().find(|(token, _)| self.take(token)) {
            left = Formula::Apply(function, Box::new([left, self.chain(level + 1)?]));
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Formula> {
        if self.take("-") {
            return Ok(Formula::Apply(Function::Sub, Box::new([Formula::Number(0), self.operand()?])));
        }
        if self.take("(") {
            return self.chain(0).and_then(|inner| self.expect(")").map(|()| inner));
        }
        let (rest, word) = (self.rest.trim_start(), self.rest.trim_start().split(|it| !is_in_word(it)).next());
        let word = word.filter(|word| !word.is_empty());
        let word = word.ok_or_else(|| error!(Invalid, "expected a size or a number before {rest:?}"))?;
        self.rest = &rest[word.len()..];
        if matches!(word, "min" | "max") && self.take("(") {
            let (first, (), second, ()) = (self.chain(0)?, self.expect(",")?, self.chain(0)?, self.expect(")")?);
            let function = if word == "min" { Function::Min } else { Function::Max };
            return Ok(Formula::Apply(function, Box::new([first, second])));
        }
        let size = self.names.iter().position(|name| name == word).map(Formula::Size);
        let known = size.or(word.parse().ok().map(Formula::Number));
        known.ok_or_else(|| error!(Invalid, "there is no size {word:?}; the graph has {:?}", self.names))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Result<Option<i64>> {
        Formula::parse(text, &["n".into(), "größe".into()]).map(|formula| formula.value(&[7, 3]))
    }

    #[test]
    fn formulas_mean_what_they_do_in_python() {
        let cases =
            [("n", 7), (" 2*n+größe ", 17), ("n - größe - 1", 3), ("-n // 2", -4), ("-n % 3", 2), ("n % -3", -2)];
        for (text, wanted) in cases.into_iter().chain([("(n + 1) // 2 * 3", 12), ("max(n, min(9, n * n))", 9)]) {
            assert_eq!(value(text), Ok(Some(wanted)), "{text}");
        }
        assert_eq!(value("n // (größe - 3)"), Ok(None));
        assert_eq!(value("n * 9223372036854775807"), Ok(None));
    }

    #[test]
    fn a_faulty_formula_is_told_why() {
        let deep = "(".repeat(100_000);
        let cases = [("m", "no size \"m\""), ("n / 2", "//"), ("(n", "\")\""), ("", "a size or"), (&deep, "limit")];
        for (text, cause) in cases {
            assert!(value(text).unwrap_err().to_string().contains(cause), "{text:.9}");
        }
    }
}
