//! Finds the keys among flags and settings, for text that is made before there is a checked specification.

use net::Endpoint;
use runner::{Redactor, looks_like_a_key};
use serde_json::Value;

use super::settings::{Settings, items};
use super::vary::{self, Vary};

/// The keys that `settings` hold. Those of the environment are not among them.
pub fn in_settings(settings: &Settings) -> Redactor {
    let mut redactor = Redactor::default();
    for (flag, value) in &settings.0 {
        items(value).iter().filter_map(Value::as_str).for_each(|text| add_value(&mut redactor, flag, text));
    }
    redactor
}

/// Whatever may be a key in a command line that does not parse. It errs towards hiding, as only an error is shown.
pub fn in_arguments(arguments: &[String]) -> Redactor {
    let (mut redactor, mut flag, mut words_after_flag) = (Redactor::default(), "", 0);
    for argument in arguments {
        let mut value = Some(argument.as_str());
        if let Some(long) = argument.strip_prefix("--") {
            (flag, value) = long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
            words_after_flag = 0;
        } else if let Some(attached) = argument.strip_prefix("-H") {
            (flag, value, words_after_flag) = ("header", Some(attached).filter(|rest| !rest.is_empty()), 0);
        } else if argument.starts_with('-') {
            flag = "";
        }
        let Some(value) = value else { continue };
        words_after_flag += 1;
        // A value that was not quoted falls apart into several words.
        let is_loose_piece = words_after_flag > 1 && matches!(flag, "header" | "api-key");
        if is_loose_piece
            || flag.starts_with("extra-")
            || (looks_like_a_key(value) && !value.starts_with(['/', '.']))
        {
            redactor.add(value);
        }
        add_value(&mut redactor, flag, value);
        add_value(&mut redactor, "url", value);
    }
    redactor
}

fn add_value(redactor: &mut Redactor, flag: &str, text: &str) {
    match (flag, text.split_once([':', '='])) {
        ("api-key", _) => redactor.add(text.trim()),
        ("header", Some((name, value))) => redactor.add_header(name, value),
        ("serve", _) => redactor.add_command(&shlex::split(text).unwrap_or_default()),
        ("vary", _) => {
            for Vary { name, values } in vary::parse(text).into_iter() {
                values.iter().for_each(|value| add_value(redactor, &name, value));
            }
        }
        ("extra-body", _) => serde_json::from_str(text).iter().for_each(|body| redactor.add_fields(body)),
        _ if flag.ends_with("url") || flag == "mlflow" => {
            Endpoint::parse(text).iter().for_each(|url| redactor.add_url(url))
        }
        _ => {}
    }
}
