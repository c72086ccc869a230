//! The flags that say what to send.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{bail, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Parser, value_parser};
use record::{Nanos, UnknownWord};
use workload::{ImageSize, Lengths, MAX_IMAGES, MAX_TOKENS, Source, Spec, TooLong, Turns};

use super::values;

/// Common jobs, each as the flags that it stands for.
const PRESETS: [(&str, &str); 6] = [
    (
        "chat",
        "--input-tokens lognormal:120:150:max=1000 --output-tokens lognormal:250:180:max=1000 \
         --prefix-tokens 200 --turns 1..4 --think-time 1s..5s",
    ),
    (
        "rag",
        "--input-tokens normal:3000:800:min=500:max=6000 --output-tokens lognormal:250:120:max=1000 \
         --prefix-tokens 400",
    ),
    ("code", "--input-tokens lognormal:2000:1900:max=7500 --output-tokens lognormal:28:50:max=500"),
    (
        "summarize",
        "--input-tokens normal:6000:1500:min=1000:max=12000 --output-tokens normal:300:80:min=50:max=600",
    ),
    ("reasoning", "--input-tokens lognormal:300:200:max=2000 --output-tokens lognormal:4000:3000:max=16000"),
    (
        "agent",
        "--input-tokens lognormal:600:700:max=4000 --output-tokens lognormal:150:150:max=1000 \
         --prefix-tokens 4000 --prefix-groups 4 --turns 4..12 --think-time 100ms..2s",
    ),
];

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Workload")]
pub struct WorkloadFlags {
    /// Prompt length: 512, 100..900, normal:MEAN:SD, lognormal:MEAN:SD[:min=N][:max=N], or a mix such as
    /// 128@9+4096@1. A comma list runs each in turn [default: 512]
    #[arg(long, value_name = "LENGTHS", value_delimiter = ',', allow_negative_numbers = true)]
    #[arg(aliases = ["input-len", "random-input-len", "isl"])]
    pub input_tokens: Vec<Lengths>,

    /// Reply length, spelled like --input-tokens [default: the file's, or 128]
    #[arg(long, value_name = "LENGTHS", value_delimiter = ',', allow_negative_numbers = true)]
    #[arg(aliases = ["output-len", "random-output-len", "osl", "max-tokens"])]
    pub output_tokens: Vec<Lengths>,

    /// Send this text in every request, in place of synthetic prompts
    #[arg(long, value_name = "TEXT", conflicts_with = "workload")]
    pub prompt: Option<String>,

    /// A dataset or a trace; its format is found from its content
    #[arg(long, value_name = "FILE", aliases = ["dataset-path", "input-file"])]
    pub workload: Option<PathBuf>,

    /// The flags of a common job; those that you give yourself win
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = presets())]
    pub preset: Option<String>,

    /// Turns in each conversation: a number, a distribution, or `all` of a file's
    #[arg(long, value_name = "COUNT", value_parser = turns)]
    pub turns: Option<Turns>,

    /// The pause between an answer and the next turn, such as 2s or 1s..5s
    #[arg(long, value_name = "TIME", value_parser = think_time)]
    pub think_time: Option<(Nanos, Nanos)>,

    /// Put a shared prefix of this length before each prompt, on top of --input-tokens
    #[arg(long, value_name = "N", aliases = ["random-prefix-len", "prefix-prompt-length"])]
    #[arg(value_parser = value_parser!(u32).range(..=i64::from(MAX_TOKENS)))]
    pub prefix_tokens: Option<u32>,

    /// How many different prefixes there are [default: 1]
    #[arg(long, value_name = "N", alias = "num-prefix-prompts", value_parser = value_parser!(u32).range(1..))]
    pub prefix_groups: Option<u32>,

    /// The tokens that each of a trace's hash_ids stands for [default: 512; 16 for Bailian]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_TOKENS)))]
    pub block_tokens: Option<u32>,

    /// Open each of your own prompts with unique words, so that no cache has seen it
    #[arg(long)]
    pub cold: bool,

    /// Take the file's rows in a seeded random order
    #[arg(long)]
    pub shuffle: bool,

    /// Replay the file's times this many times as fast
    #[arg(long, value_name = "FACTOR", value_parser = values::positive)]
    pub speed: Option<f64>,

    /// Keep this part of the file's times, such as 10m..20m, ..5m or 1h..
    #[arg(long, value_name = "FROM..TO", value_parser = window)]
    pub window: Option<(Nanos, Nanos)>,

    /// What to do with requests that exceed the model's context [default: stop before the load]
    #[arg(long, value_name = "ACTION", value_parser = one_of::<TooLong>(TooLong::WORDS))]
    pub too_long: Option<TooLong>,

    /// LoRA adapters to spread the requests over; a file's task_id picks from them
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub adapters: Vec<String>,

    /// Synthetic images in each conversation's first prompt
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=i64::from(MAX_IMAGES)))]
    pub images: Option<u32>,

    /// Their size in pixels [default: 512x512]
    #[arg(long, value_name = "WxH")]
    pub image_size: Option<ImageSize>,

    /// Hang up on this share of the requests in mid-stream, such as 5%
    #[arg(long, value_name = "SHARE", value_parser = values::share)]
    pub cancel: Option<f64>,

    /// After how many token chunks to hang up [default: anywhere in the reply]
    #[arg(long, value_name = "LENGTHS")]
    pub cancel_after: Option<Lengths>,

    /// Inputs in each embeddings request
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=65_536))]
    pub batch_size: Option<u32>,
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Alone {
    #[command(flatten)]
    flags: WorkloadFlags,
}

