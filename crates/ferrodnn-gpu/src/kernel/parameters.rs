//! A kernel's one parameter: a C++ struct and its bytes, made from one list so that they cannot disagree.

use ferrodnn_ir::{BufferId, DataType, Precision, View};

use super::tensor_map::TensorMap;

/// Indices take 32 bits if none reaches this, which leaves room for a last tile to overshoot.
const NARROW_INDEX_LIMIT: usize = 1 << 30;

/// What a field holds.
#[derive(Clone, Debug)]
pub(crate) enum FieldValue {
    /// Nothing: an optional field that this launch does without. It takes no bytes.
    Absent,
    Int(i32),
    Long(i64),
    /// A size, stride or position, of the kernel's `Index` type.
    Index(isize),
    Float(f32),
    Double(f64),
    View(View),
    TensorMap(TensorMap),
    Array(Vec<FieldValue>),
    /// A struct of the templates, which takes the types of the views in it as its template arguments.
    Struct(&'static str, Vec<FieldValue>),
}

/// A number that is 32 bits wide in any kernel.
#[derive(Clone, Copy)]
pub(crate) struct Int(pub usize);

/// A number that the kernel divides by.
#[derive(Clone, Copy)]
pub(crate) struct Divisor(pub usize);

impl From<usize> for FieldValue {
    fn from(index: usize) -> Self {
        Self::Index(index as isize)
    }
}

impl From<isize> for FieldValue {
    fn from(index: isize) -> Self {
        Self::Index(index)
    }
}

impl From<Int> for FieldValue {
    fn from(Int(number): Int) -> Self {
        Self::Int(number as i32)
    }
}

impl From<Divisor> for FieldValue {
    /// Granlund and Montgomery's round-up method, for dividends below 2³¹.
    fn from(Divisor(divisor): Divisor) -> Self {
        let small = divisor.min(1 << 31) as u64;
        let shift = small.next_power_of_two().ilog2();
        let multiplier = (((1 << shift) - small) << 32) / small + 1;
        Self::Struct("Divisor", vec![Self::Long(divisor as i64), Self::Int(multiplier as i32), Self::Int(shift as i32)])
    }
}

impl From<&View> for FieldValue {
    fn from(view: &View) -> Self {
        // C++ has no empty arrays.
        Self::View(if view.dims.is_empty() { view.with_axes([(1, 0)]) } else { view.clone() })
    }
}

impl From<TensorMap> for FieldValue {
    fn from(map: TensorMap) -> Self {
        Self::TensorMap(map)
    }
}

impl FieldValue {
    pub fn array(items: impl IntoIterator<Item: Into<Self>>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }

    pub fn real(number: f64, precision: Precision) -> Self {
        match precision {
            Precision::Single => Self::Float(number as f32),
            Precision::Double => Self::Double(number),
        }
    }

    fn needs_wide_index(&self) -> bool {
        match self {
            Self::Index(index) => index.unsigned_abs() >= NARROW_INDEX_LIMIT,
            Self::View(view) => view.offset + view.span() >= NARROW_INDEX_LIMIT,
            Self::Array(parts) | Self::Struct(_, parts) => parts.iter().any(Self::needs_wide_index),
            _ => false,
        }
    }
}

/// Where a buffer is found when a kernel is launched.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Address {
    Device(BufferId),
    /// This many bytes into the scratch of the primitive that the launch belongs to.
    Scratch(usize),
    /// In host memory, so that its few bytes travel in place of an address.
    Host(BufferId, usize),
}

/// A part of the parameter that is known only at a launch.
#[derive(Clone, Debug)]
pub(crate) enum Relocation {
    Address(Address),
    TensorMap(Address, TensorMap),
}

#[derive(Debug)]
pub(crate) struct Parameters {
    pub bytes: Vec<u8>,
    /// Each with its place in `bytes`.
    pub relocations: Vec<(usize, Relocation)>,
    /// Whether `Index` is 64 bits wide.
    pub is_wide: bool,
}

impl Parameters {
    /// The most bytes that every driver takes.
    pub const LIMIT: usize = 4096;

    /// The parameter, and the declaration of its type.
    pub fn new(fields: &[(String, FieldValue)], address: &dyn Fn(BufferId) -> Address) -> (Self, String) {
        let is_wide = fields.iter().any(|(_, value)| value.needs_wide_index());
        let parameters = Self { bytes: Vec::with_capacity(512), relocations: Vec::with_capacity(8), is_wide };
        let (mut writer, mut declaration) = (Writer { parameters, address }, String::with_capacity(1000));
        declaration += "struct Params {\n";
        for (name, value) in fields {
            writer.write(value);
            writer.declare(&mut declaration, name, value);
        }
        writer.pad(fields.iter().map(|(_, value)| writer.alignment(value)).max().unwrap_or(1));
        append!(declaration, "}};\nstatic_assert(sizeof(Params) == {});\n", writer.parameters.bytes.len());
        (writer.parameters, declaration)
    }
}

struct Writer<'a> {
    parameters: Parameters,
    address: &'a dyn Fn(BufferId) -> Address,
}

