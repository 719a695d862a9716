//! JSON text that is taken apart only as far as it is asked about.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserializer;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::format::check_length;
use crate::{Error, Result, ensure, error, limits};

/// The text of one value, whose syntax has been checked.
#[derive(Clone, Copy)]
pub(super) struct Json<'a>(&'a str);

/// The entries of an object.
#[derive(Default)]
pub(super) struct Object<'a>(BTreeMap<String, Json<'a>>);

impl<'a> Json<'a> {
    pub const NULL: Self = Self("null");

    pub fn parse(text: &'a str) -> Result<Self> {
        let checked = serde_json::from_str(text).map_err(|cause| error!(Invalid, "not valid JSON: {cause}"));
        checked.map(|raw: &RawValue| Self(raw.get()))
    }

    pub fn boolean(self) -> Result<bool> {
        self.0.parse().map_err(|_| self.is_not("true or false"))
    }

    pub fn integer<T: TryFrom<i64>>(self) -> Result<T> {
        let value = self.0.parse::<i64>().ok().and_then(|value| value.try_into().ok());
        value.ok_or_else(|| self.is_not(format_args!("an integer that fits {}", std::any::type_name::<T>())))
    }

    pub fn float(self) -> Result<f64> {
        let number = self.0.parse().ok().filter(|value: &f64| value.is_finite());
        let non_finite = || self.string().ok()?.parse().ok().filter(|value: &f64| !value.is_finite());
        number.or_else(non_finite).ok_or_else(|| self.is_not("a number, \"inf\", \"-inf\" or \"nan\""))
    }

    pub fn string(self) -> Result<String> {
        let text: String = serde_json::from_str(self.0).map_err(|_| self.is_not("a string"))?;
        check_length(text.len(), limits::ENTRIES).map(|()| text)
    }

    /// The items of an array of at most `most`.
    pub fn items(self, most: usize) -> Result<Vec<Self>> {
        self.list(most, Ok)
    }

    pub fn list<T>(self, most: usize, read: impl Fn(Self) -> Result<T>) -> Result<Vec<T>> {
        let mut list = Vec::new();
        self.for_each_part('[', "an array", |_, item| {
            ensure!(list.len() < most, "it has more than the limit of {most} entries");
            read(item).map(|item| list.push(item))
        })?;
        Ok(list)
    }

    pub fn object(self) -> Result<Object<'a>> {
        let mut entries = BTreeMap::new();
        self.for_each_part('{', "an object", |key, value| {
            ensure!(entries.len() < limits::ENTRIES, "it has more than the limit of {} keys", limits::ENTRIES);
            ensure!(!entries.contains_key(&key), "the key \"{key:.60}\" is given twice");
            entries.insert(key, value);
            Ok(())
        })?;
        entries.retain(|_, value| value.0 != Self::NULL.0);
        Ok(Object(entries))
    }

    pub fn is_not(self, what: impl fmt::Display) -> Error {
        error!(Invalid, "expected {what}, found {}", format!("{:.60}", self.0).replace(char::is_control, " "))
    }

    fn for_each_part(self, opening: char, what: &str, visit: impl FnMut(String, Self) -> Result<()>) -> Result<()> {
        if !self.0.starts_with(opening) {
            return Err(self.is_not(what));
        }
        let mut failure = None;
        let outcome =
            serde_json::Deserializer::from_str(self.0).deserialize_any(Parts { visit, failure: &mut failure });
        outcome.map_err(|cause| failure.unwrap_or_else(|| error!(Invalid, "not valid JSON: {cause}")))
    }
}

impl<'a> Object<'a> {
    /// A key whose value is `null` counts as missing.
    pub fn get(&self, key: &str) -> Option<Json<'a>> {
        self.0.get(key).copied()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

/// Hands `visit` each entry of an object, or with an empty key each item of an array, until it fails.
struct Parts<'f, F> {
    visit: F,
    failure: &'f mut Option<Error>,
}

impl<'a, F: FnMut(String, Json<'a>) -> Result<()>> Parts<'_, F> {
    fn take<E: de::Error>(&mut self, key: String, value: &'a RawValue) -> Result<(), E> {
        (self.visit)(key, Json(value.get())).map_err(|error| E::custom(self.failure.insert(error)))
    }
}

impl<'a, F: FnMut(String, Json<'a>) -> Result<()>> Visitor<'a> for Parts<'_, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.take(String::new(), item)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut entries: A) -> Result<(), A::Error> {
        while let Some((key, value)) = entries.next_entry()? {
            self.take(key, value)?;
        }
        Ok(())
    }
}
