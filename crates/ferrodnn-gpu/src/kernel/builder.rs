//! Collects what the host gives a template, and writes the source.

use std::fmt::Display;

use ferrodnn_ir::BufferId;

use super::parameters::{Address, FieldValue, Parameters};

/// A kernel's text, which includes [`TEMPLATES`](crate::TEMPLATES) by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// The name of its entry point.
    pub name: String,
    /// CUDA C++.
    pub text: String,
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
        Self { template, definitions: String::new(), fields: Vec::new(), code: String::new() }
    }

    /// Makes a header's types available to the fields.
    pub fn include(&mut self, header: &str) -> &mut Self {
        self.definitions += &format!("#include \"{header}.cuh\"\n");
        self
    }

    pub fn constant(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.definitions += &format!("constexpr auto {name} = {value};\n");
        self
    }

    pub fn constants(&mut self, name: &str, values: impl IntoIterator<Item: Display>) -> &mut Self {
        let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
        self.definitions += &format!("__device__ constexpr int {name}[] = {{{}}};\n", values.join(", "));
        self
    }

    pub fn alias(&mut self, name: &str, type_name: impl Display) -> &mut Self {
        self.definitions += &format!("using {name} = {type_name};\n");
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
