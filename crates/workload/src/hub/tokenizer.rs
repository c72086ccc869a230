//! Finds a tokenizer by its Hugging Face name: in the hub's cache, in ours, or by download.

use std::time::Duration;

use net::{HttpClient, HttpRequest};

use super::access::{Hub, Repo, save};
use crate::Error;

/// The file that holds a tokenizer, in a repository and in a cache.
pub const FILE: &str = "tokenizer.json";
/// The largest tokenizer file that is read.
pub const MAX_BYTES: u64 = 256 << 20;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(120);

impl Hub {
    /// Returns the first cached copy that `parse` accepts, or else downloads one. A download is cached only if
    /// `parse` accepts it.
    pub fn fetch<T>(
        &self,
        repo: &Repo,
        client: &HttpClient,
        parse: impl Fn(&[u8]) -> Result<T, String>,
    ) -> Result<T, Error> {
        let own_copy = self.own_folder("models", repo).join(FILE);
        let copies = [&self.snapshot("models", repo).join(FILE), &own_copy];
        if let Some(found) = copies.iter().find_map(|path| parse(&std::fs::read(path).ok()?).ok()) {
            return Ok(found);
        }
        let to_error = |what| Error(format!("tokenizer {}: {what}", repo.name));
        let bytes = self.download(repo, client).map_err(to_error)?;
        let found = parse(&bytes).map_err(to_error)?;
        // A read-only home only costs another download.
        save(&own_copy, &bytes).ok();
        Ok(found)
    }

