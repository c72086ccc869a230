//! Makes text from a file or a server fit to show in a message.

/// `text` as one line that is safe to print: control characters and bidirectional overrides are escaped.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\t' => shown.push(' '),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => shown.extend(c.escape_unicode()),
            _ if c.is_control() => shown.extend(c.escape_default()),
            _ => shown.push(c),
        }
    }
    shown
}

/// JSON text that is safe to print. It means the same: the characters that could steer a terminal become escapes.
pub fn printable_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                safe += &format!("\\u{:04x}", u32::from(c));
            }
            _ => safe.push(c),
        }
    }
    safe
}

/// At most the first `chars` characters of `text`, with an ellipsis where it was cut.
pub fn excerpt(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_sequence_is_shown_and_not_obeyed() {
        assert_eq!(printable("a\x1b[2J\r\n世\u{202e}"), "a\\u{1b}[2J\\r 世\\u{202e}");
    }

    #[test]
    fn an_excerpt_ends_between_characters() {
        assert_eq!([excerpt("世界好", 2), excerpt("世界", 2)], ["世界…", "世界"]);
    }
}
