//! Chooses the files of one subset and split of a dataset.

use std::path::Path;

use globset::GlobBuilder;
use itertools::Itertools;
use serde_json::Value;

use crate::read::{FILE_KINDS, extension};

/// The splits that the hub finds from the names of files, each with the words that stand for it.
const USUAL_SPLITS: [(&str, &[&str]); 3] = [
    ("train", &["train", "training"]),
    ("validation", &["validation", "valid", "val", "dev"]),
    ("test", &["test", "testing", "eval", "evaluation"]),
];
/// Files that describe a dataset and hold none of its rows.
const METADATA_FILES: [&str; 4] =
    ["dataset_info.json", "dataset_infos.json", "dataset_dict.json", "config.json"];
const MAX_LISTED_NAMES: usize = 20;

#[derive(Clone, Copy, Default)]
pub struct Choice<'a> {
    /// A file or a folder in the repository. Empty for all of it.
    pub path: &'a str,
    pub subset: Option<&'a str>,
    pub split: Option<&'a str>,
}

type Splits<'a> = Vec<(String, Vec<&'a str>)>;

/// One or more of `files`, and what they are in words. `configs` is the list of subsets in the dataset's card.
pub fn choose<'a>(
    files: &[&'a str],
    configs: &Value,
    choice: Choice,
) -> Result<(Vec<&'a str>, String), String> {
    let Choice { path, subset, split } = choice;
    if let Some(&file) = files.iter().find(|&&file| file == path) {
        return match subset.or(split) {
            None => Ok((vec![file], file.to_owned())),
            Some(_) => Err("that is one file, so leave out --split and --subset".into()),
        };
    }
    let configs = configs.as_array().filter(|configs| !configs.is_empty() && path.is_empty());
    let mut splits = match configs {
        Some(configs) => splits_of_card(files, choose_subset(configs, subset)?),
        // Without a card, a subset is a folder.
        None => splits_by_name(files, &Path::new(path).join(subset.unwrap_or_default())),
    };
    splits.retain(|(_, files)| !files.is_empty());
    if splits.is_empty() {
        return Err(format!(
            "no JSONL, Parquet, JSON or CSV file is there; the dataset has {}",
            listed(files)
        ));
    }
    let position = |wanted: &str| splits.iter().position(|(name, _)| name.eq_ignore_ascii_case(wanted));
    let index = match split {
        None => position("train").unwrap_or(0),
        Some(wanted) => position(wanted).ok_or_else(|| {
            format!("it has no split {wanted:?}, only {}", listed(splits.iter().map(|(name, _)| name)))
        })?,
    };
    let (name, files) = splits.swap_remove(index);
    let which = if let [only] = files[..] { only.to_owned() } else { format!("{} files", files.len()) };
    Ok((files, format!("the split {name} ({which})")))
}

fn choose_subset<'a>(configs: &'a [Value], wanted: Option<&str>) -> Result<&'a Value, String> {
    let name = |config: &'a Value| config["config_name"].as_str().unwrap_or("default");
    let is_wanted = |config: &&'a Value| match wanted {
        Some(wanted) => name(config) == wanted,
        None => configs.len() == 1 || config["default"] == true || name(config) == "default",
    };
    let advice = || format!("give --subset with one of {}", listed(configs.iter().map(name)));
    configs.iter().find(is_wanted).ok_or_else(advice)
}

/// `data_files` is a glob, a list of globs, or a list of splits that each have one or several.
fn splits_of_card<'a>(files: &[&'a str], config: &Value) -> Splits<'a> {
    let folder = Path::new(config["data_dir"].as_str().unwrap_or_default());
    let matching = |globs: &Value| {
        let globs = globs.as_array().map_or(std::slice::from_ref(globs), Vec::as_slice);
        let matcher = |glob: &Value| {
            let glob = folder.join(glob.as_str()?.trim_start_matches("./"));
            Some(GlobBuilder::new(glob.to_str()?).literal_separator(true).build().ok()?.compile_matcher())
        };
        let matchers: Vec<_> = globs.iter().filter_map(matcher).collect();
        data_files(files.iter().copied().filter(|file| matchers.iter().any(|glob| glob.is_match(file))))
    };
    match &config["data_files"] {
        Value::Null => splits_by_name(files, folder),
        Value::Array(splits) if splits.iter().all(Value::is_object) => {
            let split =
                |it: &Value| (it["split"].as_str().unwrap_or("train").to_owned(), matching(&it["path"]));
            splits.iter().map(split).collect()
        }
        globs => vec![("train".into(), matching(globs))],
    }
}

