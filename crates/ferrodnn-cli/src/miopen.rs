//! MIOpenDriver's `conv` and `bnorm` command lines, in which the shapes of real models circulate.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ferrodnn::ops::{self, Convolution};
use ferrodnn::{DataType, Graph, Tensor, TensorId};

/// The most commands in one file, and the most bytes of one.
const MOST_LINES: usize = 1 << 16;
const MOST_LINE_BYTES: usize = 1 << 12;

/// Each flag's long name, after its letter if it has one.
const SHARED_FLAGS: &str = "n:batchsize c:in_channels H:in_h W:in_w F:forw m:mode t:time V:verify i:iter w:wall";
const CONV_FLAGS: &str = "\
    k:out_channels !:in_d y:fil_h x:fil_w @:fil_d p:pad_h q:pad_w $:pad_d u:conv_stride_h v:conv_stride_w \
    #:conv_stride_d l:dilation_h j:dilation_w ^:dilation_d g:group_count _:spatial_dim I:in_layout f:fil_layout \
    O:out_layout :pad_mode :trans_output_pad_h :trans_output_pad_w :trans_output_pad_d s:search S:solution";
const BNORM_FLAGS: &str = "D:in_d L:layout b:back s:save r:run";

/// Whether this is meant as a command, and not as the name of a file.
pub fn is_command(text: &str) -> bool {
    let words = command_words(text);
    words.len() > 1 && words[0].starts_with(|c: char| c.is_ascii_alphabetic()) && words[1].starts_with('-')
}

/// The graphs of every line that is neither blank nor a comment.
pub fn read(text: &str) -> Result<Vec<Graph>> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    ensure!(lines.clone().count() <= MOST_LINES, "it has more than {MOST_LINES} commands");
    let mut graphs = Vec::new();
    for (number, line) in lines {
        graphs.extend(read_line(line).with_context(|| format!("line {number}"))?);
    }
    ensure!(!graphs.is_empty(), "it holds neither a graph nor a MIOpenDriver command");
    Ok(graphs)
}

/// The words after a count, the driver's path, or whatever MIOpen's log puts before that, up to a comment.
fn command_words(line: &str) -> Vec<&str> {
    let words: Vec<_> = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
    let after_count = words.first().is_some_and(|word| word.parse::<u64>().is_ok()).into();
    let start = words.iter().position(|word| word.ends_with("MIOpenDriver")).map_or(after_count, |at| at + 1);
    words[start..].to_vec()
}

fn read_line(line: &str) -> Result<Vec<Graph>> {
    use DataType::{BFloat16, Float, Half};
    ensure!(line.len() <= MOST_LINE_BYTES, "it is longer than the limit of {MOST_LINE_BYTES} bytes");
    let words = command_words(line);
    let (operation, arguments) = words.split_first().context("there is no operation")?;
    let convolutions = |data_type| Flags::new(arguments, CONV_FLAGS)?.convolutions(data_type);
    let batchnorm =
        |data_type, parameters| Ok(vec![Flags::new(arguments, BNORM_FLAGS)?.batchnorm(data_type, parameters)?]);
    let graphs: Result<Vec<Graph>> = match &*operation.to_ascii_lowercase() {
        "conv" | "convfp32" => convolutions(Float),
        "convfp16" => convolutions(Half),
        "convbfp16" => convolutions(BFloat16),
        "bnorm" | "bn" => batchnorm(Float, Float),
        "bnormfp16" | "bnfp16" => batchnorm(Half, Float),
        "bnormbfp16" | "bnbfp16" => batchnorm(BFloat16, Float),
        "bnormfp16fp32" => batchnorm(Half, Half),
        "bnormbfp16fp32" => batchnorm(BFloat16, BFloat16),
        _ => bail!("{operation:.40?} starts neither a JSON graph nor a MIOpenDriver conv or bnorm command"),
    };
    let mut graphs = graphs?;
    let (command, is_alone) = (words.join(" "), graphs.len() == 1);
    for graph in &mut graphs {
        graph.name = if is_alone { command.clone() } else { format!("{command} ({})", graph.name) };
        graph.validate()?;
    }
    Ok(graphs)
}

