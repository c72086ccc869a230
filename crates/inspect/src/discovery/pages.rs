//! Fetches a server's pages side by side, and answers questions about them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use net::{Call, Endpoint, Remote, Reply, SideError};
use record::Target;
use serde_json::Value;

use crate::engines::{Field, Mark, Page};

const LARGEST_LIST: u64 = 8 << 20;
const LARGEST_PAGE: u64 = 2 << 20;
const LONGEST_TEXT: usize = 100;

/// What came of one request.
struct Answer {
    reply: Result<Reply, SideError>,
    json: Option<Value>,
}

pub(super) struct Pages<'a> {
    pub(super) remote: &'a Remote,
    management: Option<&'a Endpoint>,
    answers: BTreeMap<Page, Answer>,
}

impl<'a> Pages<'a> {
    pub(super) fn new(remote: &'a Remote, management: Option<&'a Endpoint>) -> Self {
        Self { remote, management, answers: BTreeMap::new() }
    }

    /// Asks at once for each of `pages` that was not asked for yet.
    pub(super) fn fetch(&mut self, pages: &[Page], timeout: Duration) {
        let this = &*self;
        let answers: Vec<_> = std::thread::scope(|scope| {
            let new = pages.iter().filter(|page| !this.answers.contains_key(page));
            let asking: Vec<_> =
                new.map(|&page| scope.spawn(move || (page, this.ask(page, timeout)))).collect();
            asking.into_iter().filter_map(|thread| thread.join().ok()).collect()
        });
        self.answers.extend(answers);
    }

    /// Asks for `page` anew, and for all later pages, with the headers of `remote`.
    pub(super) fn ask_again(&mut self, remote: &'a Remote, page: Page, timeout: Duration) {
        self.remote = remote;
        self.answers.insert(page, self.ask(page, timeout));
    }

    fn ask(&self, page: Page, timeout: Duration) -> Answer {
        let endpoint = self.management.filter(|_| page == Page::Info).unwrap_or(&self.remote.endpoint);
        let (url, max_bytes) = match page {
            _ if Page::MODEL_LISTS.contains(&page) => (endpoint.api_url(page.route()), LARGEST_LIST),
            Page::OllamaTags => (endpoint.root_url(page.route()), LARGEST_LIST),
            _ => (endpoint.root_url(page.route()), LARGEST_PAGE),
        };
        let reply = self.remote.send(Call { timeout, max_bytes, ..Call::get(url) });
        Answer { json: reply.as_ref().ok().and_then(json_of), reply }
    }

    pub(super) fn reply(&self, page: Page) -> Option<Result<&Reply, &SideError>> {
        self.answers.get(&page).map(|answer| answer.reply.as_ref())
    }

    /// What came back from the server's main address.
    pub(super) fn outcomes(&self) -> impl Iterator<Item = Result<&Reply, &SideError>> {
        let own = self.answers.iter().filter(|&(&page, _)| page != Page::Info || self.management.is_none());
        own.map(|(_, answer)| answer.reply.as_ref())
    }

    pub(super) fn replies(&self) -> impl Iterator<Item = &Reply> {
        self.outcomes().flatten()
    }

    pub(super) fn json(&self, page: Page) -> Option<&Value> {
        self.answers.get(&page)?.json.as_ref()
    }

    fn field(&self, (page, pointer): Field) -> Option<&Value> {
        self.json(page)?.pointer(pointer)
    }