impl WorkloadFlags {
    /// Applies the preset, and checks the flags against each other. No file is read.
    pub fn spec(&self) -> anyhow::Result<Spec> {
        let preset = Alone::try_parse_from(self.preset_flags().into_iter().flatten())?.flags;
        let flags = self.clone();
        let or = |own: Vec<Lengths>, preset| if own.is_empty() { preset } else { own };
        let sized_images = flags.image_size.is_some() && flags.workload.is_none();
        let spec = Spec {
            source: match (flags.workload, flags.prompt) {
                (Some(path), _) => Source::File(path),
                (None, Some(text)) => Source::Prompt(text),
                (None, None) => Source::Synthetic,
            },
            input_tokens: or(flags.input_tokens, preset.input_tokens),
            output_tokens: or(flags.output_tokens, preset.output_tokens),
            turns: flags.turns.or(preset.turns),
            think_time: flags.think_time.or(preset.think_time),
            shuffle: flags.shuffle,
            speed: flags.speed,
            window: flags.window,
            too_long: flags.too_long,
            adapters: flags.adapters.iter().map(|name| name.trim().to_owned()).collect(),
            prefix_tokens: flags.prefix_tokens.or(preset.prefix_tokens).unwrap_or(0),
            prefix_groups: flags.prefix_groups.or(preset.prefix_groups),
            block_tokens: flags.block_tokens,
            cold: flags.cold,
            images: flags.images.unwrap_or(sized_images.into()),
            image_size: flags.image_size,
            cancel_share: flags.cancel.unwrap_or(0.0),
            cancel_after: flags.cancel_after,
            batch_size: flags.batch_size,
        };
        self.check(&spec)?;
        Ok(spec)
    }

    fn check(&self, spec: &Spec) -> anyhow::Result<()> {
        let file = self.workload.is_some();
        let needs = [
            (spec.shuffle && !file, "--shuffle", "--workload"),
            (spec.block_tokens.is_some() && !file, "--block-tokens", "--workload"),
            (spec.speed.is_some() && !file, "--speed", "--workload"),
            (spec.window.is_some() && !file, "--window", "--workload"),
            (spec.turns == Some(Turns::All) && !file, "--turns all", "--workload"),
            (spec.think_time.is_some() && spec.turns.is_none() && !file, "--think-time", "--turns"),
            (self.prefix_groups.is_some() && spec.prefix_tokens == 0, "--prefix-groups", "--prefix-tokens"),
            (spec.cancel_after.is_some() && self.cancel.is_none(), "--cancel-after", "--cancel"),
        ];
        if let Some((_, flag, other)) = needs.iter().find(|need| need.0) {
            bail!("{flag} needs {other}");
        }
        ensure!(self.prompt.as_ref().is_none_or(|text| !text.trim().is_empty()), "--prompt is empty");
        ensure!(spec.adapters.iter().all(|name| !name.is_empty()), "--adapters holds an empty name");
        let batched = spec.batch_size > Some(1);
        ensure!(
            !batched || (spec.turns.is_none() && spec.images == 0),
            "--batch-size goes with neither turns nor images"
        );
        Ok(())
    }