    fn download(&self, repo: &Repo, client: &HttpClient) -> Result<Vec<u8>, String> {
        let advice = format!("give the path of a {FILE}, or leave --tokenizer out");
        if let Some(variable) = self.offline {
            let cache = self.cache.display();
            return Err(format!("it is neither a file nor in {cache}, and {variable} is set; {advice}"));
        }
        let path = format!("{}/resolve/{}/{FILE}", repo.name, repo.escaped_revision());
        let call = HttpRequest { timeout: DOWNLOAD_TIMEOUT, max_bytes: MAX_BYTES, ..self.get(&path)? };
        let reply =
            client.send(call).map_err(|error| format!("the hub cannot be reached ({error}); {advice}"))?;
        match reply.status {
            200 => Ok(reply.body),
            404 => Err(format!("it is not a file, and the hub has no {FILE} under that name; {advice}")),
            status => Err(format!("{}; or {advice}", self.refusal(status))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use net::{Proxies, Tls};
    use stub::{Reply, Server};

    use super::*;

    fn fetch(home: &Path, name: &str, variables: &[(&str, &str)]) -> Result<String, String> {
        let hub = Hub::from_env(|wanted| match wanted {
            "HF_HOME" => Some(home.display().to_string()),
            _ => variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.to_string()),
        });
        let client = HttpClient::new(&Tls::new(None, false).unwrap(), Proxies::none()).unwrap();
        let parse = |bytes: &[u8]| match String::from_utf8_lossy(bytes) {
            text if text.starts_with("good") => Ok(text.into_owned()),
            _ => Err("damaged".into()),
        };
        hub.fetch(&Repo::parse(name).unwrap(), &client, parse).map_err(|error| error.0)
    }

    const OFFLINE: (&str, &str) = ("HF_HUB_OFFLINE", "1");

    #[test]
    fn a_download_carries_the_token_and_serves_later_runs_offline() {
        let (home, server) = (tempfile::tempdir().unwrap(), Server::start(|_| Reply::ok("good")));
        let url = format!("{}/", server.url);
        assert!(fetch(home.path(), "a/b@v2", &[OFFLINE]).unwrap_err().contains("HF_HUB_OFFLINE"));
        assert_eq!(
            fetch(home.path(), "a/b@v2", &[("HF_ENDPOINT", &url), ("HF_TOKEN", "hf_x")]).unwrap(),
            "good"
        );

        let request = &server.requests()[0];
        assert_eq!(request.line(), "GET /a/b/resolve/v2/tokenizer.json");
        assert_eq!(request.header("authorization"), Some("Bearer hf_x"));
        assert_eq!(fetch(home.path(), "a/b@v2", &[OFFLINE]).unwrap(), "good");
        assert!(fetch(home.path(), "a/b", &[OFFLINE]).is_err(), "another revision is another file");
    }

    #[test]
    fn the_hubs_own_cache_is_used() {
        let home = tempfile::tempdir().unwrap();
        let cache = home.path().join("elsewhere");
        save(&cache.join("models--a--b/refs/main"), b"abc123\n").unwrap();
        save(&cache.join("models--a--b/snapshots/abc123/tokenizer.json"), b"good too").unwrap();
        let variables = [OFFLINE, ("HF_HUB_CACHE", cache.to_str().unwrap())];
        assert_eq!(fetch(home.path(), "a/b", &variables).unwrap(), "good too");
    }

    #[test]
    fn a_refusal_or_a_damaged_download_is_explained_and_not_kept() {
        let home = tempfile::tempdir().unwrap();
        for (status, message) in [(401, "HF_TOKEN"), (404, "has no tokenizer.json"), (200, "damaged")] {
            let url = Server::start(move |_| Reply::new(status, "<html>")).url;
            assert!(fetch(home.path(), "a/b", &[("HF_ENDPOINT", &url)]).unwrap_err().contains(message));
        }
        assert_eq!(home.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn a_path_is_not_taken_for_a_name() {
        for path in [
            "../x",
            "./x",
            "/x",
            "a/b/c",
            "a/b@../c",
            "a/b@c/../d",
            "a/b@c//d",
            "a@b/tokenizer.json",
            "dir/tokenizer.json",
            "",
        ] {
            assert!(Repo::parse(path).is_none(), "{path}");
        }
    }

    #[test]
    fn the_token_is_chosen_as_hugging_faces_own_tools_choose_it() {
        let (new, old) = (("HF_TOKEN", "new"), ("HUGGING_FACE_HUB_TOKEN", "old"));
        let disabled = ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "True");
        for (variables, sent, advice) in [
            (vec![], Some("Bearer saved"), "set HF_TOKEN"),
            (vec![old], Some("Bearer old"), "set HF_TOKEN"),
            (vec![old, new], Some("Bearer new"), "set HF_TOKEN"),
            (vec![disabled], None, disabled.0),
            (vec![old, new, disabled], None, disabled.0),
        ] {
            let (home, server) = (tempfile::tempdir().unwrap(), Server::start(|_| Reply::new(401, "")));
            save(&home.path().join("token"), b"saved\n").unwrap();
            let variables = [variables, vec![("HF_ENDPOINT", &server.url)]].concat();
            assert!(fetch(home.path(), "a/b", &variables).unwrap_err().contains(advice));
            assert_eq!(server.requests()[0].header("authorization"), sent, "{variables:?}");
        }
    }

    #[test]
    fn transformers_offline_forbids_a_download_unless_the_hubs_variable_allows_it() {
        let (home, server) = (tempfile::tempdir().unwrap(), Server::start(|_| Reply::ok("good")));
        let variables =
            [("HF_ENDPOINT", &*server.url), ("TRANSFORMERS_OFFLINE", "1"), ("HF_HUB_OFFLINE", "0")];
        assert!(
            fetch(home.path(), "a/b", &variables[..2]).unwrap_err().contains("TRANSFORMERS_OFFLINE is set")
        );
        assert!(server.requests().is_empty());
        assert_eq!(fetch(home.path(), "a/b", &variables).unwrap(), "good");
    }

    #[test]
    fn a_leading_tilde_is_the_users_home() {
        for (name, value, cache) in [
            ("HF_HOME", "~/hf", "/home/me/hf/hub"),
            ("HF_HOME", "~", "/home/me/hub"),
            ("HF_HOME", "/data/~", "/data/~/hub"),
            ("HF_HUB_CACHE", "~/models", "/home/me/models"),
            ("XDG_CACHE_HOME", "~/c", "/home/me/c/huggingface/hub"),
        ] {
            let variables = [("HOME", "/home/me"), ("HF_TOKEN", "x"), (name, value)];
            let hub =
                Hub::from_env(|wanted| variables.iter().find(|it| it.0 == wanted).map(|it| it.1.into()));
            assert_eq!(hub.cache, Path::new(cache));
        }
    }

    #[test]
    fn a_pull_requests_revision_is_downloaded_and_found_in_either_cache() {
        let (home, server) = (tempfile::tempdir().unwrap(), Server::start(|_| Reply::ok("good")));
        fetch(home.path(), "a/b@refs/pr/1", &[("HF_ENDPOINT", &server.url)]).unwrap();
        assert_eq!(server.requests()[0].line(), "GET /a/b/resolve/refs%2Fpr%2F1/tokenizer.json");
        assert_eq!(fetch(home.path(), "a/b@refs/pr/1", &[OFFLINE]).unwrap(), "good");

        save(&home.path().join("hub/models--a--b/refs/refs/pr/2"), b"abc").unwrap();
        save(&home.path().join("hub/models--a--b/snapshots/abc/tokenizer.json"), b"good too").unwrap();
        assert_eq!(fetch(home.path(), "a/b@refs/pr/2", &[OFFLINE]).unwrap(), "good too");
    }
}
