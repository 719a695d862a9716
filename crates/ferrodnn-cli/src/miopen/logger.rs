//! Where MIOpen's logger and its driver disagree. A logged command is rewritten as the driver's for the same call.

use super::split;

/// Without the log's prefix, a command is rewritten only where the driver would refuse it.
pub fn respelled(mut words: Vec<String>, is_logged: bool) -> Vec<String> {
    // The logger leaves out the name of most fusions.
    if let Some(at) = words.iter().take(2).position(|word| word == "-J") {
        match words.first().map(String::as_str) {
            Some("fp16" | "bfp16") => words[0].insert_str(0, "CBAInfer"),
            _ if at == 0 => words.insert(0, "CBAInfer".into()),
            _ => {}
        }
    }
    let Some((operation, _)) = words.first().and_then(|name| split(name)) else { return words };
    let mut line = Line(words);
    match operation {
        "conv" if is_logged && line.value("-m") == Some("trans") => line.count_filters_of_all_groups(),
        "pool" if is_logged && line.value("-F") == Some("0") => line.set("-F", "2"),
        "layernorm" if line.value("-n").is_some() && line.value("-c").is_some() => line.state_the_rank(),
        "CBAInfer" => line.respell_fusion(is_logged),
        _ => {}
    }
    line.0
}

/// An operation, then flags with their values.
struct Line(Vec<String>);

impl Line {
    fn position(&self, flag: &str) -> Option<usize> {
        (1..self.0.len().saturating_sub(1)).step_by(2).find(|&at| self.0[at] == flag)
    }

    fn value(&self, flag: &str) -> Option<&str> {
        self.position(flag).map(|at| &*self.0[at + 1])
    }

    fn set(&mut self, flag: &str, value: &str) {
        match self.position(flag) {
            Some(at) => self.0[at + 1] = value.into(),
            None => _ = self.0.splice(1..1, [flag.into(), value.into()]),
        }
    }

    fn rename(&mut self, flag: &str, new: &str) {
        self.position(flag).into_iter().for_each(|at| self.0[at] = new.into());
    }

    /// The logger gives the output channels of one group of a transposed convolution.
    fn count_filters_of_all_groups(&mut self) {
        let number = |flag| self.value(flag)?.parse::<u32>().ok().map(u64::from);
        if let Some((each, groups)) = number("-k").zip(number("-g")) {
            self.set("-k", &(each * groups).to_string());
        }
    }

    /// The logger leaves out the axes that the tensor lacks, where the driver wants a 0.
    fn state_the_rank(&mut self) {
        self.rename("-n", "-N");
        self.rename("-c", "-C");
        for (flag, long) in [("-W", "--in_w"), ("-H", "--in_h")] {
            if self.value(flag).or(self.value(long)).is_none() {
                self.set(flag, "0");
            }
        }
    }

    fn respell_fusion(&mut self, is_logged: bool) {
        let is_old = self.value("-F").is_some();
        self.rename("-F", "-J");
        // A norm and its activation are logged with the flags of `bnorm`.
        let inverse = self.position("-I").filter(|&at| self.0[at + 1] == "0");
        let is_norm = self.value("-J") == Some("2") && (is_logged || inverse.is_some());
        if is_norm {
            inverse.into_iter().for_each(|at| _ = self.0.drain(at..at + 2));
            self.rename("-m", "-M");
            if self.value("-D").is_some() {
                self.rename("-D", "--in_d");
                self.set("--spatial_dim", "3");
            }
        }
        if (is_norm || (is_old && is_logged)) && self.0[0] == "CBAInferfp16" {
            self.0[0] = "CBAInferbfp16".into();
        }
    }
}
