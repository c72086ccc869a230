//! The flags that say what to send.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::ensure;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use record::{Nanos, UnknownWord};
use workload::{
    Answers, Filler, ImageSize, Lengths, MAX_IMAGES, MAX_TOKENS, Preset, Source, Spec, TooLong, Turns,
};

use super::agent::AgentFlags;
use super::values;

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

    /// A dataset, a trace or a log, a folder of them, or hf://datasets/OWNER/NAME[@REVISION][/FILE]. The format is
    /// found from the content
    #[arg(long, value_name = "PATH", aliases = ["dataset-path", "input-file"])]
    pub workload: Option<PathBuf>,

    /// The subset of an hf:// dataset [default: its default one]
    #[arg(long, value_name = "NAME", alias = "hf-subset")]
    pub subset: Option<String>,

    /// The split of an hf:// dataset [default: train, or else its first]
    #[arg(long, value_name = "NAME", alias = "hf-split")]
    pub split: Option<String>,

    /// A recording to transcribe, or a folder of them. NAME.txt beside one is its reference text
    #[arg(long, value_name = "PATH", conflicts_with_all = ["workload", "prompt", "preset"])]
    pub audio: Option<PathBuf>,

    /// Read one of our fields from any column or dotted path, such as at=startTime or prompt=request.text
    #[arg(long, value_name = "NAME=PATH", value_parser = field)]
    pub field: Vec<(String, String)>,

    /// The flags of a common job; those that you give yourself win
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = presets())]
    pub preset: Option<Preset>,

    /// Turns in each conversation: a number, a distribution, or `all` of a file's
    #[arg(long, value_name = "COUNT")]
    pub turns: Option<Turns>,

    /// The pause between an answer and the next turn, such as 2s or 1s..5s
    #[arg(long, value_name = "TIME", value_parser = think_time)]
    pub think_time: Option<(Nanos, Nanos)>,

    /// Cap each pause between the steps of a session
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub max_pause: Option<Duration>,

    /// Whose answers a session's history holds [default: recorded where an agent's log has them, else live]
    #[arg(long, value_name = "ANSWERS", value_parser = one_of::<Answers>(Answers::WORDS))]
    pub history: Option<Answers>,

    /// What synthetic text looks like [default: code for a coding agent's log, else prose]
    #[arg(long, value_name = "KIND", value_parser = one_of::<Filler>(Filler::WORDS))]
    pub filler: Option<Filler>,

    /// Put a shared prefix of this length before each prompt, on top of --input-tokens. A comma list runs each in turn
    #[arg(long, value_name = "N", value_delimiter = ',', aliases = ["random-prefix-len", "prefix-prompt-length"])]
    #[arg(value_parser = value_parser!(u32).range(..=i64::from(MAX_TOKENS)))]
    pub prefix_tokens: Vec<u32>,

    /// How many different prefixes there are [default: 1]
    #[arg(long, value_name = "N", alias = "num-prefix-prompts", value_parser = value_parser!(u32).range(1..))]
    pub prefix_groups: Option<u32>,

    /// The tokens that each of a trace's hash_ids stands for [default: 512; 16 for Bailian]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_TOKENS)))]
    pub block_tokens: Option<u32>,

    /// Open each of your own prompts with unique words, or change a few samples of each recording, so that
    /// no cache has seen it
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

    /// Inputs in each embeddings request. A comma list runs each in turn
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=65_536))]
    pub batch_size: Vec<u32>,

    /// Documents in each rerank request; --input-tokens sizes each of them [default: 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=65_536))]
    pub documents: Option<u32>,

    #[command(flatten)]
    pub agent: AgentFlags,
}

impl WorkloadFlags {
    /// The preset, with each flag that was given in place of its own value. No file is read.
    pub fn spec(&self) -> anyhow::Result<Spec> {
        let (preset, flags) = (self.unreplaced_preset(), self.clone());
        let or = |own: Vec<Lengths>, preset| if own.is_empty() { preset } else { own };
        let sized_images = flags.image_size.is_some() && flags.workload.is_none();
        let prefix_tokens = [flags.prefix_tokens, preset.prefix_tokens].concat();
        let has_prefix = prefix_tokens.iter().any(|&tokens| tokens > 0);
        ensure!(flags.cancel_after.is_none() || flags.cancel.is_some(), "--cancel-after needs --cancel");
        ensure!(flags.prefix_groups.is_none() || has_prefix, "--prefix-groups needs --prefix-tokens");
        let spec = Spec {
            source: (flags.audio.map(Source::Audio))
                .or(flags.workload.map(Source::File))
                .or(flags.prompt.map(Source::Prompt))
                .unwrap_or_default(),
            subset: flags.subset,
            split: flags.split,
            input_tokens: or(flags.input_tokens, preset.input_tokens),
            output_tokens: or(flags.output_tokens, preset.output_tokens),
            turns: flags.turns.or(preset.turns),
            think_time: flags.think_time.or(preset.think_time),
            shuffle: flags.shuffle,
            speed: flags.speed,
            window: flags.window,
            too_long: flags.too_long,
            adapters: flags.adapters.iter().map(|name| name.trim().to_owned()).collect(),
            prefix_tokens,
            prefix_groups: flags.prefix_groups.or(preset.prefix_groups),
            block_tokens: flags.block_tokens,
            cold: flags.cold,
            images: flags.images.unwrap_or(sized_images.into()),
            image_size: flags.image_size,
            cancel_share: flags.cancel.unwrap_or(0.0),
            cancel_after: flags.cancel_after,
            batch_size: flags.batch_size,
            documents: flags.documents,
            history: flags.history.or(preset.history),
            max_pause: flags.max_pause.map(Into::into),
            filler: flags.filler.or(preset.filler),
            fields: flags.field,
            agent: flags.agent.spec(preset.agent),
        };
        // Opening the workload checks this too, but cannot say which class of a mix is wrong.
        spec.check()?;
        Ok(spec)
    }

