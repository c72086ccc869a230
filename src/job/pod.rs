//! A scenario as a pod can run it: its settings as arguments, its keys in a Secret and its files in a ConfigMap.

use std::path::Path;

use anyhow::{Context, bail};
use runner::Redactor;
use serde_json::{Map, Value, json};

use super::absolute;
use crate::flags::secrets;
use crate::flags::settings::{PATHS, Settings, items};

/// Where the ConfigMap is mounted.
pub const FILES: &str = "/etc/tokometer";
/// The most that a ConfigMap holds.
const MAX_CONFIG_MAP_BYTES: u64 = 1 << 20;
/// Settings that the Job makes itself.
const REPLACED: [&str; 5] = ["out", "shard", "start-at", "dry-run", "progress"];

#[derive(Default)]
pub struct Pod {
    /// In Kubernetes' notation, where `$(NAME)` is a variable and `$$` a dollar sign.
    pub arguments: Vec<String>,
    /// The variables that the Secret must hold, each with the setting that it stands for.
    pub variables: Vec<(String, String)>,
    pub files: Vec<(String, Vec<u8>)>,
}

impl Pod {
    /// `is_mounted` says whether pods see a path as this machine does.
    pub fn new(mut settings: Settings, is_mounted: &dyn Fn(&str) -> bool) -> anyhow::Result<Self> {
        let (mut pod, redactor) = (Self::default(), secrets::in_settings(&settings));
        settings.0.retain(|key, _| !REPLACED.contains(&key.as_str()));
        if settings.0.shift_remove("api-key").is_some() {
            pod.variables.push(("TOKOMETER_API_KEY".into(), "api-key".into()));
        }
        pod.move_files(&mut settings.0, is_mounted)?;
        // A mix has no flags, so it travels as a file.
        if let Some(mut mix) = settings.0.shift_remove("mix") {
            for class in mix.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
                pod.move_files(class, is_mounted)?;
            }
            redactor.redact_json(&mut mix);
            let path = pod.add_file("mix.toml", toml::to_string(&json!({"mix": mix}))?.into_bytes());
            settings.0.insert("scenario".into(), path.into());
        }
        for (key, value) in &mut settings.0 {
            let several = items(value).len() > 1;
            for (number, text) in (1..).zip(texts(value)) {
                if holds_key(key, text, &redactor) {
                    let setting = if several { format!("{key} {number}") } else { key.clone() };
                    let name = format!("SCENARIO_{}", setting.to_uppercase().replace(['-', ' '], "_"));
                    *text = format!("$({name})");
                    pod.variables.push((name, setting));
                } else {
                    *text = literal(text);
                }
            }
        }
        pod.arguments = settings.arguments();
        Ok(pod)
    }

    /// Points each setting that names a local file at where a pod will find it.
    fn move_files(
        &mut self,
        settings: &mut Map<String, Value>,
        is_mounted: &dyn Fn(&str) -> bool,
    ) -> anyhow::Result<()> {
        for (key, value) in settings.iter_mut().filter(|(key, _)| PATHS.contains(&key.as_str())) {
            for text in texts(value) {
                let Ok(file) = std::fs::metadata(&*text) else { continue };
                let path = absolute(Path::new(text))?;
                let stored: u64 = self.files.iter().map(|(_, bytes)| bytes.len() as u64).sum();
                *text = if is_mounted(&path) {
                    path
                } else if file.is_file() && stored + file.len() <= MAX_CONFIG_MAP_BYTES {
                    let bytes = std::fs::read(&path).with_context(|| path.clone())?;
                    self.add_file(path.rsplit('/').next().unwrap_or_default(), bytes)
                } else {
                    bail!(
                        "{key} {path}: pods cannot see this, and a Job carries only files of 1 MiB in all; \
                         put it on a volume, and mount that with --claim NAME:DIR"
                    );
                };
            }
        }
        Ok(())
    }

    /// Adds a file to the ConfigMap, and returns its path in the pod. Its extension is kept, as readers use it.
    fn add_file(&mut self, name: &str, bytes: Vec<u8>) -> String {
        let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        let name = format!("f{}-{}", self.files.len(), &plain[plain.len().saturating_sub(100)..]);
        let path = format!("{FILES}/{name}");
        self.files.push((name, bytes));
        path
    }
}

/// `text` as an argument that Kubernetes leaves as it is.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

fn texts(value: &mut Value) -> impl Iterator<Item = &mut String> {
    let items = match value {
        Value::Array(items) => items.as_mut_slice(),
        single => std::slice::from_mut(single),
    };
    items.iter_mut().filter_map(|item| if let Value::String(text) = item { Some(text) } else { None })
}

/// What a saved run would not keep as it is, a manifest must not hold.
fn holds_key(key: &str, text: &str, redactor: &Redactor) -> bool {
    let alone = Settings(Map::from_iter([(key.to_owned(), text.into())]));
    let saved = alone.for_saving(redactor);
    saved.0.get(key).map_or_else(|| redactor.redacted(text) != text, |saved| saved != text)
}
