//! Finds the files of `hf://datasets/OWNER/NAME[@REVISION][/PATH]`: in the hub's cache, in ours, or by download.

use std::path::{Path, PathBuf};
use std::time::Duration;

use net::{HttpClient, HttpRequest, Proxies, Tls};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};

use super::access::{Hub, Repo, is_safe_in_path, save, unfinished_file};
use super::splits::{self, Choice};
use crate::spec::HUB_SCHEME;
use crate::{Error, Spec};

const KIND: &str = "datasets";
const SYNTAX: &str = "expected hf://datasets/OWNER/NAME, then @REVISION and /FILE if wanted";
/// Where our cache keeps the hub's latest description of a revision.
const DESCRIPTION: &str = ".description.json";
const DESCRIPTION_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_DESCRIPTION_BYTES: u64 = 256 << 20;
/// The most that one workload downloads.
const MAX_BYTES: u64 = 20_000_000_000;
const ESCAPED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// The chosen files of a dataset, on this machine.
pub struct Dataset {
    pub files: Vec<PathBuf>,
    /// Which files those are, and of which commit.
    pub notice: String,
}

impl Dataset {
    pub fn fetch(location: &Path, spec: &Spec) -> Result<Self, Error> {
        let location = location.to_string_lossy();
        let fetch = || {
            let tls = Tls::new(None, false).map_err(|error| error.to_string())?;
            let client = HttpClient::new(&tls, Proxies::from_env()).map_err(|error| error.to_string())?;
            Hub::from_env(|name| std::env::var(name).ok()).dataset(&location, spec, &client)
        };
        fetch().map_err(|error| Error(format!("{location}: {error}")))
    }
}

/// The repository as `OWNER/NAME[@REVISION]`, and the path within it.
fn parse(location: &str) -> Option<(String, &str)> {
    let mut parts = location.strip_prefix(HUB_SCHEME)?.strip_prefix("datasets/")?.splitn(3, '/');
    let (owner, name, mut path) = (parts.next()?, parts.next()?, parts.next().unwrap_or_default());
    let mut repo = format!("{owner}/{}", percent_decode_str(name).decode_utf8_lossy());
    // The hub's own revisions, such as `refs/pr/1` and `refs/convert/parquet`, have three parts.
    if repo.ends_with("@refs") {
        let mut parts = path.splitn(3, '/');
        repo = format!("{repo}/{}/{}", parts.next()?, parts.next()?);
        path = parts.next().unwrap_or_default();
    }
    Some((repo, path.trim_matches('/')))
}

impl Hub {
    fn dataset(&self, location: &str, spec: &Spec, client: &HttpClient) -> Result<Dataset, String> {
        let (repo, path) = parse(location).ok_or(SYNTAX)?;
        let repo = Repo::parse(&repo).ok_or(SYNTAX)?;
        let (description, why_cached) = self.describe(&repo, client)?;
        let commit = description["sha"].as_str().filter(|commit| is_safe_in_path(commit));
        let repo = Repo { revision: commit.ok_or("the hub's answer names no commit")?, ..repo };

        // A name from the hub becomes a path, so none may leave its folder.
        let is_safe = |name: &str| name.split('/').all(|part| !matches!(part, "" | "." | ".."));
        let listed = || description["siblings"].as_array().into_iter().flatten();
        let names: Vec<_> =
            listed().filter_map(|file| file["rfilename"].as_str()).filter(|it| is_safe(it)).collect();
        let choice = Choice { path, subset: spec.subset.as_deref(), split: spec.split.as_deref() };
        let (names, what) = splits::choose(&names, &description["cardData"]["configs"], choice)?;
        let chosen =
            listed().filter(|file| file["rfilename"].as_str().is_some_and(|name| names.contains(&name)));
        let bytes = chosen.filter_map(|file| file["size"].as_u64()).fold(0, u64::saturating_add);
        if bytes > MAX_BYTES {
            let [size, limit] = [bytes, MAX_BYTES].map(|bytes| bytes / 1_000_000_000);
            return Err(format!(
                "{what} has {size} GB, and the limit is {limit}; add one file, such as /{}",
                names[0]
            ));
        }
        let files =
            names.iter().map(|name| self.dataset_file(&repo, name, client)).collect::<Result<_, _>>()?;
        let cached =
            why_cached.map(|reason| format!(" It is the cached copy, as {reason}.")).unwrap_or_default();
        Ok(Dataset { files, notice: format!("{what} is read, at commit {:.12}.{cached}", repo.revision) })
    }