fn splits_by_name<'a>(files: &[&'a str], folder: &Path) -> Splits<'a> {
    let files = data_files(files.iter().copied().filter(|file| Path::new(file).starts_with(folder)));
    let named = files.iter().filter_map(|&file| Some((split_in_name(file)?, file)));
    let splits: Splits = named.into_group_map().into_iter().sorted().collect();
    if splits.is_empty() { vec![("train".into(), files)] } else { splits }
}

/// The hub names its own files `SPLIT-00000-of-00002.parquet`. Any other name may hold one of the usual words.
fn split_in_name(file: &str) -> Option<String> {
    let name = file.rsplit('/').next()?;
    if let [split, _, "of", ..] = name.split('-').collect::<Vec<_>>()[..] {
        return Some(split.to_owned());
    }
    let has = |words: &[&str]| file.split(|c: char| !c.is_alphabetic()).any(|word| words.contains(&word));
    USUAL_SPLITS.iter().find(|(_, words)| has(words)).map(|(split, _)| (*split).to_owned())
}

/// Those of the first kind that is among them, in order.
fn data_files<'a>(files: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let is_data =
        |file: &&str| !file.split('/').any(|part| part.starts_with('.') || METADATA_FILES.contains(&part));
    let kind = |file: &str| FILE_KINDS.iter().position(|kind| kind.contains(&&*extension(Path::new(file))));
    let known = files.filter(is_data).filter(|file| kind(file).is_some());
    known.min_set_by_key(|file| kind(file)).into_iter().sorted().collect()
}

fn listed(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(MAX_LISTED_NAMES).join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn chosen(files: &str, configs: Value, choice: Choice) -> String {
        let files: Vec<_> = files.split(' ').collect();
        choose(&files, &configs, choice).map_or_else(|error| error, |(files, _)| files.join(" "))
    }

    fn split(name: &str) -> Choice<'_> {
        Choice { split: Some(name), ..Choice::default() }
    }

    #[test]
    fn without_a_card_the_names_give_the_splits() {
        let files =
            "README.md dataset_infos.json my_train.jsonl dev/a.jsonl dev/b.jsonl contest.jsonl train.csv";
        assert_eq!(chosen(files, Value::Null, Choice::default()), "my_train.jsonl");
        assert_eq!(chosen(files, Value::Null, split("validation")), "dev/a.jsonl dev/b.jsonl");
        assert_eq!(
            chosen(files, Value::Null, split("test")),
            "it has no split \"test\", only train, validation"
        );
        assert_eq!(chosen("b.json a.json dataset_infos.json", Value::Null, split("train")), "a.json b.json");
    }

    #[test]
    fn a_split_is_not_mixed_with_one_that_starts_alike() {
        let files = "data/train_sft-00000-of-00001-ab.parquet data/train_gen-00000-of-00001-cd.parquet";
        assert_eq!(
            chosen(files, Value::Null, split("train_sft")),
            "data/train_sft-00000-of-00001-ab.parquet"
        );
    }

    #[test]
    fn the_card_decides_where_there_is_one() {
        let files = "main/train-0.parquet main/test-0.parquet extra/all.csv";
        let configs = json!([
            {"config_name": "main", "data_files": [
                {"split": "train", "path": "main/train-*"}, {"split": "hard", "path": ["main/test-*"]}]},
            {"config_name": "extra", "data_files": "extra/*.csv"},
        ]);
        let of = |subset, split| chosen(files, configs.clone(), Choice { path: "", subset, split });
        assert_eq!(of(None, None), "give --subset with one of main, extra");
        assert_eq!(of(Some("main"), None), "main/train-0.parquet");
        assert_eq!(of(Some("main"), Some("hard")), "main/test-0.parquet");
        assert_eq!(of(Some("extra"), None), "extra/all.csv");
        assert_eq!(
            chosen(files, configs.clone(), Choice { path: "main", ..split("test") }),
            "main/test-0.parquet"
        );
    }
}
