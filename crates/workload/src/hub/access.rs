//! Where the Hugging Face hub and its caches are, and how a repository is named there.

use std::io::Write;
use std::path::{Path, PathBuf};

use net::HttpRequest;

/// A repository on the hub, at one revision.
pub struct Repo<'a> {
    pub(super) name: &'a str,
    pub(super) revision: &'a str,
}

impl<'a> Repo<'a> {
    /// Reads `[OWNER/]NAME[@REVISION]`. Each part goes into a file path, so none may be able to leave its folder.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (name, revision) = text.split_once('@').unwrap_or((text, "main"));
        let is_safe =
            name.split('/').count() <= 2 && name.split('/').chain(revision.split('/')).all(is_safe_in_path);
        (is_safe && !name.ends_with(".json") && !revision.ends_with(".json"))
            .then_some(Self { name, revision })
    }

    /// The revision as one segment of a URL or a path. It may have several, as `refs/pr/1` has.
    pub(super) fn escaped_revision(&self) -> String {
        self.revision.replace('/', "%2F")
    }
}

pub(super) fn is_safe_in_path(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Where the hub and its caches are, and how to sign in.
pub struct Hub {
    endpoint: String,
    home: PathBuf,
    pub(super) cache: PathBuf,
    token: Option<String>,
    /// `HF_HUB_DISABLE_IMPLICIT_TOKEN` is set.
    anonymous: bool,
    /// The variable that forbids downloads, if one does.
    pub(super) offline: Option<&'static str>,
}

impl Hub {
    /// Reads the environment variables that Hugging Face's own tools use. `variable` looks one up.
    pub fn from_env(variable: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
        let user_home = variable("HOME").map(PathBuf::from);
        let path = |name: &str| {
            let path = PathBuf::from(variable(name)?);
            // No shell expands the `~` in a Dockerfile or a pod's variables.
            let expanded =
                path.strip_prefix("~").ok().zip(user_home.as_ref()).map(|(rest, home)| home.join(rest));
            Some(expanded.unwrap_or(path))
        };
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(user_home.as_ref()?.join(".cache")));
        let home =
            path("HF_HOME").unwrap_or_else(|| caches.unwrap_or_else(std::env::temp_dir).join("huggingface"));
        let saved_token =
            || std::fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"))).ok();
        let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_ascii_lowercase().as_str());
        // The older name counts only if the newer one is not set.
        let offline =
            ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|name| variable(name).is_some());
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            cache: path("HF_HUB_CACHE")
                .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
                .unwrap_or_else(|| home.join("hub")),
            token: variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")).or_else(saved_token),
            anonymous: variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(is_on),
            offline: offline.filter(|name| variable(name).is_some_and(is_on)),
            home,
        }
    }

    /// The folder of `repo` in the hub's own cache, which holds its files at its revision. `kind` is `models` or
    /// `datasets`.
    pub(super) fn snapshot(&self, kind: &str, repo: &Repo) -> PathBuf {
        let folder = self.cache.join(folder_name(kind, repo));
        let commit = std::fs::read_to_string(folder.join("refs").join(repo.revision)).ok();
        let commit = commit.as_deref().map(str::trim).filter(|commit| is_safe_in_path(commit));
        folder.join("snapshots").join(commit.unwrap_or(repo.revision))
    }

    /// The same in our cache. The hub's is keyed by blob ids, which mirrors do not send, so we never write to it.
    pub(super) fn own_folder(&self, kind: &str, repo: &Repo) -> PathBuf {
        self.home.join("tokometer").join(folder_name(kind, repo)).join(repo.escaped_revision())
    }

    /// A GET of `path`, with the user's token.
    pub(super) fn get(&self, path: &str) -> Result<HttpRequest, String> {
        let mut call = HttpRequest::get(format!("{}/{path}", self.endpoint.trim_end_matches('/')));
        if let Some(token) = self.token.as_ref().filter(|_| !self.anonymous) {
            let value = format!("Bearer {}", token.trim()).parse();
            call.headers.insert("authorization", value.map_err(|_| "the hub token holds a bad character")?);
        }
        Ok(call)
    }

    /// What an error status means.
    pub(super) fn refusal(&self, status: u16) -> String {
        match status {
            401 | 403 if self.anonymous => format!(
                "the hub answered {status}, and HF_HUB_DISABLE_IMPLICIT_TOKEN keeps any token from being sent. \
                 Check the name, and unset that if it is gated or private"
            ),
            401 | 403 => format!(
                "the hub answered {status}. Check the name, and set HF_TOKEN if it is gated or private"
            ),
            _ => format!("the hub answered {status}"),
        }
    }
}

fn folder_name(kind: &str, repo: &Repo) -> String {
    format!("{kind}--{}", repo.name.replace('/', "--"))
}

/// A file that is not yet at `path`. Shards that start together share the cache, so it must appear there at once.
pub(super) fn unfinished_file(path: &Path) -> std::io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    tempfile::NamedTempFile::new_in(folder)
}

pub(super) fn save(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let mut file = unfinished_file(path)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}
