//! Turns the names that a user typed into the server's own model ids.

use std::collections::HashSet;

use globset::GlobBuilder;
use record::{Engine, Model, Target, printable};

use super::ollama::is_cloud_name;
use crate::engines::profile;

/// How many models an error message lists.
const MAX_LISTED_MODELS: usize = 40;

/// Why the user's patterns did not choose a set of models.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SelectError {
    #[error("the server lists no models; check the URL's path, or name one with --model")]
    NoneListed,
    /// No pattern was given, and the server has these models.
    #[error("the server has {} models; choose with --model NAME, a part of a name, or '*' for all:{}", .0.len(), list(.0))]
    Several(Vec<String>),
    #[error("no model matches {}; the server has:{}", quoted(.patterns), list(.available))]
    NoMatch {
        /// The patterns that match nothing.
        patterns: Vec<String>,
        /// What the other patterns chose, for a caller that goes on with those.
        matched: Vec<String>,
        available: Vec<String>,
    },
}

/// The models that `patterns` stand for, in their order and each once. No pattern means the only model.
pub fn select_models(target: &Target, patterns: &[String]) -> Result<Vec<String>, SelectError> {
    let patterns: Vec<_> =
        patterns.iter().map(|pattern| pattern.trim()).filter(|text| !text.is_empty()).collect();
    let available = || target.models.iter().map(|model| model.id.clone()).collect();
    match (patterns.is_empty(), target.models.len()) {
        (true, 0) => return Err(SelectError::NoneListed),
        (true, 1) => return Ok(available()),
        (true, _) => return Err(SelectError::Several(available())),
        (false, _) => {}
    }
    let (mut matched, mut unmatched, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for pattern in patterns {
        let ids = matching_ids(target, pattern);
        if ids.is_empty() {
            unmatched.push(pattern.to_owned());
        }
        matched.extend(ids.into_iter().filter(|id| seen.insert(id.clone())));
    }
    if unmatched.is_empty() {
        return Ok(matched);
    }
    Err(SelectError::NoMatch { patterns: unmatched, matched, available: available() })
}

/// The error to give if the server refuses `model`, which it does not list.
pub fn unlisted_error(target: &Target, model: &str) -> Option<SelectError> {
    let available: Vec<_> = target.models.iter().map(|listed| listed.id.clone()).collect();
    let is_unlisted = !available.is_empty() && available.iter().all(|id| id != model);
    is_unlisted.then(|| SelectError::NoMatch { patterns: vec![model.into()], matched: Vec::new(), available })
}

/// The ids that `pattern` stands for. It tries an exact id, then an id in any letter case or without `:latest`, then
/// an alias, then an id without its owner, then a substring or glob. The first that matches anything decides.
fn matching_ids(target: &Target, pattern: &str) -> Vec<String> {
    if let Some(as_typed) = pattern.strip_prefix('=').filter(|name| !name.is_empty()) {
        return vec![as_typed.to_owned()];
    }
    let is_glob = pattern.contains(['*', '?', '[']);
    let lower = pattern.to_lowercase();
    let glob = GlobBuilder::new(&lower).build().ok().map(|glob| glob.compile_matcher());
    let is_same_name = |name: &str| {
        let name = name.to_lowercase();
        name == lower || name.strip_suffix(":latest") == Some(&lower)
    };
    let has_alias = |model: &Model| {
        let aliases = model.meta.get("aliases").and_then(|aliases| aliases.as_array());
        aliases.is_some_and(|aliases| aliases.iter().any(|alias| alias == pattern))
    };
    let is_same_after_owner =
        |model: &Model| model.id.rsplit_once('/').is_some_and(|(_, name)| is_same_name(name));
    let is_part = |model: &Model| {
        let id = model.id.to_lowercase();
        // Azure lists no deployments, so a name that is a part of a listed one still means a deployment.
        (id.contains(&lower) && target.engine != Engine::Azure)
            || glob.as_ref().is_some_and(|glob| glob.is_match(&id))
    };
    let matchers: [&dyn Fn(&Model) -> bool; 5] = [
        &|model| model.id == pattern,
        &|model| is_same_name(&model.id),
        &has_alias,
        &is_same_after_owner,
        &is_part,
    ];
    let ids = |matcher: &dyn Fn(&Model) -> bool| -> Vec<_> {
        target.models.iter().filter(|model| matcher(model)).map(|model| model.id.clone()).collect()
    };
    let is_cloud = target.engine == Engine::Ollama && is_cloud_name(pattern) && !pattern.starts_with(':');
    let may_be_unlisted = is_cloud || (profile(target.engine).has_unlisted_models && !target.simulated);
    let as_given =
        (target.models.is_empty() || (may_be_unlisted && !is_glob)).then(|| vec![pattern.to_owned()]);
    matchers.into_iter().map(ids).find(|ids| !ids.is_empty()).or(as_given).unwrap_or_default()
}

fn quoted(patterns: &[String]) -> String {
    patterns.iter().map(|pattern| format!("{pattern:?}")).collect::<Vec<_>>().join(" or ")
}

fn list(ids: &[String]) -> String {
    let mut lines: String =
        ids.iter().take(MAX_LISTED_MODELS).map(|id| format!("\n  {}", printable(id))).collect();
    if ids.len() > MAX_LISTED_MODELS {
        lines += &format!("\n  and {} more, which `tokometer probe` lists", ids.len() - MAX_LISTED_MODELS);
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server(engine: Engine, ids: &[&str]) -> Target {
        let models = ids.iter().map(|&id| Model { id: id.into(), ..Model::default() }).collect();
        Target { engine, models, ..Target::default() }
    }

    fn select(target: &Target, patterns: &[&str]) -> Result<Vec<String>, SelectError> {
        select_models(target, &patterns.iter().map(|&pattern| pattern.to_owned()).collect::<Vec<_>>())
    }

    #[test]
    fn the_closest_kind_of_match_decides() {
        let ids = ["smol:latest", "smol-think:latest", "Org/Big:120b-CLOUD", "glm:cloud", "a", "A", "x[1]"];
        let target = server(Engine::Ollama, &ids);
        for (pattern, wanted) in [
            ("a", &["a"][..]),
            ("smol", &["smol:latest"]),
            ("SMOL:Latest", &["smol:latest"]),
            ("smo", &["smol:latest", "smol-think:latest"]),
            ("*cloud", &["Org/Big:120b-CLOUD", "glm:cloud"]),
            ("*big*", &["Org/Big:120b-CLOUD"]),
            ("g?m:*", &["glm:cloud"]),
            ("x[", &["x[1]"]),
            ("*", &ids),
        ] {
            assert_eq!(select(&target, &[pattern]).unwrap(), wanted, "{pattern}");
        }
    }

    #[test]
    fn models_come_in_the_order_asked_and_once() {
        assert_eq!(select(&server(Engine::Vllm, &["a1", "a2"]), &[" a2", "", "a"]).unwrap(), ["a2", "a1"]);
    }

    #[test]
    fn without_a_name_only_a_lone_model_is_taken() {
        assert_eq!(select(&server(Engine::Vllm, &["a"]), &[]).unwrap(), ["a"]);
        assert_eq!(select(&server(Engine::Vllm, &[]), &[]), Err(SelectError::NoneListed));
        let several = select(&server(Engine::Vllm, &["a", "b"]), &[]).unwrap_err().to_string();
        assert!(several.ends_with("\n  a\n  b"), "{several}");
    }

    #[test]
    fn a_name_that_cannot_be_checked_is_taken_as_given() {
        assert_eq!(select(&server(Engine::Unknown, &[]), &["m"]).unwrap(), ["m"]);
        let ollama = server(Engine::Ollama, &["smol:latest"]);
        assert_eq!(select(&ollama, &["gpt-oss:120b-cloud"]).unwrap(), ["gpt-oss:120b-cloud"]);
        assert!(select(&ollama, &["*:cloud"]).is_err());
    }

    #[test]
    fn an_exact_name_wins_over_the_ids_that_contain_it() {
        let gemini = server(Engine::Gemini, &["models/flash-image", "models/flash", "models/flash-tts"]);
        assert_eq!(select(&gemini, &["flash"]).unwrap(), ["models/flash"]);
        assert_eq!(
            select(&gemini, &["flash-", "=flash-t"]).unwrap(),
            ["models/flash-image", "models/flash-tts", "flash-t"]
        );
    }

    #[test]
    fn a_provider_may_serve_a_name_that_it_does_not_list() {
        let azure = server(Engine::Azure, &["gpt-4o-mini", "gpt-4o-2024"]);
        assert_eq!(select(&azure, &["gpt-4o", "prod"]).unwrap(), ["gpt-4o", "prod"]);
        assert!(select(&azure, &["prod*"]).is_err());
    }

    #[test]
    fn an_alias_stands_for_its_model() {
        let mut target = server(Engine::LlamaCpp, &["weights.gguf"]);
        target.models[0].meta.insert("aliases".into(), serde_json::json!(["chat"]));
        assert_eq!(select(&target, &["chat"]).unwrap(), ["weights.gguf"]);
    }

    #[test]
    fn an_unmatched_pattern_is_named_and_the_other_matches_are_kept() {
        let error = select(&server(Engine::Vllm, &["a", "b"]), &["b", "zz"]).unwrap_err();
        assert_eq!(error.to_string(), "no model matches \"zz\"; the server has:\n  a\n  b");
        assert!(matches!(error, SelectError::NoMatch { matched, .. } if matched == ["b"]));
    }
}
