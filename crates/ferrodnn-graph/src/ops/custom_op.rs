use ferrodnn_ir::{Opaque, Primitive};

use super::{Op, Operation, SCHEMAS};
use crate::format::{read_attributes, write_attributes};
use crate::lower::Lowering;
use crate::schema::{Json, Presence, Role, Storage, Value};
use crate::shape::{Shapes, Strides};
use crate::{Context, Graph, Result, Sampler, TensorId, ensure, limits};

operation! {
    /// An operation whose code the user registers on the handle under an id.
    ///
    /// It is never fused or dropped, and its operands arrive in the types and strides that they declare.
    pub fn custom_op(custom_op_id: impl Into<String>) -> CustomOp {
        /// What it reads.
        Input inputs: Vec<TensorId> = (1, HIPDNN_ATTR_OPERATION_CUSTOM_OP_INPUTS_EXT = 3000)
            .stored_as("input_tensor_uids"),
        /// What it writes. Their dims must be given; without strides they are row-major.
        Output outputs: Vec<TensorId> = (2, HIPDNN_ATTR_OPERATION_CUSTOM_OP_OUTPUTS_EXT = 3001)
            .stored_as("output_tensor_uids"),
        /// The id, by convention `<vendor>.<operation>`.
        Attribute custom_op_id: String = (0, HIPDNN_ATTR_OPERATION_CUSTOM_OP_ID_EXT = 3002)
            .presence(Presence::Required),
        /// Bytes that only the implementation understands.
        Attribute data: Vec<u8> = (3, HIPDNN_ATTR_OPERATION_CUSTOM_OP_DATA_EXT = 3003),
    }

    stored as {
        table: CustomOpAttributes = 16,
        descriptor: HIPDNN_BACKEND_OPERATION_CUSTOM_OP_DESCRIPTOR_EXT = 29,
        operation_type: HIPDNN_OPERATION_TYPE_CUSTOM_OP_EXT = 16,
        compute_type: HIPDNN_ATTR_CUSTOM_OP_COMP_TYPE_EXT = 3004,
        json: Json::FLAT,
    }
}

impl Operation for CustomOp {
    fn check(&self, _: &Graph) -> Result<()> {
        let bytes = self.data.len();
        ensure!(bytes <= limits::PAYLOAD_BYTES, "data has {bytes} bytes; the limit is {}", limits::PAYLOAD_BYTES);
        Ok(())
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        self.outputs.iter().try_for_each(|&output| node.output(output, &node.given(output)?, Strides::Packed))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let [inputs, outputs] =
            [&self.inputs, &self.outputs].map(|ids| ids.iter().map(|&id| node.view(id)).collect::<Vec<_>>());
        let (call, scratch_size) = node.custom_ops.prepare(node.graph, node.node, self)?;
        node.program.push(Primitive::Opaque(Opaque { inputs, outputs, scratch_size, call }));
        Ok(())
    }

    /// Tests register the id: it writes the sum of its inputs to each output.
    fn sample(draw: &mut Sampler) {
        let (x, dims) = draw.subject(1..=4);
        let inputs: Vec<_> = [x].into_iter().chain(draw.maybe(|draw| draw.input(&dims))).collect();
        let outputs: Vec<_> = (0..draw.between(1..=2)).map(|_| draw.result(&dims)).collect();
        let data = draw.pick(&[&b""[..], b"\0", b"\xff\0\x80 not text\0"]);
        draw.add(custom_op("sample.sum").inputs(inputs).outputs(outputs).data(data));
    }

    fn declined(&self) -> &'static [&'static str] {
        &["an id that is neither registered nor a plugin's"]
    }

    fn needs_declared_strides(&self) -> bool {
        true
    }
}

/// Operations of our own travel as custom operations, so that hipDNN's files and descriptors can hold them.
impl CustomOp {
    pub(super) fn carrying(id: &str, op: &Op) -> Self {
        let attributes = op
            .schema()
            .fields()
            .zip(op.values())
            .filter(|(field, value)| field.role == Role::Attribute && !value.is_empty());
        let (fields, values): (Vec<_>, Vec<_>) = attributes.map(|(field, value)| (field, value.map(|_| 0))).unzip();
        custom_op(id).inputs(op.inputs()).outputs(op.outputs()).data(write_attributes(fields, &values))
    }

    /// The operation that this one carries, if the id is that of one of ours.
    pub(super) fn carried(&self) -> Option<Result<Op>> {
        let schema =
            SCHEMAS.iter().find(|schema| matches!(schema.storage, Storage::Custom(id) if id == self.custom_op_id))?;
        let unwrap = || {
            let (mut inputs, mut outputs) = (self.inputs.iter(), self.outputs.iter());
            let attributes = read_attributes(schema.fields(), &String::from_utf8_lossy(&self.data)).at(|| "data")?;
            let values = schema.fields().zip(attributes).map(|(field, attribute)| match field.role {
                Role::Input => inputs.next().map_or(Value::Absent, |&id| Value::Tensor(id)),
                Role::Output => outputs.next().map_or(Value::Absent, |&id| Value::Tensor(id)),
                Role::Attribute => attribute.map(|_| TensorId::NEW),
            });
            let op = schema.build(values.collect())?;
            ensure!(inputs.chain(outputs).next().is_none(), "it has too many tensors");
            Ok(op)
        };
        Some(unwrap().at(|| &self.custom_op_id))
    }
}