impl Writer<'_> {
    fn declare(&self, text: &mut String, name: &str, mut value: &FieldValue) {
        *text += if matches!(value, FieldValue::Absent) { "  static const " } else { "  " };
        self.name_type(text, value);
        text.extend([" ", name]);
        while let FieldValue::Array(items) = value {
            append!(*text, "[{}]", items.len());
            value = &items[0];
        }
        *text += ";\n";
    }

    fn name_type(&self, text: &mut String, value: &FieldValue) {
        match value {
            FieldValue::Absent => *text += "Absent",
            FieldValue::Int(_) => *text += "int",
            FieldValue::Long(_) => *text += "i64",
            FieldValue::Index(_) => *text += "Index",
            FieldValue::Float(_) => *text += "float",
            FieldValue::Double(_) => *text += "double",
            FieldValue::TensorMap(_) => *text += "TensorMap",
            FieldValue::Array(items) => self.name_type(text, &items[0]),
            FieldValue::View(view) => {
                let name = if let Address::Host(..) = (self.address)(view.buffer) { "HostScalar" } else { "View" };
                append!(*text, "{name}<{}, {}>", codec(view.data_type), view.dims.len());
            }
            FieldValue::Struct(name, parts) => {
                *text += name;
                let views = Vec::from_iter(parts.iter().filter(|part| matches!(part, FieldValue::View(_))));
                for (at, view) in views.iter().enumerate() {
                    *text += if at == 0 { "<" } else { ", " };
                    self.name_type(text, view);
                }
                *text += if views.is_empty() { "" } else { ">" };
            }
        }
    }

    fn alignment(&self, value: &FieldValue) -> usize {
        match value {
            FieldValue::Absent => 1,
            FieldValue::Int(_) | FieldValue::Float(_) => 4,
            FieldValue::Index(_) if !self.parameters.is_wide => 4,
            FieldValue::Index(_) | FieldValue::Long(_) | FieldValue::Double(_) | FieldValue::View(_) => 8,
            FieldValue::TensorMap(_) => TensorMap::ALIGNMENT,
            FieldValue::Array(parts) | FieldValue::Struct(_, parts) => {
                parts.iter().map(|part| self.alignment(part)).max().unwrap_or(1)
            }
        }
    }

    fn write(&mut self, value: &FieldValue) {
        self.pad(self.alignment(value));
        let bytes = &mut self.parameters.bytes;
        match value {
            FieldValue::Absent => {}
            FieldValue::Int(number) => bytes.extend(number.to_le_bytes()),
            FieldValue::Long(number) => bytes.extend(number.to_le_bytes()),
            FieldValue::Index(index) if self.parameters.is_wide => bytes.extend((*index as i64).to_le_bytes()),
            FieldValue::Index(index) => bytes.extend((*index as i32).to_le_bytes()),
            FieldValue::Float(number) => bytes.extend(number.to_le_bytes()),
            FieldValue::Double(number) => bytes.extend(number.to_le_bytes()),
            FieldValue::View(view) => {
                self.reserve(Relocation::Address((self.address)(view.buffer)), size_of::<u64>());
                [view.offset].iter().chain(&view.strides).for_each(|&number| self.write(&number.into()));
            }
            FieldValue::TensorMap(map) => {
                self.reserve(Relocation::TensorMap((self.address)(map.buffer), map.clone()), TensorMap::BYTES);
            }
            FieldValue::Array(parts) | FieldValue::Struct(_, parts) => parts.iter().for_each(|part| self.write(part)),
        }
        self.pad(self.alignment(value));
    }

    fn pad(&mut self, alignment: usize) {
        let len = self.parameters.bytes.len().next_multiple_of(alignment);
        self.parameters.bytes.resize(len, 0);
    }

    fn reserve(&mut self, relocation: Relocation, len: usize) {
        let Parameters { bytes, relocations, .. } = &mut self.parameters;
        relocations.push((bytes.len(), relocation));
        bytes.resize(bytes.len() + len, 0);
    }
}

/// The struct of `base/types.cuh` that encodes and decodes a type.
pub(crate) fn codec(data_type: DataType) -> String {
    format!("{data_type:?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_divisor_divides_every_dividend_below_two_to_the_31() {
        for divisor in [1, 2, 3, 7, 197, 4096, 65_537, (1 << 31) - 1, 1 << 31, 5 << 31] {
            let FieldValue::Struct(_, parts) = Divisor(divisor).into() else { panic!("a divisor is a struct") };
            let [_, FieldValue::Int(multiplier), FieldValue::Int(shift)] = parts[..] else {
                panic!("of three numbers")
            };
            let multiples = (0..1 << 31).step_by(divisor * 1009).take(5000);
            for number in multiples.flat_map(|n: usize| [n, n.saturating_sub(1)]).chain([(1 << 31) - 1]) {
                let high = (number * multiplier as u32 as usize) >> 32;
                assert_eq!((high + number) >> shift, number / divisor, "{number} / {divisor}");
            }
        }
    }
}
