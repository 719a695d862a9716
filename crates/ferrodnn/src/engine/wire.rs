//! hipDNN's FlatBuffers for knobs, engine details and engine configurations, which plugins and the C API exchange.

use ferrodnn_graph::flat::{Position, Reader, entry};
use ferrodnn_graph::{ensure, error};
use flatbuffers::{FlatBufferBuilder, ForwardsUOffset, UnionWIPOffset, WIPOffset};

use super::{BehaviorNote, EngineDetails, Knob, KnobValue, Knobs};
use crate::Result;

type Offset = WIPOffset<UnionWIPOffset>;
type Indirect = ForwardsUOffset<Position>;

/// The tags of the unions `KnobValue` and `KnobConstraint`.
const INT: u8 = 1;
const FLOAT: u8 = 2;
const TEXT: u8 = 3;

/// Reads an `EngineDetails`.
pub fn read_details(bytes: &[u8]) -> Result<EngineDetails> {
    Reader::root(bytes, |reader, root| {
        let knobs = reader.list::<Indirect>(root, 1)?.into_iter().map(|knob| read_knob(reader, knob));
        let knobs = knobs.collect::<Result<_>>()?;
        let notes = reader.list::<i32>(root, 2)?;
        ensure!(notes.iter().all(|&note| note >= 0), "a behaviour note is negative");
        Ok(EngineDetails { knobs, notes: notes.into_iter().map(BehaviorNote).collect() })
    })
}

/// Reads a `KnobSetting`.
pub fn read_setting(bytes: &[u8]) -> Result<(String, KnobValue)> {
    Reader::root(bytes, |reader, root| Ok((reader.text(root, 0)?, read_value(reader, root, 1)?)))
}

fn read_knob(reader: &mut Reader, table: Position) -> Result<Knob> {
    let mut knob = Knob::new(reader.text(table, 0)?, reader.text(table, 1)?, read_value(reader, table, 2)?);
    knob.is_deprecated = reader.field::<u8>(table, 6)?.is_some_and(|byte| byte != 0);
    match read_union(reader, table, 4)? {
        Some((INT, limits)) => {
            let [least, greatest] = [0, 1].map(|slot| reader.field::<i64>(limits, slot).map(Option::unwrap_or_default));
            knob.range = range(least?, greatest?);
            knob.step = Some(reader.field::<i64>(limits, 2)?.unwrap_or(1)).filter(|&step| step > 0);
            knob.choices = reader.list::<i64>(limits, 3)?.into_iter().map(KnobValue::from).collect();
        }
        Some((FLOAT, limits)) => {
            let [least, greatest] = [0, 1].map(|slot| reader.field::<f64>(limits, slot).map(Option::unwrap_or_default));
            knob.range = range(least?, greatest?);
        }
        Some((TEXT, limits)) => {
            knob.max_length = reader.field::<i32>(limits, 0)?.filter(|&length| length > 0);
            knob.choices = reader.list::<ForwardsUOffset<&str>>(limits, 1)?.into_iter().map(KnobValue::from).collect();
        }
        _ => {}
    }
    knob.check(&knob.default)?;
    Ok(knob)
}

/// From zero to zero stands for no range.
fn range<T: Into<KnobValue> + Default + PartialEq>(least: T, greatest: T) -> Option<(KnobValue, KnobValue)> {
    (least != T::default() || greatest != T::default()).then(|| (least.into(), greatest.into()))
}

fn read_value(reader: &mut Reader, table: Position, slot: u16) -> Result<KnobValue> {
    match read_union(reader, table, slot)? {
        Some((INT, value)) => Ok(reader.field::<i64>(value, 0)?.unwrap_or_default().into()),
        Some((FLOAT, value)) => Ok(reader.field::<f64>(value, 0)?.unwrap_or_default().into()),
        Some((TEXT, value)) => Ok(reader.text(value, 0)?.into()),
        _ => Err(error!(Invalid, "a knob has no value")),
    }
}

fn read_union(reader: &mut Reader, table: Position, slot: u16) -> Result<Option<(u8, Position)>> {
    Ok(reader.field::<u8>(table, slot)?.zip(reader.field::<Indirect>(table, slot + 1)?))
}

/// The content of one slot of a table that is being written.
enum Slot {
    Absent,
    Byte(u8),
    I32(i32),
    Value(KnobValue),
    Offset(Offset),
}

/// Writes an `EngineDetails` of an engine that has neither knobs nor notes.
pub(crate) fn write_plain_details(engine_id: i64) -> Vec<u8> {
    finish(None, |builder| table(builder, [Slot::Value(engine_id.into())]))
}

