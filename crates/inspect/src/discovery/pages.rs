//! Fetches a server's pages concurrently, and looks up values in them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use net::{Endpoint, HttpError, HttpRequest, Reply, ServerClient};
use record::Target;
use serde_json::{Value, json};

use crate::engines::{JsonField, Page, Signature};

/// For the first round of requests, which identifies the engine.
pub(super) const IDENTIFY_TIMEOUT: Duration = Duration::from_secs(3);
/// For each later round.
pub(super) const FOLLOW_UP_TIMEOUT: Duration = Duration::from_secs(2);

const MAX_MODEL_LIST_BYTES: u64 = 8 << 20;
const MAX_PAGE_BYTES: u64 = 2 << 20;
/// A longer string is not taken as a version.
const MAX_TEXT_BYTES: usize = 100;

/// The result of requesting one page.
struct FetchedPage {
    reply: Result<Reply, HttpError>,
    json: Option<Value>,
}

/// The pages that have been fetched from one server.
pub(super) struct Pages<'a> {
    pub(super) server: &'a ServerClient,
    /// Where `/info` is fetched from, if not from the server's main address.
    management: Option<&'a Endpoint>,
    fetched: BTreeMap<Page, FetchedPage>,
}

impl<'a> Pages<'a> {
    pub(super) fn new(server: &'a ServerClient, management: Option<&'a Endpoint>) -> Self {
        Self { server, management, fetched: BTreeMap::new() }
    }

    /// Concurrently fetches those of `pages` that have not been fetched yet.
    pub(super) fn fetch(&mut self, pages: &[Page], timeout: Duration) {
        let this = &*self;
        let fetched: Vec<_> = std::thread::scope(|scope| {
            let new = pages.iter().filter(|page| !this.fetched.contains_key(page));
            let threads: Vec<_> =
                new.map(|&page| scope.spawn(move || (page, this.fetch_one(page, timeout)))).collect();
            threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
        });
        self.fetched.extend(fetched);
    }

    /// Fetches `page` again with the headers of `server`. Later fetches use those headers too.
    pub(super) fn refetch(&mut self, server: &'a ServerClient, page: Page, timeout: Duration) {
        self.server = server;
        self.fetched.insert(page, self.fetch_one(page, timeout));
    }

    fn fetch_one(&self, page: Page, timeout: Duration) -> FetchedPage {
        let endpoint = self.management.filter(|_| page == Page::Info).unwrap_or(&self.server.endpoint);
        let (url, max_bytes) = match page {
            _ if Page::MODEL_LISTS.contains(&page) => (endpoint.api_url(page.route()), MAX_MODEL_LIST_BYTES),
            _ if Page::VOICE_LISTS.contains(&page) => (endpoint.api_url(page.route()), MAX_PAGE_BYTES),
            Page::OllamaTags => (endpoint.root_url(page.route()), MAX_MODEL_LIST_BYTES),
            _ => (endpoint.root_url(page.route()), MAX_PAGE_BYTES),
        };
        let request =
            if page.is_empty_request() { HttpRequest::post(url, &json!({})) } else { HttpRequest::get(url) };
        let reply = self.server.send(HttpRequest { timeout, max_bytes, ..request });
        FetchedPage { json: reply.as_ref().ok().and_then(json_body), reply }
    }

    /// The reply or the error for `page`; `None` if it was not requested.
    pub(super) fn reply(&self, page: Page) -> Option<Result<&Reply, &HttpError>> {
        self.fetched.get(&page).map(|page| page.reply.as_ref())
    }

    /// The replies and errors from the server's main address.
    pub(super) fn outcomes(&self) -> impl Iterator<Item = Result<&Reply, &HttpError>> {
        let own = self.fetched.iter().filter(|&(&page, _)| page != Page::Info || self.management.is_none());
        own.map(|(_, page)| page.reply.as_ref())
    }

    pub(super) fn replies(&self) -> impl Iterator<Item = &Reply> {
        self.outcomes().flatten()
    }

    pub(super) fn json(&self, page: Page) -> Option<&Value> {
        self.fetched.get(&page)?.json.as_ref()
    }

    fn field(&self, (page, pointer): JsonField) -> Option<&Value> {
        self.json(page)?.pointer(pointer)
    }