/// The value of each flag that is given, by its long name.
struct Flags<'a>(HashMap<&'static str, &'a str>);

impl<'a> Flags<'a> {
    fn new(arguments: &[&'a str], own: &'static str) -> Result<Self> {
        let known = [own, SHARED_FLAGS].into_iter().flat_map(str::split_whitespace).filter_map(|it| it.split_once(':'));
        let read = |pair: &[&'a str]| {
            let is_meant = |&(letter, name): &(&str, &str)| {
                pair[0].strip_prefix("--") == Some(name)
                    || (!letter.is_empty() && pair[0].strip_prefix('-') == Some(letter))
            };
            let (_, name) = known.clone().find(is_meant).with_context(|| format!("there is no flag {:?}", pair[0]))?;
            Ok((name, *pair.get(1).with_context(|| format!("{} has no value", pair[0]))?))
        };
        arguments.chunks(2).map(read).collect::<Result<_>>().map(Self)
    }

    fn number(&self, name: &str, default: i64) -> Result<i64> {
        let Some(text) = self.0.get(name) else { return Ok(default) };
        text.parse::<u32>().map(i64::from).map_err(|_| anyhow!("--{name} is {text:?}, but must be a count below 2^32"))
    }

    /// The values of `PREFIX_d`, `PREFIX_h` and `PREFIX_w`, or of the last two.
    fn spatial(&self, prefix: &str, axes: usize, default: i64) -> Result<Vec<i64>> {
        ["d", "h", "w"][3 - axes..].iter().map(|axis| self.number(&format!("{prefix}_{axis}"), default)).collect()
    }

    fn expect(&self, name: &str, only: &str) -> Result<()> {
        let given = self.0.get(name).unwrap_or(&only);
        ensure!(given.eq_ignore_ascii_case(only), "--{name} is {given:?}, but only {only} is supported");
        Ok(())
    }

    /// A tensor in the layout that a flag names.
    fn tensor(&self, name: &str, dims: &[i64], flag: &str) -> Result<Tensor> {
        let tensor = Tensor::new(dims).name(name);
        match &*self.0.get(flag).unwrap_or(&"NCHW").to_ascii_uppercase() {
            "NCHW" | "NCDHW" => Ok(tensor.row_major()),
            "NHWC" | "NDHWC" => Ok(tensor.channels_last()),
            other => bail!("--{flag} is {other:?}, but must be NCHW, NHWC, NCDHW or NDHWC"),
        }
    }

    fn image(&self, axes: usize) -> Result<Vec<i64>> {
        Ok([vec![self.number("batchsize", 1)?, self.number("in_channels", 1)?], self.spatial("in", axes, 1)?].concat())
    }

    /// A graph for each direction that `--forw` has a bit for. 0 stands for all three.
    fn convolutions(&self, data_type: DataType) -> Result<Vec<Graph>> {
        self.expect("mode", "conv")?;
        self.expect("pad_mode", "default")?;
        let (axes, directions) = (self.number("spatial_dim", 2)? as usize, self.number("forw", 1)?);
        ensure!(matches!(axes, 2 | 3), "--spatial_dim is {axes}, but must be 2 or 3");
        ensure!(axes == 3 || self.number("in_d", 1)? <= 1, "--in_d needs --spatial_dim 3");
        ensure!(directions < 8, "--forw is {directions}, but must be 1, 2, 4, a sum of them, or 0 for all");
        let (x, filters, groups) = (self.image(axes)?, self.number("out_channels", 1)?, self.number("group_count", 1)?);
        ensure!(groups > 0 && x[1] % groups == 0, "{groups} groups do not divide {} channels", x[1]);
        let w = [vec![filters, x[1] / groups], self.spatial("fil", axes, 1)?].concat();
        let convolution = (Convolution::default().padding(self.spatial("pad", axes, 0)?))
            .stride(self.spatial("conv_stride", axes, 1)?)
            .dilation(self.spatial("dilation", axes, 1)?);

        let (x, w) = (self.tensor("x", &x, "in_layout")?, self.tensor("w", &w, "fil_layout")?);
        let mut probe = Graph::new(data_type);
        let [image, filter] = [&x, &w].map(|tensor| probe.tensor(tensor.clone()));
        let result = probe.add(ops::conv_fprop(image, filter, convolution.clone())).y;
        let y = self.tensor("y", &probe.resolved()?[result].dims, "out_layout")?;

        type Build = fn(&mut Graph, [TensorId; 3], Convolution);
        let all: [(i64, &str, [&str; 3], Build); 3] = [
            (1, "fprop", ["x", "w", "y"], |graph, [x, w, y], c| _ = graph.add(ops::conv_fprop(x, w, c).y(y))),
            (2, "dgrad", ["dx", "w", "dy"], |graph, [dx, w, dy], c| _ = graph.add(ops::conv_dgrad(dy, w, c).dx(dx))),
            (4, "wgrad", ["x", "dw", "dy"], |graph, [x, dw, dy], c| _ = graph.add(ops::conv_wgrad(dy, x, c).dw(dw))),
        ];
        let wanted = all.into_iter().filter(|(bit, ..)| directions == 0 || directions & bit != 0);
        let graph = |(_, direction, names, build): (_, &str, [&str; 3], Build)| {
            let mut graph = Graph::new(data_type);
            let tensors = std::array::from_fn(|at| graph.tensor([&x, &w, &y][at].clone().name(names[at])));
            build(&mut graph, tensors, convolution.clone());
            graph.name = direction.into();
            graph
        };
        Ok(wanted.map(graph).collect())
    }

    fn batchnorm(&self, data_type: DataType, parameter_type: DataType) -> Result<Graph> {
        self.expect("mode", "1")?;
        let dims = self.image(if self.0.contains_key("in_d") { 3 } else { 2 })?;
        let per_channel: Vec<_> = (0..dims.len()).map(|axis| if axis == 1 { dims[1] } else { 1 }).collect();
        let (image, mut graph) = (self.tensor("x", &dims, "layout")?, Graph::new(data_type));
        let channels = |name: &str, data_type| Tensor::new(&per_channel[..]).name(name).data_type(data_type);
        let (x, scale) = (graph.tensor(image.clone()), graph.tensor(channels("scale", parameter_type)));
        let [mean, inv_variance] = ["mean", "inv_variance"].map(|name| graph.tensor(channels(name, DataType::Float)));
        if self.number("back", 0)? != 0 {
            let [dy, dx] = ["dy", "dx"].map(|name| graph.tensor(image.clone().name(name)));
            let [dscale, dbias] = ["dscale", "dbias"].map(|name| graph.tensor(channels(name, DataType::Float)));
            let backward = ops::batchnorm_backward(dy, x, scale).mean(mean).inv_variance(inv_variance);
            graph.add(backward.dx(dx).dscale(dscale).dbias(dbias));
            return Ok(graph);
        }
        let (bias, y) = (graph.tensor(channels("bias", parameter_type)), graph.tensor(image.name("y")));
        match self.number("forw", 1)? {
            0 | 1 => {
                let epsilon = graph.tensor(Tensor::constant(1e-5).name("epsilon"));
                graph.add(ops::batchnorm(x, scale, bias, epsilon).y(y).mean(mean).inv_variance(inv_variance));
            }
            2 => _ = graph.add(ops::batchnorm_inference(x, mean, inv_variance, scale, bias).y(y)),
            other => bail!("--forw is {other}, but must be 1 for training or 2 for inference"),
        }
        Ok(graph)
    }
}
