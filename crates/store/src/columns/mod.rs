//! Flat Parquet files, written and read a row at a time in bounded memory.
//!
//! Only four plain types occur. Integers are signed, so that a difference of two columns never wraps in
//! a query. A `u64` keeps its bits, and so reads back unchanged.

mod read;
mod source;
mod write;

pub use read::{Reader, Row};
pub use write::{RowWriter, Writer};

/// The key under which a file's footer holds `record::FORMAT`.
const FORMAT_KEY: &str = "tokometer.format";

/// One cell. A null still has its column's type.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Int(Option<i64>),
    Float(Option<f64>),
    Bool(Option<bool>),
    Text(Option<&'a str>),
}

/// A type that can be written to a cell.
pub trait ToValue<'a> {
    /// The null of this type's column.
    const NULL: Value<'static>;

    fn to_value(self) -> Value<'a>;
}

impl<'a, T: ToValue<'a>> ToValue<'a> for Option<T> {
    const NULL: Value<'static> = T::NULL;

    fn to_value(self) -> Value<'a> {
        self.map_or(T::NULL, T::to_value)
    }
}

macro_rules! to_value {
    ($($type:ty => $variant:ident($convert:expr),)+) => {$(
        impl<'a> ToValue<'a> for $type {
            const NULL: Value<'static> = Value::$variant(None);

            fn to_value(self) -> Value<'a> {
                Value::$variant(Some($convert(self)))
            }
        }
    )+};
}

to_value! {
    u16 => Int(i64::from),
    u32 => Int(i64::from),
    u64 => Int(u64::cast_signed),
    record::Nanos => Int(|nanos: record::Nanos| nanos.0),
    f64 => Float(f64::from),
    bool => Bool(bool::from),
    &'a str => Text(std::convert::identity),
}