    /// The hub's description of the revision. If it comes from a cache, the reason is returned too.
    fn describe(&self, repo: &Repo, client: &HttpClient) -> Result<(Value, Option<String>), String> {
        let saved = self.own_folder(KIND, repo).join(DESCRIPTION);
        let path = format!("api/datasets/{}/revision/{}?blobs=true", repo.name, repo.escaped_revision());
        let call = HttpRequest {
            timeout: DESCRIPTION_TIMEOUT,
            max_bytes: MAX_DESCRIPTION_BYTES,
            ..self.get(&path)?
        };
        let reason = match self.offline.map_or_else(|| Ok(client.send(call)), Err) {
            Err(variable) => format!("{variable} is set"),
            Ok(Err(error)) => format!("the hub cannot be reached ({error})"),
            Ok(Ok(reply)) if reply.status == 200 => {
                let description =
                    serde_json::from_slice(&reply.body).map_err(|_| "the hub's answer is not JSON")?;
                save(&saved, &reply.body).ok();
                return Ok((description, None));
            }
            Ok(Ok(reply)) if reply.status == 404 => {
                return Err("the hub has no such dataset or revision".into());
            }
            Ok(Ok(reply)) if matches!(reply.status, 401 | 403) => return Err(self.refusal(reply.status)),
            Ok(Ok(reply)) => self.refusal(reply.status),
        };
        let cached = std::fs::read(&saved).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        match cached.or_else(|| describe_snapshot(&self.snapshot(KIND, repo))) {
            Some(description) => Ok((description, Some(reason))),
            None => Err(format!("{reason}, and there is no copy in {}", self.cache.display())),
        }
    }

    /// `repo` is at a commit, so a cached copy is never out of date.
    fn dataset_file(&self, repo: &Repo, name: &str, client: &HttpClient) -> Result<PathBuf, String> {
        let own_copy = self.own_folder(KIND, repo).join(name);
        let copies = [self.snapshot(KIND, repo).join(name), own_copy.clone()];
        if let Some(copy) = copies.into_iter().find(|copy| copy.is_file()) {
            return Ok(copy);
        }
        if let Some(variable) = self.offline {
            return Err(format!("{name} is in no cache, and {variable} is set"));
        }
        let unwritable = |error| format!("{} cannot be written: {error}; set HF_HOME", own_copy.display());
        let mut file = unfinished_file(&own_copy).map_err(unwritable)?;
        let escaped = utf8_percent_encode(name, ESCAPED_IN_URL);
        let call = self.get(&format!("datasets/{}/resolve/{}/{escaped}", repo.name, repo.revision))?;
        let reply = client.download(HttpRequest { max_bytes: MAX_BYTES, ..call }, &mut file);
        match reply.map_err(|error| format!("the download of {name} failed: {error}"))?.status {
            200 => file.persist(&own_copy).map_err(|error| unwritable(error.error))?,
            status => return Err(format!("{name}: {}", self.refusal(status))),
        };
        Ok(own_copy)
    }
}

/// What the hub would say of the files that its own tools have put in `snapshot`.
fn describe_snapshot(snapshot: &Path) -> Option<Value> {
    let (files, links) = crate::read::list_folder(snapshot).ok()?;
    let names = files.iter().chain(&links).filter_map(|file| file.strip_prefix(snapshot).ok()?.to_str());
    let siblings: Vec<_> = names.map(|name| json!({"rfilename": name})).collect();
    Some(json!({"sha": snapshot.file_name()?.to_str()?, "siblings": siblings}))
}
