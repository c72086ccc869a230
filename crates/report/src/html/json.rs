//! JSON that is short, and safe inside a `<script>` element.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter, Serializer};

struct ScriptFormatter;

impl Formatter for ScriptFormatter {
    /// Charts need no more than four decimals, or four digits of a small value.
    fn write_f64<W: ?Sized + Write>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        match value.abs() {
            0.0 => writer.write_all(b"0"),
            0.1..1e9 => CompactFormatter.write_f64(writer, (value * 1e4).round() / 1e4),
            _ => write!(writer, "{value:.3e}"),
        }
    }

    /// Without `<`, no text can close the element or open a comment.
    fn write_string_fragment<W: ?Sized + Write>(&mut self, writer: &mut W, text: &str) -> io::Result<()> {
        writer.write_all(text.replace('<', "\\u003c").as_bytes())
    }
}

/// `value` as JSON to embed in the page.
pub fn for_script(value: &impl Serialize) -> String {
    let mut bytes = Vec::new();
    let written = value.serialize(&mut Serializer::with_formatter(&mut bytes, ScriptFormatter));
    written.expect("the report's maps have keys that are strings");
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_short_and_text_cannot_close_the_script() {
        let json = for_script(&([1.0 / 3.0, 0.000123456, 0.0, f64::NAN], "</script><!--"));
        assert_eq!(json, r#"[[0.3333,1.235e-4,0,null],"\u003c/script>\u003c!--"]"#);
    }
}
