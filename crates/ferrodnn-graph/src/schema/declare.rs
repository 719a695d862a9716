//! The macros that declarations are written in.
//!
//! A field reads `Role name: Type = (slot, C_ATTRIBUTE = number).modifier()`. The role is a [`Role`](super::Role), the
//! type any [`FieldType`](super::FieldType), the slot is the field's place in its FlatBuffers table, and the modifiers
//! are the `const` methods of [`Field`](super::Field).

/// A name with its number.
macro_rules! constant {
    ($name:ident = $value:literal) => {
        $crate::abi::Constant { name: stringify!($name), value: $value }
    };
}

/// Describes the fields of an existing struct. Those that are not listed keep their defaults.
macro_rules! record {
    ($name:ident {
        $($(#[doc = $doc:literal])* $role:ident $field:ident: $type:ty
            = ($($slot:literal, $attribute:ident = $number:literal)?) $(.$modifier:ident($($argument:expr)?))*,)*
        $(..$group:ident: $group_type:ty)?
    }) => {
        impl $crate::schema::Record for $name {
            const FIELDS: &[$crate::schema::Field] = &[$(
                $crate::schema::Field::new::<$type>($crate::schema::Role::$role, stringify!($field), concat!($($doc),*))
                    $(.at($slot, constant!($attribute = $number)))?
                    $(.$modifier($($argument)?))*
            ),*];

            fn values(&self) -> Vec<$crate::schema::Value> {
                let own = [$($crate::schema::FieldType::to_value(&self.$field)),*].into_iter();
                own $(.chain($crate::schema::Record::values(&self.$group)))? .collect()
            }

            fn from_values(values: &mut impl Iterator<Item = $crate::schema::Value>) -> Self {
                let mut record = Self::default();
                $(if let Some(value) = values.next().and_then($crate::schema::FieldType::from_value) {
                    record.$field = value;
                })*
                $(record.$group = $crate::schema::Record::from_values(values);)?
                record
            }
        }
    };
}

/// Declares a struct of fields, each with a setter: a group that operations share, or the body of an operation.
macro_rules! fields {
    ($(#[doc = $doc:literal])* pub struct $name:ident {
        $($(#[doc = $field_doc:literal])* $role:ident $field:ident: $type:ty
            = $place:tt $(.$modifier:ident $arguments:tt)*,)*
        $(..$group:ident: $group_type:ty)?
    }) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[doc = $field_doc])* pub $field: $type,)*
            $(#[doc = "The attributes that it shares with related operations."] pub $group: $group_type,)?
        }

        impl $name {$(
            $(#[doc = $field_doc])*
            #[must_use]
            pub fn $field(mut self, $field: impl Into<$type>) -> Self {
                self.$field = $field.into();
                self
            }
        )*}

        record!($name {
            $($(#[doc = $field_doc])* $role $field: $type = $place $(.$modifier $arguments)*,)*
            $(..$group: $group_type)?
        });
    };
}

/// Declares an operation: its struct, its builder function and its schema.
///
/// The file goes on to implement [`Operation`](crate::ops::Operation) for the struct.
macro_rules! operation {
    (
        $(#[doc = $doc:literal])*
        pub fn $function:ident($($argument:ident: $argument_type:ty),* $(; $group:ident: $group_type:ty)?)
            -> $name:ident { $($fields:tt)* }

        stored as $storage:tt
    ) => {
        fields!($(#[doc = $doc])* pub struct $name { $($fields)* $(..$group: $group_type)? });

        #[doc = concat!("Starts a [`", stringify!($name), "`], for [`Graph::add`](crate::Graph::add).")]
        #[must_use]
        pub fn $function($($argument: $argument_type),* $(, $group: $group_type)?) -> $name {
            $name { $($argument: $argument.into(),)* $($group,)? ..Default::default() }
        }

        pub(super) static SCHEMA: $crate::schema::OpSchema = $crate::schema::OpSchema {
            name: stringify!($name),
            function: stringify!($function),
            arguments: &[$(stringify!($argument)),*],
            doc: concat!($($doc, "\n"),*),
            storage: storage!($storage),
            own_fields: <$name as $crate::schema::Record>::FIELDS,
            shared_fields: [$(<$group_type as $crate::schema::Record>::FIELDS,)? &[]][0],
            default: || $name::default().into(),
            sample: <$name as $crate::ops::Operation>::sample,
        };
    };
}

/// The `stored as` clause of an operation: hipDNN's names and numbers, or the id of a custom operation, perhaps with a
/// node type in JSON.
macro_rules! storage {
    ($custom_op_id:literal) => {
        $crate::schema::Storage::Custom { id: $custom_op_id, json: None }
    };
    ({ custom_op: $custom_op_id:literal, json_type: $name:ident, json: $json:expr, }) => {
        $crate::schema::Storage::Custom { id: $custom_op_id, json: Some((stringify!($name), $json)) }
    };
    ({
        table: $table:ident = $tag:literal,
        descriptor: $descriptor:ident = $descriptor_number:literal,
        operation_type: $operation_type:ident = $operation_number:literal,
        compute_type: $compute_type:ident = $compute_number:literal,
        json: $json:expr,
    }) => {
        $crate::schema::Storage::Table($crate::schema::Table {
            name: stringify!($table),
            tag: $tag,
            descriptor: constant!($descriptor = $descriptor_number),
            operation_type: constant!($operation_type = $operation_number),
            compute_type: constant!($compute_type = $compute_number),
            json: $json,
        })
    };
}

/// Describes an existing enum. A member reads `Variant = (STORED_NAME = number, C_NAME = number)`, with `as "name"`
/// after it if JSON has a name of its own.
macro_rules! describe_mode {
    (
        $name:ident {$(
            $(#[doc = $doc:literal])*
            $variant:ident = ($stored:ident = $number:literal, $c_name:ident = $c_number:literal) $(as $json:literal)?,
        )*}
        stored as {
            c_type: $c_type:ident,
            tag: $tag:ident = $tag_number:literal,
            unset: $unset:expr,
            json_upper_case: $upper_case:literal,
        }
    ) => {
        impl $crate::schema::Mode for $name {
            const ALL: &[Self] = &[$(Self::$variant),*];
            const SCHEMA: &$crate::schema::ModeSchema = &$crate::schema::ModeSchema {
                name: stringify!($name),
                c_type: stringify!($c_type),
                tag: constant!($tag = $tag_number),
                unset: $unset,
                is_json_upper_case: $upper_case,
                members: &[$($crate::schema::Member {
                    doc: concat!($($doc),*),
                    stored: constant!($stored = $number),
                    json: [$($json,)? stringify!($stored)][0],
                    c: constant!($c_name = $c_number),
                }),*],
            };
        }
    };
}

/// Declares an enum that fields can hold, with the builder's default. A member of one of our own reads `Variant = "name"`.
macro_rules! mode {
    (
        $(#[doc = $doc:literal])*
        pub enum $name:ident, default $default:ident {
            $($(#[doc = $variant_doc:literal])* $variant:ident = $json:literal,)*
        }
    ) => {
        mode!(@enum $(#[doc = $doc])* $name, $default, $($(#[doc = $variant_doc])* $variant,)*);

        impl $crate::schema::Mode for $name {
            const ALL: &[Self] = &[$(Self::$variant),*];
            const SCHEMA: &$crate::schema::ModeSchema = &$crate::schema::ModeSchema {
                name: stringify!($name),
                c_type: "",
                tag: $crate::abi::Constant { name: "", value: i32::MAX },
                unset: None,
                is_json_upper_case: false,
                members: &[$($crate::schema::Member {
                    doc: concat!($($variant_doc),*),
                    stored: $crate::abi::Constant { name: $json, value: Self::$variant as i32 },
                    json: $json,
                    c: $crate::abi::Constant { name: "", value: Self::$variant as i32 },
                }),*],
            };
        }
    };
    (
        $(#[doc = $doc:literal])*
        pub enum $name:ident, default $default:ident {
            $($(#[doc = $variant_doc:literal])* $variant:ident = $names:tt $(as $json:literal)?,)*
        }
        stored as $storage:tt
    ) => {
        mode!(@enum $(#[doc = $doc])* $name, $default, $($(#[doc = $variant_doc])* $variant,)*);
        describe_mode!($name { $($(#[doc = $variant_doc])* $variant = $names $(as $json)?,)* } stored as $storage);
    };
    (@enum $(#[doc = $doc:literal])* $name:ident, $default:ident, $($(#[doc = $variant_doc:literal])* $variant:ident,)*) => {
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[doc = $variant_doc])* $variant,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self::$default
            }
        }
    };
}