    /// The preset as the plain flags that it adds, to show before a run.
    pub fn preset_notice(&self) -> Option<String> {
        let flags = self.preset_flags().concat().join(" ");
        let flags = if flags.is_empty() { "nothing that is not set already" } else { &flags };
        self.preset.as_ref().map(|name| format!("--preset {name} stands for {flags}"))
    }

    /// The preset's flags and values, less those that the user has set.
    fn preset_flags(&self) -> Vec<[&'static str; 2]> {
        let named = |name: &str| self.preset.as_ref().is_some_and(|preset| preset.eq_ignore_ascii_case(name));
        let line = PRESETS.iter().find(|(name, _)| named(name)).map_or("", |(_, line)| line);
        let is_set = |flag: &str| match flag {
            "--input-tokens" => {
                !self.input_tokens.is_empty() || self.prompt.is_some() || self.workload.is_some()
            }
            "--output-tokens" => !self.output_tokens.is_empty(),
            "--prefix-tokens" => self.prefix_tokens.is_some(),
            "--prefix-groups" => self.prefix_groups.is_some(),
            "--turns" => self.turns.is_some(),
            "--think-time" => self.think_time.is_some(),
            _ => false,
        };
        let words: Vec<_> = line.split(' ').collect();
        words.as_chunks().0.iter().copied().filter(|[flag, _]| !is_set(flag)).collect()
    }
}

/// Parses an enum of fixed words, and lists them in the help.
pub fn one_of<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = UnknownWord> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| word.parse::<T>())
}

fn presets() -> PossibleValuesParser {
    PossibleValuesParser::new(PRESETS.map(|(name, flags)| PossibleValue::new(name).help(flags)))
}

fn turns(text: &str) -> Result<Turns, String> {
    if text.eq_ignore_ascii_case("all") { Ok(Turns::All) } else { text.parse().map(Turns::Drawn) }
}

fn think_time(text: &str) -> Result<(Nanos, Nanos), String> {
    let (low, high) = text.split_once("..").unwrap_or((text, text));
    let (low, high) = (values::duration(low)?.into(), values::duration(high)?.into());
    if low <= high { Ok((low, high)) } else { Err("a range starts with its lower end".into()) }
}

fn window(text: &str) -> Result<(Nanos, Nanos), String> {
    let (from, to) = text.split_once("..").ok_or("expected a range such as 10m..20m, ..5m or 1h..")?;
    let end =
        |text: &str, open| if text.is_empty() { Ok(open) } else { values::duration(text).map(Nanos::from) };
    let (from, to) = (end(from, Nanos::ZERO)?, end(to, Nanos::MAX)?);
    if from < to { Ok((from, to)) } else { Err("a window must end after it starts".into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(line: &str) -> WorkloadFlags {
        Alone::try_parse_from(line.split(' ')).unwrap().flags
    }

    #[test]
    fn a_preset_is_exactly_the_flags_that_it_shows() {
        for (name, line) in PRESETS {
            let preset = flags(&format!("--preset {name}"));
            assert_eq!(preset.spec().unwrap(), flags(line).spec().unwrap());
            assert!(preset.preset_notice().unwrap().ends_with(line));
        }
    }

    #[test]
    fn any_flag_of_a_preset_can_be_replaced() {
        for (name, line) in PRESETS {
            for flag in line.split(' ').step_by(2) {
                let own = format!("{flag} {}", if flag == "--think-time" { "3s" } else { "3" });
                let both = flags(&format!("--preset {name} {own}"));
                let shown = both.preset_flags().concat().join(" ");
                assert_eq!(both.spec().unwrap(), flags(&format!("{shown} {own}")).spec().unwrap());
            }
        }
    }

    #[test]
    fn a_window_may_be_open_at_either_end() {
        let minute = Nanos::from_millis(60_000);
        assert_eq!([window("..1m"), window("1m..")], [Ok((Nanos::ZERO, minute)), Ok((minute, Nanos::MAX))]);
        assert!(window("2m..1m").is_err() && window("1m").is_err() && window("1..2").is_err());
    }
}