/// Writes an `EngineConfig`.
pub(crate) fn write_config(engine_id: i64, knobs: &Knobs) -> Vec<u8> {
    finish(None, |builder| {
        let mut setting = |(name, value): (&String, &KnobValue)| {
            let [tag, value] = write_value(builder, value);
            table(builder, [Slot::Value(name.as_str().into()), tag, value])
        };
        let settings: Vec<_> = knobs.iter().map(&mut setting).collect();
        let settings = Slot::Offset(builder.create_vector(&settings).as_union_value());
        table(builder, [Slot::Value(engine_id.into()), settings])
    })
}

/// Writes a `DeviceProperties` that leaves the number of multiprocessors and the size of memory open.
pub(crate) fn write_device(number: i32, architecture: &str) -> Vec<u8> {
    let slots = [Slot::I32(number), Slot::Absent, Slot::Absent, Slot::Value(architecture.into())];
    finish(Some("HDDP"), |builder| table(builder, slots))
}

/// Writes a `Knob`.
pub fn write_knob(knob: &Knob) -> Vec<u8> {
    finish(None, |builder| {
        let [name, description] = [&knob.name, &knob.description].map(|text| Slot::Value(text.as_str().into()));
        let ([tag, default], [limits_tag, limits]) = (write_value(builder, &knob.default), write_limits(builder, knob));
        table(builder, [name, description, tag, default, limits_tag, limits, Slot::Byte(knob.is_deprecated.into())])
    })
}

fn write_limits(builder: &mut FlatBufferBuilder, knob: &Knob) -> [Slot; 2] {
    let (least, greatest) = knob.range.clone().unzip();
    let [least, greatest] = [least, greatest].map(|bound| bound.map_or(Slot::Absent, Slot::Value));
    let (mut integers, mut texts) = (Vec::new(), Vec::new());
    for choice in &knob.choices {
        match choice {
            KnobValue::Int(number) => integers.push(*number),
            KnobValue::Text(text) => texts.push(builder.create_string(text)),
            KnobValue::Float(_) => {}
        }
    }
    let limits = match knob.default {
        KnobValue::Int(_) => {
            let choices = Slot::Offset(builder.create_vector(&integers).as_union_value());
            table(builder, [least, greatest, Slot::Value(knob.step.unwrap_or(0).into()), choices])
        }
        KnobValue::Float(_) => table(builder, [least, greatest]),
        KnobValue::Text(_) => {
            let choices = Slot::Offset(builder.create_vector(&texts).as_union_value());
            table(builder, [Slot::I32(knob.max_length.unwrap_or(0)), choices])
        }
    };
    [tag_of(&knob.default), Slot::Offset(limits)]
}

fn write_value(builder: &mut FlatBufferBuilder, value: &KnobValue) -> [Slot; 2] {
    [tag_of(value), Slot::Offset(table(builder, [Slot::Value(value.clone())]))]
}

fn tag_of(value: &KnobValue) -> Slot {
    Slot::Byte(match value {
        KnobValue::Int(_) => INT,
        KnobValue::Float(_) => FLOAT,
        KnobValue::Text(_) => TEXT,
    })
}

/// Writes a table whose slots are these, in order.
fn table<const N: usize>(builder: &mut FlatBufferBuilder, slots: [Slot; N]) -> Offset {
    // Text must be complete before its table starts.
    let slots = slots.map(|slot| match slot {
        Slot::Value(KnobValue::Text(text)) => Slot::Offset(builder.create_string(&text).as_union_value()),
        other => other,
    });
    let start = builder.start_table();
    for (entry, slot) in (0..).map(entry).zip(slots) {
        match slot {
            Slot::Byte(byte) => builder.push_slot_always(entry, byte),
            Slot::I32(number) => builder.push_slot_always(entry, number),
            Slot::Value(KnobValue::Int(number)) => builder.push_slot_always(entry, number),
            Slot::Value(KnobValue::Float(number)) => builder.push_slot_always(entry, number),
            Slot::Offset(offset) => builder.push_slot_always(entry, offset),
            Slot::Absent | Slot::Value(KnobValue::Text(_)) => {}
        }
    }
    builder.end_table(start).as_union_value()
}

fn finish(identifier: Option<&str>, root: impl FnOnce(&mut FlatBufferBuilder) -> Offset) -> Vec<u8> {
    let mut builder = FlatBufferBuilder::new();
    let root = root(&mut builder);
    builder.finish(root, identifier);
    builder.finished_data().to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_knob_survives_a_round_trip() {
        let range = Some((2.into(), 10.into()));
        let knobs = [
            Knob { range, step: Some(2), choices: vec![4.into(), 8.into()], ..Knob::new("tile", "rows", 4) },
            Knob { range: Some((0.0.into(), 1.0.into())), is_deprecated: true, ..Knob::new("rate", "", 0.5) },
            Knob { max_length: Some(8), choices: vec!["a".into(), "é".into()], ..Knob::new("mode", "how", "a") },
        ];
        for knob in knobs {
            assert_eq!(Reader::root(&write_knob(&knob), |reader, root| read_knob(reader, root)), Ok(knob));
        }
    }
}
