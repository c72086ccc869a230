//! The flags that say how to reach a server: its key, headers and certificates.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use runner::{ServerSpec, is_secret};

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct AccessFlags {
    /// The server's key [default: TOKOMETER_API_KEY, or OPENAI_API_KEY, ANTHROPIC_API_KEY or OLLAMA_API_KEY]
    #[arg(long, value_name = "KEY")]
    pub api_key: Option<String>,

    /// The environment variable that holds the server's key
    #[arg(long, value_name = "NAME", conflicts_with = "api_key")]
    pub api_key_env: Option<String>,

    /// An extra request header, as 'Name: value' or Name=value; may be repeated
    #[arg(long, short = 'H', value_name = "HEADER")]
    pub header: Vec<String>,

    /// Certificates to trust beside the system's
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,

    /// Accept any certificate
    #[arg(long)]
    pub insecure: bool,

    /// Where the server keeps /info and /health, if on another port
    #[arg(long, value_name = "URL")]
    pub management_url: Option<String>,
}

impl AccessFlags {
    pub fn spec(&self, urls: Vec<String>) -> anyhow::Result<ServerSpec> {
        // The message does not repeat the text, which may be a key.
        let header = |text: &String| {
            let (name, value) =
                text.split_once([':', '=']).context("--header: expected 'Name: value' or Name=value")?;
            // The rest of an unquoted header would be taken for the server's name, and looked up.
            let lacks_key = is_secret(name.trim(), "")
                && ["", "bearer", "basic"].contains(&&*value.trim().to_lowercase());
            ensure!(
                !lacks_key,
                "--header: a value is missing; put the whole header in quotes, as in -H 'Name: value'"
            );
            Ok((name.to_owned(), value.to_owned()))
        };
        Ok(ServerSpec {
            urls,
            api_key: self.api_key.clone(),
            api_key_env: self.api_key_env.clone(),
            headers: self.header.iter().map(header).collect::<anyhow::Result<_>>()?,
            ca_file: self.ca_file.clone(),
            insecure: self.insecure,
            management_url: self.management_url.clone(),
            ..ServerSpec::default()
        })
    }
}