    /// The preset as the plain flags that it adds, to show before a run.
    pub fn preset_notice(&self) -> Option<String> {
        let flags = as_flags(&self.unreplaced_preset());
        let flags = if flags.is_empty() { "nothing that is not set already" } else { &flags };
        self.preset.map(|name| format!("--preset {name} stands for {flags}"))
    }

    /// Explains the wait for a dataset, before it begins.
    pub fn download_notice(&self) -> Option<String> {
        let path = self.workload.as_ref().filter(|&path| Source::File(path.clone()).is_dataset())?;
        Some(format!("fetching {}, unless it is cached", path.display()))
    }

    /// The preset, less what the user's flags replace.
    fn unreplaced_preset(&self) -> Spec {
        let mut preset = self.preset.map(Preset::spec).unwrap_or_default();
        let has_own_input = !self.input_tokens.is_empty() || self.prompt.is_some() || self.workload.is_some();
        preset.input_tokens.retain(|_| !has_own_input);
        preset.output_tokens.retain(|_| self.output_tokens.is_empty());
        preset.prefix_tokens.retain(|_| self.prefix_tokens.is_empty());
        preset.prefix_groups.take_if(|_| self.prefix_groups.is_some());
        preset.turns.take_if(|_| self.turns.is_some());
        preset.think_time.take_if(|_| self.think_time.is_some());
        preset.history.take_if(|_| self.history.is_some());
        preset.filler.take_if(|_| self.filler.is_some());
        self.agent.remove_replaced(&mut preset.agent);
        preset
    }
}

/// The flags that would set what `preset` sets.
fn as_flags(preset: &Spec) -> String {
    let time = |time: Nanos| humantime::format_duration(time.duration()).to_string().replace(' ', "");
    let flags = [
        preset.input_tokens.first().map(|lengths| format!("--input-tokens {lengths}")),
        preset.output_tokens.first().map(|lengths| format!("--output-tokens {lengths}")),
        preset.prefix_tokens.first().map(|tokens| format!("--prefix-tokens {tokens}")),
        preset.prefix_groups.map(|groups| format!("--prefix-groups {groups}")),
        preset.turns.as_ref().map(|turns| format!("--turns {turns}")),
        preset.think_time.map(|(low, high)| format!("--think-time {}..{}", time(low), time(high))),
        preset.history.map(|answers| format!("--history {answers}")),
        preset.filler.map(|filler| format!("--filler {filler}")),
    ];
    flags.into_iter().flatten().chain(super::agent::as_flags(&preset.agent)).collect::<Vec<_>>().join(" ")
}

/// Parses an enum of fixed words, and lists them in the help.
pub fn one_of<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = UnknownWord> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| word.parse::<T>())
}

fn presets() -> impl TypedValueParser<Value = Preset> {
    let choices =
        Preset::ALL.iter().map(|preset| PossibleValue::new(preset.as_str()).help(as_flags(&preset.spec())));
    PossibleValuesParser::new(choices).try_map(|word| word.parse::<Preset>())
}

fn field(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').map(|(name, path)| (name.trim().to_owned(), path.trim().to_owned()));
    pair.filter(|(name, path)| !name.is_empty() && !path.is_empty()).ok_or("expected NAME=PATH".into())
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
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct Alone {
        #[command(flatten)]
        flags: WorkloadFlags,
    }

    fn flags(line: &str) -> WorkloadFlags {
        Alone::try_parse_from(line.split(' ')).unwrap().flags
    }

    #[test]
    fn a_preset_is_exactly_the_flags_that_it_shows() {
        for name in Preset::ALL {
            let (preset, line) = (flags(&format!("--preset {name}")), as_flags(&name.spec()));
            assert_eq!(preset.spec().unwrap(), flags(&line).spec().unwrap());
            assert!(preset.preset_notice().unwrap().ends_with(&line));
        }
        let chat = "--input-tokens lognormal:120:150:max=1000 --output-tokens lognormal:250:180:max=1000 \
                    --prefix-tokens 200 --turns 1..4 --think-time 1s..5s";
        assert_eq!(as_flags(&Preset::Chat.spec()), chat);
    }

    #[test]
    fn any_flag_of_a_preset_can_be_replaced() {
        for name in Preset::ALL {
            for flag in as_flags(&name.spec()).split(' ').step_by(2) {
                let own = match flag {
                    "--think-time" | "--tool-time" => format!("{flag} 3s"),
                    "--tool-share" | "--sub-agents" => format!("{flag} 3%"),
                    "--history" => format!("{flag} live"),
                    "--filler" => format!("{flag} prose"),
                    _ => format!("{flag} 3"),
                };
                let both = flags(&format!("--preset {name} {own}"));
                let shown = as_flags(&both.unreplaced_preset());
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