    /// The items of the array at `field`, if there is one.
    pub(super) fn items(&self, field: Field) -> &[Value] {
        self.field(field).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// The items of the OpenAI-style model list, which some servers give as a bare array.
    pub(super) fn listed(&self) -> &[Value] {
        let places =
            Page::MODEL_LISTS.into_iter().flat_map(|page| ["/data", "", "/models"].map(|at| (page, at)));
        places.map(|field| self.items(field)).find(|items| !items.is_empty()).unwrap_or_default()
    }

    pub(super) fn text(&self, fields: &[Field]) -> Option<String> {
        let mut texts = fields.iter().filter_map(|&field| self.field(field)?.as_str());
        texts.find(|text| (1..=LONGEST_TEXT).contains(&text.len())).map(str::to_owned)
    }

    /// The first of `fields` that holds a limit. A `*` in a pointer adds up over an array.
    pub(super) fn limit(&self, fields: &[Field]) -> Option<u64> {
        fields.iter().find_map(|&(page, pointer)| match pointer.split_once("/*") {
            None => limit(self.field((page, pointer))?),
            Some((array, each)) => {
                let limits = self.items((page, array)).iter().filter_map(|item| limit(item.pointer(each)?));
                limits.reduce(u64::saturating_add)
            }
        })
    }

    /// The limits in the gauge `name`, by model. Names are in lower case, as some versions of Dynamo write them.
    pub(super) fn gauge(&self, name: Option<&str>) -> HashMap<String, u64> {
        let page = self.reply(Page::Metrics).and_then(Result::ok);
        let samples = page.and_then(|page| crate::metrics::parse(&page.body).ok()).unwrap_or_default();
        let by_model = |sample: &record::Sample| {
            let labels: Value = serde_json::from_str(&sample.labels).ok()?;
            Some((labels["model"].as_str()?.to_lowercase(), limit(&sample.value.into())?))
        };
        samples.iter().filter(|sample| Some(&*sample.name) == name).filter_map(by_model).collect()
    }

    pub(super) fn shows(&self, mark: Mark) -> bool {
        let starts =
            |reply: &Reply, name, start| reply.header(name).is_some_and(|value| value.starts_with(start));
        let every_model_has = |name: &str, value: Value| {
            !self.listed().is_empty() && self.listed().iter().all(|model| model[name] == value)
        };
        match mark {
            Mark::Domain(domain) => {
                let rest = self.remote.endpoint.host().strip_suffix(domain);
                rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
            }
            Mark::Owner(owner) => every_model_has("owned_by", owner.into()),
            Mark::Created(seconds) => every_model_has("created", seconds.into()),
            Mark::Header(name, start) => self.replies().any(|reply| starts(reply, name, start)),
            Mark::Has(page, pointer) => self.field((page, pointer)).is_some(),
            Mark::Is(page, pointer, text) => self.field((page, pointer)).is_some_and(|value| value == text),
            Mark::NoWebPage(page) => !matches!(
                self.reply(page),
                Some(Ok(reply)) if reply.is_success() && starts(reply, "content-type", "text/html")
            ),
        }
    }

    /// Why `target` is less complete than the user may expect.
    pub(super) fn notes(&self, target: &Target) -> Vec<String> {
        let list = self.remote.endpoint.api_path("/models");
        let list = list.split('?').next().unwrap_or_default();
        let no_models = target.models.is_empty().then(|| self.fault(Page::Models)).flatten();
        let no_info = self.management.and_then(|management| Some((management, self.fault(Page::Info)?)));
        let notes = [
            no_models.map(|fault| format!("{list} gave no model list: {fault}")),
            no_info
                .map(|(management, fault)| format!("--management-url {management} gave no /info: {fault}")),
        ];
        notes.into_iter().flatten().collect()
    }

    fn fault(&self, page: Page) -> Option<String> {
        match self.reply(page)? {
            Err(error) => Some(error.to_string()),
            Ok(reply) if !reply.is_success() => Some(format!("HTTP {}", reply.status)),
            Ok(_) => self.json(page).is_none().then(|| "the reply is not JSON".to_owned()),
        }
    }
}

/// The body of a successful reply, if it is JSON.
pub(super) fn json_of(reply: &Reply) -> Option<Value> {
    let body = reply.body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&reply.body);
    reply.is_success().then(|| serde_json::from_slice(body).ok())?
}

/// A whole number above zero, however it is spelled. Servers use 0 and -1 for "no limit" or "not known".
pub(super) fn limit(value: &Value) -> Option<u64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (number.fract() == 0.0 && (1.0..=f64::from(u32::MAX)).contains(&number)).then_some(number as u64)
}

#[cfg(test)]
mod tests {
    use net::{Proxies, SideClient, Tls};
    use record::Engine;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_hosted_api_is_known_by_its_name_before_any_request() {
        let client = SideClient::new(&Tls::new(None, false).unwrap(), Proxies::none()).unwrap();
        for (url, engine) in [
            ("api.openai.com", Engine::Openai),
            ("eu.api.openai.com/v1", Engine::Openai),
            ("api.anthropic.com", Engine::Anthropic),
            ("ollama.com", Engine::Ollama),
            ("not-ollama.com", Engine::Unknown),
            ("api.openai.com.example", Engine::Unknown),
        ] {
            let endpoint = Endpoint::parse(url).unwrap();
            let remote = Remote { endpoint, headers: Default::default(), client: client.clone() };
            assert_eq!(super::super::recognise(&Pages::new(&remote, None)).engine, engine, "{url}");
        }
    }

    #[test]
    fn a_limit_is_a_whole_number_above_zero() {
        for value in [json!(4096), json!(4096.0), json!(" 4096")] {
            assert_eq!(limit(&value), Some(4096));
        }
        for value in [json!(0), json!(-1), json!(1.5), json!(1e30), json!("nan"), json!(null), json!([1])] {
            assert_eq!(limit(&value), None, "{value}");
        }
    }
}
