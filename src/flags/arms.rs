//! Makes the arms of `versus` from its URLs, its `[[arm]]` tables and `--vary`.
//!
//! An arm is the run's settings with its own laid over them, parsed as those of `run` are.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use clap::{Args, Command, FromArgMatches};
use runner::{VersusArm, is_secret, server_endpoint};
use serde_json::{Map, Value};

use super::bench::BenchFlags;
use super::load::LoadFlags;
use super::scenario::{complaint, find, overlay};
use super::serve::ServeCommand;
use super::settings::{SHARED_BY_ARMS, Settings, items, key};
use super::shard::ShardFlags;
use super::spec::{refuse_stray_word, run_spec};
use super::vary::Vary;

/// Flags whose comma list gives `run` a stage for each value, and `versus` an arm.
const LISTS: [&str; 2] = ["model", "think"];
/// The product of the lists is refused beyond this, before it is built.
const MAX_COMBINATIONS: usize = 10_000;

#[derive(clap::Args)]
struct ArmFlags {
    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten)]
    bench: BenchFlags,
}

/// An arm before its settings are parsed.
#[derive(Clone, Default)]
struct Draft<'a> {
    name_parts: Vec<String>,
    own: Map<String, Value>,
    placeholders: Vec<(&'a str, &'a str)>,
}

pub fn arms(settings: &Settings, varies: &[Vary], serve: Option<&str>) -> anyhow::Result<Vec<VersusArm>> {
    let mut command = ArmFlags::augment_args(Command::new("versus").no_binary_name(true));
    command.build();
    let serve = serve.map(ServeCommand::parse).transpose()?;
    let mut shared = settings.clone();
    shared.0.retain(|name, _| name == "mix" || command.get_arguments().any(|arg| key(arg) == name));
    let mut drafts = servers(&mut shared, settings.0.get("arm"))?;

    let lists: Vec<_> = LISTS.into_iter().filter_map(|name| take_list(&mut shared, name)).collect();
    let mut names = BTreeSet::new();
    for vary in lists.iter().chain(varies) {
        ensure!(names.insert(&vary.name), "{} is varied twice", vary.name);
        ensure!(drafts.len() * vary.values.len() <= MAX_COMBINATIONS, "--vary makes too many arms");
        let is_placeholder = serve.as_ref().is_some_and(|serve| serve.has_placeholder(&vary.name));
        let combinations =
            drafts.iter().flat_map(|draft| vary.values.iter().map(move |value| (draft, value)));
        let varied = combinations.map(|(draft, value)| {
            let mut draft = draft.clone();
            draft.name_parts.push(format!("{}={value}", vary.name));
            match is_placeholder {
                true => draft.placeholders.push((&vary.name, value)),
                false => draft.own.extend([flag_value(&command, &vary.name, value)?]),
            }
            Ok(draft)
        });
        drafts = varied.collect::<anyhow::Result<_>>()?;
    }
    refuse_shared_key(&shared, &drafts)?;

    let arm = |draft: &Draft| {
        let mut settings = overlay(&command, shared.clone(), Settings(draft.own.clone()));
        settings.0.retain(|_, value| *value != false);
        let matches = command
            .clone()
            .try_get_matches_from(settings.arguments())
            .map_err(|error| complaint(error, &settings))?;
        let ArmFlags { load, bench } = ArmFlags::from_arg_matches(&matches)?;
        Ok(VersusArm {
            name: draft.name_parts.join(", "),
            run: run_spec(&bench, load.strategy(bench.pacing.arrival)?, &ShardFlags::default(), &settings)?,
            serve: serve.as_ref().map_or(Ok(Vec::new()), |serve| serve.arguments(&draft.placeholders))?,
        })
    };
    drafts.iter().map(arm).collect()
}