    /// The items of the array at `field`, if there is one.
    pub(super) fn items(&self, field: JsonField) -> &[Value] {
        self.field(field).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// The items of the OpenAI-style model list, which some servers give as a bare array.
    pub(super) fn listed_models(&self) -> &[Value] {
        let candidates =
            Page::MODEL_LISTS.into_iter().flat_map(|page| ["/data", "", "/models"].map(|at| (page, at)));
        candidates.map(|field| self.items(field)).find(|items| !items.is_empty()).unwrap_or_default()
    }

    /// The first of `fields` that holds a short, non-empty string.
    pub(super) fn first_text(&self, fields: &[JsonField]) -> Option<String> {
        let mut texts = fields.iter().filter_map(|&field| self.field(field)?.as_str());
        texts.find(|text| (1..=MAX_TEXT_BYTES).contains(&text.len())).map(str::to_owned)
    }

    /// The first of `fields` that holds a limit. A `*` in a pointer sums the limits over an array.
    pub(super) fn first_limit(&self, fields: &[JsonField]) -> Option<u64> {
        fields.iter().find_map(|&(page, pointer)| match pointer.split_once("/*") {
            None => parse_limit(self.field((page, pointer))?),
            Some((array, each)) => {
                let limits =
                    self.items((page, array)).iter().filter_map(|item| parse_limit(item.pointer(each)?));
                limits.reduce(u64::saturating_add)
            }
        })
    }

    /// The limits in the gauge `name`, by model. The keys are in lower case, because some versions of Dynamo write
    /// model names that way.
    pub(super) fn gauge_by_model(&self, name: Option<&str>) -> HashMap<String, u64> {
        let page = self.reply(Page::Metrics).and_then(Result::ok);
        let samples = page.and_then(|page| crate::metrics::parse(&page.body).ok()).unwrap_or_default();
        let by_model = |sample: &record::Sample| {
            let labels: Value = serde_json::from_str(&sample.labels).ok()?;
            Some((labels["model"].as_str()?.to_lowercase(), parse_limit(&sample.value.into())?))
        };
        samples.iter().filter(|sample| Some(&*sample.name) == name).filter_map(by_model).collect()
    }

    pub(super) fn matches_signature(&self, signature: Signature) -> bool {
        let starts =
            |reply: &Reply, name, start| reply.header(name).is_some_and(|value| value.starts_with(start));
        let every_model_has = |name: &str, value: Value| {
            !self.listed_models().is_empty() && self.listed_models().iter().all(|model| model[name] == value)
        };
        match signature {
            Signature::OwnedBy(owner) => every_model_has("owned_by", owner.into()),
            Signature::CreatedAt(seconds) => every_model_has("created", seconds.into()),
            Signature::Header(name, start) => self.replies().any(|reply| starts(reply, name, start)),
            Signature::HasField(page, pointer) => self.field((page, pointer)).is_some(),
            Signature::FieldEquals(page, pointer, text) => {
                self.field((page, pointer)).is_some_and(|value| value == text)
            }
            Signature::NotHtml(page) => !matches!(
                self.reply(page),
                Some(Ok(reply)) if reply.is_success() && starts(reply, "content-type", "text/html")
            ),
        }
    }

    /// Why `target` is less complete than the user may expect.
    pub(super) fn notes(&self, target: &Target) -> Vec<String> {
        let list = self.server.endpoint.api_path("/models");
        let list = list.split('?').next().unwrap_or_default();
        let no_models = target.models.is_empty().then(|| self.failure_reason(Page::Models)).flatten();
        let no_info =
            self.management.and_then(|management| Some((management, self.failure_reason(Page::Info)?)));
        let notes = [
            no_models.map(|reason| format!("{list} gave no model list: {reason}")),
            no_info
                .map(|(management, reason)| format!("--management-url {management} gave no /info: {reason}")),
        ];
        notes.into_iter().flatten().collect()
    }

    /// Why `page` gave no JSON, if it was requested and gave none.
    fn failure_reason(&self, page: Page) -> Option<String> {
        match self.reply(page)? {
            Err(error) => Some(error.to_string()),
            Ok(reply) if !reply.is_success() => Some(format!("HTTP {}", reply.status)),
            Ok(_) => self.json(page).is_none().then(|| "the reply is not JSON".to_owned()),
        }
    }
}

/// The body of a successful reply, if it is JSON.
pub(super) fn json_body(reply: &Reply) -> Option<Value> {
    let body = reply.body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&reply.body);
    reply.is_success().then(|| serde_json::from_slice(body).ok())?
}

/// A whole number above zero, however it is spelled. Servers use 0 and -1 for "no limit" or "not known".
pub(super) fn parse_limit(value: &Value) -> Option<u64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (number.fract() == 0.0 && (1.0..=f64::from(u32::MAX)).contains(&number)).then_some(number as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_a_whole_number_above_zero() {
        for value in [json!(4096), json!(4096.0), json!(" 4096")] {
            assert_eq!(parse_limit(&value), Some(4096));
        }
        for value in [json!(0), json!(-1), json!(1.5), json!(1e30), json!("nan"), json!(null), json!([1])] {
            assert_eq!(parse_limit(&value), None, "{value}");
        }
    }
}
