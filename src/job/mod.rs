//! Sharded runs, written out for the schedulers that start them.

pub mod kubernetes;
mod pod;
pub mod slurm;
mod yaml;

use std::path::Path;

use anyhow::{Context, ensure};

/// What every scheduler is told.
pub struct Sharded {
    pub shards: u32,
    pub cpus: u16,
    pub out: Out,
}

/// Where the shards write, in a form that holds on another machine.
#[derive(Clone)]
pub enum Out {
    Folder(String),
    Bucket(String),
}

impl Out {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let Some((scheme, rest)) = text.split_once("://") else {
            return absolute(Path::new(text)).map(Self::Folder);
        };
        let names_bucket = rest.starts_with(|c: char| c.is_ascii_alphanumeric());
        ensure!(
            scheme.eq_ignore_ascii_case("s3") && names_bucket && !text.contains(char::is_control),
            "expected a folder or s3://BUCKET/PATH"
        );
        Ok(Self::Bucket(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        let (Self::Folder(text) | Self::Bucket(text)) = self;
        text
    }
}

/// `path` from the root, as text that a script or a manifest can hold.
fn absolute(path: &Path) -> anyhow::Result<String> {
    let whole = std::path::absolute(path).with_context(|| format!("{path:?}"))?;
    let text = whole.to_str().filter(|text| !text.contains(char::is_control));
    text.map(str::to_owned).with_context(|| format!("{whole:?}: a job's paths must be printable UTF-8"))
}
