//! The user's tokenizer, which is kept in memory only if the run needs it.

use std::sync::{Arc, OnceLock};

use net::HttpClient;
use workload::{PromptSizer, Tokenizer};

use crate::checked::CheckedSpec;
use crate::error::{Error, Result};

/// A tokenizer is large, and most runs need it only to size their prompts. It is loaded again if a reply turns out
/// to need counting.
pub(crate) struct LazyTokenizer {
    name: Option<String>,
    client: HttpClient,
    loaded: OnceLock<Option<Arc<Tokenizer>>>,
    /// How many words make a token, if there is a tokenizer to say so exactly.
    pub sizer: Option<PromptSizer>,
}

impl LazyTokenizer {
    /// Loads the tokenizer, from the hub if need be.
    pub fn load(checked: &CheckedSpec) -> Result<Self> {
        let (name, client) = (checked.spec.workload.tokenizer.clone(), checked.access.first().client.clone());
        let tokenizer =
            name.as_deref().map(|name| Tokenizer::load(name, &client)).transpose().map_err(Error::input)?;
        let sizer = tokenizer.as_ref().map(PromptSizer::exact);
        let is_needed = checked.workload.has_text() || checked.workload.has_ids();
        let loaded = if is_needed { OnceLock::from(tokenizer.map(Arc::new)) } else { OnceLock::new() };
        Ok(Self { name, client, loaded, sizer })
    }

    pub fn get(&self) -> Option<&Arc<Tokenizer>> {
        let load = || Tokenizer::load(self.name.as_deref()?, &self.client).ok().map(Arc::new);
        self.loaded.get_or_init(load).as_ref()
    }
}
