//! `--vary NAME=A,B`: a setting, and the values that the arms take.

/// A flag of `run` or a `{NAME}` of `--serve`, and one value for each arm.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Vary {
    pub name: String,
    pub values: Vec<String>,
}

/// The message does not repeat the text, which may hold a key.
pub fn parse(text: &str) -> Result<Vary, &'static str> {
    const EXPECTED: &str = "expected a name and its values, such as temperature=0,1";
    let (name, list) = text.split_once('=').ok_or(EXPECTED)?;
    let name = name.trim().trim_start_matches("--");
    let values: Vec<_> =
        split_outside_brackets(list).into_iter().map(|value| value.trim().to_owned()).collect();
    if name.is_empty() || values.iter().any(String::is_empty) {
        return Err(EXPECTED);
    }
    Ok(Vary { name: name.into(), values })
}

/// A value may be JSON, which has commas of its own.
fn split_outside_brackets(list: &str) -> Vec<&str> {
    let (mut depth, mut in_string, mut is_escaped) = (0_usize, false, false);
    let is_separator = |c: char| {
        match c {
            _ if std::mem::take(&mut is_escaped) => {}
            '\\' => is_escaped = in_string,
            '"' if depth > 0 => in_string = !in_string,
            '{' | '[' if !in_string => depth += 1,
            '}' | ']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ',' && depth == 0
    };
    list.split(is_separator).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_inside_json_do_not_separate_values() {
        let vary = parse(r#"--extra-body={"a":[1,2],"b":"\"},"}, {}"#).unwrap();
        assert_eq!(vary.name, "extra-body");
        assert_eq!(vary.values, [r#"{"a":[1,2],"b":"\"},"}"#, "{}"]);
        for bad in ["slots", "=1,2", "slots=", "slots=1,,2"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
