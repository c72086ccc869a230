//! Lenient readers of JSON values, for files that other programs wrote or edited.

use serde_json::Value;

/// A count in the form of a float must be below this, which is well within the range of `i64`.
const MAX_FLOAT_COUNT: f64 = 1e18;

/// A finite number. It may be given as text, as by vLLM's `--metadata` or by a spreadsheet.
pub fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number| number.is_finite())
}

/// A whole number that is not negative, also in the form `2.0` or `"2"`.
pub fn whole_number(value: &Value) -> Option<u64> {
    let exact = |number: &f64| (0.0..MAX_FLOAT_COUNT).contains(number) && number.fract() == 0.0;
    value.as_u64().or_else(|| number(value).filter(exact).map(|number| number as u64))
}

/// A string that is not empty, a number or a boolean, as text.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
