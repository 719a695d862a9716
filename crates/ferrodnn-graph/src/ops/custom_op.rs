use ferrodnn_ir::{Opaque, Primitive};

use super::{Op, Operation, SCHEMAS};
use crate::format::{read_attributes, write_attributes};
use crate::lower::Lowering;
use crate::schema::{Field, Json, OpSchema, Presence, Role, Storage, Value};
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
///
/// The ports share out the inputs and the outputs in the order of their declaration. Each takes one tensor, if any is
/// left, unless the payload has a count under its name.
impl CustomOp {
    pub(super) fn carrying(id: &str, op: &Op) -> Self {
        let (inputs, outputs) = (op.inputs(), op.outputs());
        let (mut inputs_left, mut outputs_left) = (inputs.len(), outputs.len());
        let entry = |(field, value): (&Field, Value)| {
            let left = match field.role {
                Role::Input => &mut inputs_left,
                Role::Output => &mut outputs_left,
                Role::Attribute => return if value.is_empty() { Value::Absent } else { value.map(|_| 0) },
            };
            let is_implied = value.len() == (*left).min(1);
            *left -= value.len();
            if is_implied { Value::Absent } else { Value::Int(value.len() as i64) }
        };
        let values: Vec<_> = op.schema().fields().zip(op.values()).map(entry).collect();
        custom_op(id).inputs(inputs).outputs(outputs).data(write_attributes(&payload_fields(op.schema()), &values))
    }

    /// The operation that this one carries, if the id is that of one of ours.
    pub(super) fn carried(&self) -> Option<Result<Op>> {
        let schema = SCHEMAS
            .iter()
            .find(|schema| matches!(schema.storage, Storage::Custom { id, .. } if id == self.custom_op_id))?;
        Some(self.unwrapped(schema).at(|| &self.custom_op_id))
    }

    fn unwrapped(&self, schema: &OpSchema) -> Result<Op> {
        let (mut inputs, mut outputs) = (&self.inputs[..], &self.outputs[..]);
        let text = String::from_utf8_lossy(&self.data);
        let entries = read_attributes(payload_fields(schema).iter(), &text).at(|| "data")?;
        let values = schema.fields().zip(entries).map(|(field, entry)| match field.role {
            Role::Input => take_port(field, &entry, &mut inputs),
            Role::Output => take_port(field, &entry, &mut outputs),
            Role::Attribute => Ok(entry.map(|_| TensorId::NEW)),
        });
        let op = schema.build(values.collect::<Result<_>>()?)?;
        ensure!(inputs.is_empty() && outputs.is_empty(), "it has too many tensors");
        Ok(op)
    }
}

/// The attributes as they are, and a count in the place of each port.
fn payload_fields(schema: &OpSchema) -> Vec<Field> {
    let count = |port: &Field| Field::new::<Option<i64>>(Role::Attribute, port.name, "");
    schema.fields().map(|field| if field.role == Role::Attribute { *field } else { count(field) }).collect()
}

fn take_port(port: &Field, count: &Value<i64>, rest: &mut &[TensorId]) -> Result<Value> {
    let most = if port.kind.is_list() { rest.len() } else { rest.len().min(1) } as i64;
    let count = if let Value::Int(count) = *count { count } else { most.min(1) };
    ensure!((0..=most).contains(&count), "data gives {} {count} tensors, but it can take 0 to {most}", port.name);
    let taken;
    (taken, *rest) = rest.split_at(count as usize);
    Ok(match taken {
        [] => Value::Absent,
        _ if port.kind.is_list() => Value::Tensors(taken.to_vec()),
        [tensor, ..] => Value::Tensor(*tensor),
    })
}
