//! The descriptors of a knob, and of a choice of its value.

use ferrodnn::{Knob, KnobValue, Result};
use ferrodnn_graph::abi::{attribute, tag};
use ferrodnn_graph::{ensure, error};

use super::{Draft, Given, Wanted, no_such_attribute, present};

const LONGEST_NAME: usize = 4096;
const LONGEST_VALUE: usize = 65536;

/// The name of a knob, and its value.
pub type Choice = (String, KnobValue);

#[derive(Default)]
pub struct ChoiceDraft {
    name: Option<String>,
    value: Option<KnobValue>,
}

impl Draft for ChoiceDraft {
    type Final = Choice;
    const NAME: &str = "a knob choice";

    fn set(&mut self, attribute: i32, given: Given) -> Result<()> {
        match attribute {
            attribute::KNOB_CHOICE_KNOB_TYPE => self.name = Some(read_name(given)?),
            attribute::KNOB_CHOICE_KNOB_VALUE => self.value = Some(read_value(given)?),
            _ => return Err(no_such_attribute(attribute)),
        }
        Ok(())
    }

    fn finalize(&mut self) -> Result<Choice> {
        Ok((present(&self.name, "the knob's name")?, present(&self.value, "the knob's value")?))
    }

    fn get((name, value): &Choice, attribute: i32, wanted: Wanted) -> Result<()> {
        match attribute {
            attribute::KNOB_CHOICE_KNOB_TYPE => wanted.text(name.as_bytes()),
            attribute::KNOB_CHOICE_KNOB_VALUE => write_value(value, wanted),
            _ => Err(no_such_attribute(attribute)),
        }
    }
}

#[derive(Default)]
pub struct InfoDraft {
    name: Option<String>,
    description: String,
    default: Option<KnobValue>,
    is_deprecated: bool,
    least: Option<KnobValue>,
    greatest: Option<KnobValue>,
    step: Option<i64>,
    integers: Vec<KnobValue>,
    texts: Vec<KnobValue>,
    max_length: Option<i32>,
}

impl Draft for InfoDraft {
    type Final = Knob;
    const NAME: &str = "a knob info";

    fn set(&mut self, attribute: i32, given: Given) -> Result<()> {
        match attribute {
            attribute::KNOB_INFO_TYPE => self.name = Some(read_name(given)?),
            attribute::KNOB_INFO_DESCRIPTION => self.description = given.text()?.into(),
            attribute::KNOB_INFO_DEFAULT_VALUE => self.default = Some(read_value(given)?),
            attribute::KNOB_INFO_DEPRECATED => self.is_deprecated = given.flag()?,
            attribute::KNOB_INFO_MINIMUM_VALUE => self.least = Some(read_number(given)?),
            attribute::KNOB_INFO_MAXIMUM_VALUE => self.greatest = Some(read_number(given)?),
            attribute::KNOB_INFO_STRIDE => self.step = Some(positive(given.one(tag::INT64)?)?),
            attribute::KNOB_INFO_STRING_MAX_LENGTH => self.max_length = Some(positive(given.one(tag::INT32)?)?),
            attribute::KNOB_INFO_VALID_VALUES_INT => {
                self.integers = given.some(tag::INT64)?.iter().copied().map(KnobValue::Int).collect();
            }
            attribute::KNOB_INFO_VALID_VALUES_STRING => {
                self.texts = given.text()?.split_terminator('\0').map(KnobValue::from).collect();
            }
            _ => return Err(no_such_attribute(attribute)),
        }
        Ok(())
    }

    fn finalize(&mut self) -> Result<Knob> {
        let (name, default) = (present(&self.name, "the knob's name")?, present(&self.default, "the knob's default")?);
        ensure!(self.least.is_some() == self.greatest.is_some(), "a knob has a minimum and a maximum, or neither");
        let mut knob = Knob::new(name, &self.description, default);
        knob.range = self.least.clone().zip(self.greatest.clone());
        knob.choices = [&self.integers[..], &self.texts].concat();
        (knob.step, knob.max_length, knob.is_deprecated) = (self.step, self.max_length, self.is_deprecated);
        knob.check(&knob.default).map(|()| knob)
    }

