//! The flags of one line.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use ferrodnn::Tensor;

/// A flag's letter, its long name, and the driver's default.
pub type Flag = (&'static str, &'static str, &'static str);

/// How the driver measures and verifies, which does not change the problem.
const MEASUREMENT: &[Flag] = &[("t", "time", "0"), ("V", "verify", "1"), ("i", "iter", "10"), ("w", "wall", "0")];

/// The shape of the input, in most commands.
pub const IMAGE: &[Flag] =
    &[("n", "batchsize", "100"), ("c", "in_channels", "3"), ("H", "in_h", "32"), ("W", "in_w", "32")];

/// The value of every flag, given or not, by its long name.
pub struct Flags<'a>(HashMap<&'static str, &'a str>);

impl<'a> Flags<'a> {
    /// Of two defaults for a flag, that of the later group holds.
    pub fn new(arguments: &[&'a str], groups: &[&[Flag]]) -> Result<Self> {
        let known = groups.iter().copied().flatten().chain(MEASUREMENT);
        let mut values: HashMap<_, _> = known.clone().map(|&(_, name, default)| (name, default)).collect();
        for pair in arguments.chunks(2) {
            let is_meant = |(letter, name, _): &&Flag| {
                pair[0].strip_prefix("--") == Some(name) || pair[0].strip_prefix('-') == Some(letter)
            };
            let (_, name, _) =
                known.clone().find(is_meant).with_context(|| format!("there is no flag {:?}", pair[0]))?;
            values.insert(name, pair.get(1).with_context(|| format!("{} has no value", pair[0]))?);
        }
        Ok(Self(values))
    }

    pub fn text(&self, name: &str) -> &str {
        self.0[name]
    }

    pub fn real(&self, name: &str) -> Result<f64> {
        let text = self.0[name];
        text.parse().map_err(|_| anyhow!("--{name} is {text:?}, but must be a number"))
    }

    pub fn number(&self, name: &str) -> Result<i64> {
        let text = self.0[name];
        text.parse::<u32>().map(i64::from).map_err(|_| anyhow!("--{name} is {text:?}, but must be a count below 2^32"))
    }

    pub fn switch(&self, name: &str) -> Result<bool> {
        let number = self.number(name)?;
        ensure!(number <= 1, "--{name} is {number}, but must be 0 or 1");
        Ok(number == 1)
    }

    /// The values of `PREFIX_d`, `PREFIX_h` and `PREFIX_w`, or of the last two.
    pub fn spatial(&self, prefix: &str, axes: usize) -> Result<Vec<i64>> {
        ["d", "h", "w"][3 - axes..].iter().map(|axis| self.number(&format!("{prefix}_{axis}"))).collect()
    }

    /// The dims of the input.
    pub fn image(&self, axes: usize) -> Result<Vec<i64>> {
        Ok([vec![self.number("batchsize")?, self.number("in_channels")?], self.spatial("in", axes)?].concat())
    }

    pub fn expect(&self, name: &str, only: &str) -> Result<()> {
        let given = self.0[name];
        ensure!(given.eq_ignore_ascii_case(only), "--{name} is {given:?}, but only {only} is supported");
        Ok(())
    }

    /// A tensor in the layout that a flag names.
    pub fn tensor(&self, dims: &[i64], flag: &str) -> Result<Tensor> {
        let layout = self.0[flag];
        laid_out(dims, layout)
            .with_context(|| format!("--{flag} is {layout:?}, but must be NCHW, NHWC, NCDHW or NDHWC"))
    }
}

pub fn laid_out(dims: &[i64], layout: &str) -> Option<Tensor> {
    match &*layout.to_ascii_uppercase() {
        "NW" | "NCHW" | "NCDHW" => Some(Tensor::new(dims).row_major()),
        "NHWC" | "NDHWC" => Some(Tensor::new(dims).channels_last()),
        _ => None,
    }
}