/// One draft for each `[[arm]]` table, or for each of several URLs, or else a single one without a name.
fn servers<'a>(shared: &mut Settings, tables: Option<&Value>) -> anyhow::Result<Vec<Draft<'a>>> {
    let urls = shared.0.get("url").map_or(&[][..], items).to_vec();
    let of_table = |(position, table): (usize, &Value)| {
        let mut own = table.as_object().cloned().unwrap_or_default();
        let name = own.shift_remove("name").or_else(|| own.get("url").map(|urls| items(urls)[0].clone()));
        let name = name
            .as_ref()
            .and_then(Value::as_str)
            .map_or_else(|| format!("arm {}", position + 1), without_login);
        Draft { name_parts: vec![name], own, ..Draft::default() }
    };
    if let Some(tables) = tables {
        ensure!(urls.len() <= 1, "give either several URLs or [[arm]] tables, not both");
        return Ok(items(tables).iter().enumerate().map(of_table).collect());
    }
    if urls.len() <= 1 {
        return Ok(vec![Draft::default()]);
    }
    urls.iter().filter_map(Value::as_str).skip(1).try_for_each(|url| refuse_stray_word(url, true))?;
    shared.0.shift_remove("url");
    let tables: Vec<_> = urls.into_iter().map(|url| serde_json::json!({"url": url})).collect();
    Ok(tables.iter().enumerate().map(of_table).collect())
}

/// A URL without its user and password. Any other name stays as it is.
fn without_login(name: &str) -> String {
    let url = net::Endpoint::parse(name).ok().filter(|url| url.basic_auth().is_some() && name.contains(':'));
    url.map_or_else(|| name.to_owned(), |url| url.whole_url())
}

/// Removes a flag that has several values, and returns them.
fn take_list(shared: &mut Settings, name: &str) -> Option<Vary> {
    let texts = items(shared.0.get(name)?).iter().filter_map(Value::as_str);
    let values: Vec<_> = texts.flat_map(|text| text.split(',')).map(str::to_owned).collect();
    (values.len() > 1).then(|| {
        shared.0.shift_remove(name);
        Vary { name: name.into(), values }
    })
}

/// One value of `--vary` as a setting. `false` turns a switch off.
fn flag_value(command: &Command, name: &str, value: &str) -> anyhow::Result<(String, Value)> {
    let arg = find(command, &name.to_lowercase().replace('_', "-"))
        .map_err(anyhow::Error::msg)
        .with_context(|| format!("--vary {name} is neither a flag of `run` nor a {{{name}}} in --serve"))?;
    ensure!(!SHARED_BY_ARMS.contains(&key(arg)), "--vary {name}: all arms share this setting");
    ensure!(key(arg) != "api-key", "--vary would put a key into an arm's name; vary api-key-env instead");
    let value = match (arg.get_action().takes_values(), value.to_lowercase().as_str()) {
        (true, _) => value.into(),
        (false, "true" | "on" | "yes") => true.into(),
        (false, "false" | "off" | "no") => false.into(),
        (false, _) => bail!("--vary {name}: expected true or false"),
    };
    Ok((key(arg).to_owned(), value))
}

/// A key among the shared settings may reach only one server.
fn refuse_shared_key(shared: &Settings, drafts: &[Draft]) -> anyhow::Result<()> {
    let is_key_flag = |name: &String| name.starts_with("api-key");
    let headers = shared.0.get("header").map_or(&[][..], items).iter().filter_map(Value::as_str);
    let has_key_header = headers
        .filter_map(|header| header.split_once([':', '=']))
        .any(|(name, value)| is_secret(name.trim(), value));
    let gets_key = |draft: &&Draft| {
        has_key_header || (shared.0.keys().any(is_key_flag) && !draft.own.keys().any(is_key_flag))
    };
    let origin = |draft: &Draft| {
        let url = draft.own.get("url").or(shared.0.get("url")).and_then(|urls| items(urls).first()?.as_str());
        server_endpoint(url).ok().map(|endpoint| endpoint.origin())
    };
    ensure!(
        drafts.iter().filter(gets_key).filter_map(origin).collect::<BTreeSet<_>>().len() <= 1,
        "one key would go to several servers. Give each its own, in a scenario file:\n  [[arm]]\n  url = \"…\"\n  \
         api-key-env = \"NAME_OF_A_VARIABLE\""
    );
    Ok(())
}
