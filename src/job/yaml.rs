//! Writes block YAML in which every string is quoted, so that no text can turn into structure.

use serde_json::Value;

/// `value`'s keys are the program's own, and plain.
pub fn document(value: &Value) -> String {
    format!("---\n{}\n", lines(value).join("\n"))
}

fn lines(value: &Value) -> Vec<String> {
    let indent = |line: &String| format!("  {line}");
    match value {
        Value::Object(fields) if !fields.is_empty() => (fields.iter())
            .flat_map(|(key, field)| match &lines(field)[..] {
                [scalar] if !is_block(field) => vec![format!("{key}: {scalar}")],
                block => [format!("{key}:")].into_iter().chain(block.iter().map(indent)).collect(),
            })
            .collect(),
        Value::Array(items) if !items.is_empty() => (items.iter())
            .flat_map(|item| lines(item).into_iter().enumerate())
            .map(|(index, line)| if index == 0 { format!("- {line}") } else { indent(&line) })
            .collect(),
        Value::String(text) => vec![quoted(text)],
        other => vec![other.to_string()],
    }
}

fn is_block(value: &Value) -> bool {
    value.as_object().is_some_and(|fields| !fields.is_empty())
        || value.as_array().is_some_and(|items| !items.is_empty())
}

/// JSON's escapes are not enough: YAML also breaks lines at U+0085 and U+2028, and forbids other characters.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        ' '..='~' => c.into(),
        ..='\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn blocks_nest_and_text_stays_on_its_line() {
        let value = json!({"a": [{"b": 1, "c": ["no"]}], "d": [], "e": {"f": "\"\n---\u{85}😀"}});
        let expected = r#"---
a:
  - b: 1
    c:
      - "no"
d: []
e:
  f: "\"\n---\u0085\U0001f600"
"#;
        assert_eq!(document(&value), expected);
    }
}
