use anyhow::Result;
use ferrodnn_graph::generate;

/// Print a document that is generated from the operations' declarations
#[derive(clap::Args)]
pub struct Schema {
    document: Document,
}

#[derive(Clone, clap::ValueEnum)]
enum Document {
    /// hipdnn_backend.h, for C and C++
    Header,
    /// The names under which hipDNN's frontend includes that
    #[value(hide = true)]
    HeaderNames,
    /// The FlatBuffers schema of binary graphs
    Fbs,
    /// The operation reference
    Markdown,
    /// The Python package's method for each operation
    Python,
}

impl Schema {
    pub fn execute(self) -> Result<()> {
        let text = match self.document {
            Document::Header => generate::c_header(),
            Document::HeaderNames => Vec::from_iter(generate::c_header_names()).join("\n"),
            Document::Fbs => generate::flatbuffers_schema(),
            Document::Python => generate::python_operations(),
            Document::Markdown => generate::operation_reference(ferrodnn::internal::engine_support),
        };
        Ok(say!("{}", text.trim_end())?)
    }
}
