//! Collects what the host gives a template, and writes the source.

use std::fmt::Display;
use std::hash::{Hash, Hasher};

use ferrodnn_ir::{BufferId, Digest};

use super::parameters::{Address, FieldValue, Parameters};

/// A kernel's text, which includes [`TEMPLATES`](crate::TEMPLATES) by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// The name of its entry point.
    pub name: String,
    /// CUDA C++.
    pub text: String,
}

impl Hash for Source {
    /// Each new set of sizes looks up all its kernels, and this is ten times as fast as hashing the text.
    fn hash<H: Hasher>(&self, state: &mut H) {
        Digest::of(self.text.as_bytes()).hash(state);
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    pub blocks: usize,
    pub threads: usize,
    /// How many blocks must fit one multiprocessor, which limits their registers.
    pub blocks_per_sm: usize,
    pub shared_bytes: usize,
}

impl Grid {
    /// Enough blocks of `threads` to give each of `items` a thread.
    pub fn covering(items: usize, threads: usize) -> Self {
        Self { blocks: items.div_ceil(threads), threads, blocks_per_sm: 1, shared_bytes: 0 }
    }
}

#[derive(Debug)]
pub(crate) struct KernelLaunch {
    pub source: Source,
    pub grid: Grid,
    pub parameters: Parameters,
}

impl KernelLaunch {
    /// The fewest launches of `loop/maps.cu` that do the work of these of `loop/map.cu`, which have one source.
    pub fn batches(members: &[Self]) -> impl Iterator<Item = Self> {
        let (first, size) = (&members[0], members[0].parameters.bytes.len());
        let room = (Parameters::LIMIT / (size + size_of::<u64>())).max(1);
        let text = format!("{}constexpr int MEMBERS = {room};\n#include \"loop/maps.cu\"\n", first.source.text);
        members.chunks(room).map(move |members| {
            let (mut bytes, mut relocations, mut ends, mut blocks) = (Vec::new(), Vec::new(), Vec::new(), 0);
            for Self { parameters, grid, .. } in members {
                relocations.extend(parameters.relocations.iter().map(|(at, own)| (bytes.len() + at, own.clone())));
                bytes.extend(&parameters.bytes);
                blocks += grid.blocks;
                ends.extend((blocks as u64).to_le_bytes());
            }
            bytes.resize(room * size, 0);
            bytes.extend(ends);
            bytes.resize(room * (size + size_of::<u64>()), 0);
            Self {
                source: Source { name: "loop_maps".into(), text: text.clone() },
                grid: Grid { blocks, ..first.grid },
                parameters: Parameters { bytes, relocations, is_wide: first.parameters.is_wide },
            }
        })
    }
}

/// A launch being described.
#[derive(Clone)]
pub(crate) struct KernelBuilder {
    template: &'static str,
    definitions: String,
    fields: Vec<(String, FieldValue)>,
    code: String,
}

impl KernelBuilder {
    /// `template` is a path under `kernels/`, without its extension.
    pub fn new(template: &'static str) -> Self {
        Self { template, definitions: String::with_capacity(1024), fields: Vec::with_capacity(32), code: String::new() }
    }

    /// Makes a header's types available to the fields.
    pub fn include(&mut self, header: &str) -> &mut Self {
        append!(self.definitions, "#include \"{header}.cuh\"\n");
        self
    }

    pub fn constant(&mut self, name: &str, value: impl Display) -> &mut Self {
        append!(self.definitions, "constexpr auto {name} = {value};\n");
        self
    }

    pub fn constants(&mut self, name: &str, values: impl IntoIterator<Item: Display>) -> &mut Self {
        let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
        append!(self.definitions, "__device__ constexpr int {name}[] = {{{}}};\n", values.join(", "));
        self
    }

    pub fn alias(&mut self, name: &str, type_name: impl Display) -> &mut Self {
        append!(self.definitions, "using {name} = {type_name};\n");
        self
    }

    pub fn field(&mut self, name: &str, value: impl Into<FieldValue>) -> &mut Self {
        self.fields.push((name.to_owned(), value.into()));
        self
    }

    /// A field that the template asks for with `HAS`. It is declared either way, so that both sides must spell it alike.
    pub fn optional(&mut self, name: &str, value: Option<impl Into<FieldValue>>) -> &mut Self {
        self.field(name, value.map_or(FieldValue::Absent, Into::into))
    }

    /// Adds functions that can use the constants and `Params`.
    pub fn code(&mut self, code: &str) -> &mut Self {
        self.code += code;
        self
    }

    /// Adds a header that builds on the functions so far.
    pub fn part(&mut self, header: &str) -> &mut Self {
        self.code(&format!("#include \"{header}.cuh\"\n"))
    }

    pub fn finish(mut self, grid: Grid, address: &dyn Fn(BufferId) -> Address) -> KernelLaunch {
        self.constant("THREADS", grid.threads);
        self.constant("BLOCKS_PER_SM", grid.blocks_per_sm).constant("SHARED_BYTES", grid.shared_bytes);
        let Self { template, definitions, fields, code } = self;
        let (parameters, declaration) = Parameters::new(&fields, address);
        let text = format!(
            "#include \"base/prelude.cuh\"\nusing Index = {};\n#include \"base/view.cuh\"\n\
             {definitions}\n{declaration}\n{code}\n#include \"{template}.cu\"\n",
            if parameters.is_wide { "i64" } else { "int" },
        );
        KernelLaunch { source: Source { name: template.replace('/', "_"), text }, grid, parameters }
    }
}