    fn get(knob: &Knob, attribute: i32, wanted: Wanted) -> Result<()> {
        match attribute {
            attribute::KNOB_INFO_TYPE => wanted.text(knob.name.as_bytes()),
            attribute::KNOB_INFO_DESCRIPTION => wanted.text(knob.description.as_bytes()),
            attribute::KNOB_INFO_DEFAULT_VALUE => write_value(&knob.default, wanted),
            attribute::KNOB_INFO_DEFAULT_VALUE_TYPE => wanted.list(tag::INT64, &[i64::from(tag_of(&knob.default))]),
            attribute::KNOB_INFO_DEPRECATED => wanted.list(tag::BOOLEAN, &[knob.is_deprecated]),
            attribute::KNOB_INFO_MINIMUM_VALUE => write_bound(knob.range.as_ref().map(|range| &range.0), wanted),
            attribute::KNOB_INFO_MAXIMUM_VALUE => write_bound(knob.range.as_ref().map(|range| &range.1), wanted),
            attribute::KNOB_INFO_STRIDE => wanted.list(tag::INT64, knob.step.as_slice()),
            attribute::KNOB_INFO_STRING_MAX_LENGTH => wanted.list(tag::INT32, knob.max_length.as_slice()),
            attribute::KNOB_INFO_VALID_VALUES_INT => {
                let integer =
                    |choice: &KnobValue| if let KnobValue::Int(number) = *choice { Some(number) } else { None };
                wanted.list(tag::INT64, &knob.choices.iter().filter_map(integer).collect::<Vec<_>>())
            }
            attribute::KNOB_INFO_VALID_VALUES_STRING => write_texts(&knob.choices, wanted),
            _ => Err(no_such_attribute(attribute)),
        }
    }
}

fn positive<T: Copy + Into<i64>>(number: T) -> Result<T> {
    ensure!(number.into() > 0, "{} is not positive", number.into());
    Ok(number)
}

fn read_name(given: Given) -> Result<String> {
    let name = given.text()?;
    ensure!((1..=LONGEST_NAME).contains(&name.len()), "a knob's name has 1 to {LONGEST_NAME} bytes");
    Ok(name.into())
}

fn read_number(given: Given) -> Result<KnobValue> {
    match given.tag {
        tag::DOUBLE => given.one(tag::DOUBLE).map(KnobValue::Float),
        _ => given.one(tag::INT64).map(KnobValue::Int),
    }
}

fn read_value(given: Given) -> Result<KnobValue> {
    if given.tag != tag::CHAR {
        return read_number(given);
    }
    let text = Some(given.text()?).filter(|text| text.len() <= LONGEST_VALUE);
    text.map(KnobValue::from).ok_or_else(|| error!(Invalid, "a knob's value has at most {LONGEST_VALUE} bytes"))
}

fn tag_of(value: &KnobValue) -> i32 {
    match value {
        KnobValue::Int(_) => tag::INT64,
        KnobValue::Float(_) => tag::DOUBLE,
        KnobValue::Text(_) => tag::CHAR,
    }
}

fn write_value(value: &KnobValue, wanted: Wanted) -> Result<()> {
    match value {
        KnobValue::Int(number) => wanted.list(tag::INT64, &[*number]),
        KnobValue::Float(number) => wanted.list(tag::DOUBLE, &[*number]),
        KnobValue::Text(text) => wanted.text(text.as_bytes()),
    }
}

/// A bound is absent to a caller who asks with the other kind of number.
fn write_bound(bound: Option<&KnobValue>, wanted: Wanted) -> Result<()> {
    match bound.filter(|bound| tag_of(bound) == wanted.tag) {
        Some(bound) => write_value(bound, wanted),
        None if wanted.tag == tag::DOUBLE => wanted.list::<f64>(tag::DOUBLE, &[]),
        None => wanted.list::<i64>(tag::INT64, &[]),
    }
}

/// Writes as many whole texts as fit, each with its NUL.
fn write_texts(choices: &[KnobValue], wanted: Wanted) -> Result<()> {
    let (room, mut joined) = (wanted.room(tag::CHAR)?.unwrap_or(usize::MAX), Vec::new());
    for choice in choices {
        match choice {
            KnobValue::Text(text) if joined.len() + text.len() < room => joined.extend(text.bytes().chain([0])),
            _ => break,
        }
    }
    wanted.list(tag::CHAR, &joined)
}
