//! Turns another benchmark tool's command line into the settings of a run that means the same. One file for each tool.

mod aiperf;
mod guidellm;
mod line;
mod sglang;
mod tool;
mod translation;
mod vllm;

use anyhow::Context;

use self::line::Line;
use self::tool::Tool;
pub use self::translation::Translation;

const TOOLS: [Tool; 4] = [sglang::TOOL, aiperf::TOOL, guidellm::TOOL, vllm::TOOL];

/// `words` is a whole command line. It may start with variables and a launcher such as `python -m`.
pub fn translate(words: &[String]) -> anyhow::Result<Translation> {
    let is_program = |word: &&String| !word.starts_with("--");
    let program: Vec<_> = words.iter().take_while(is_program).collect();
    // A path may hold another tool's name, as in `/opt/vllm/bin/aiperf`.
    let tool_of = |word: &String| {
        let name = word.rsplit('/').next().filter(|_| !word.contains('='))?;
        TOOLS.iter().find(|tool| tool.names.iter().any(|known| name.contains(known)))
    };
    let (position, tool) = (program.iter().enumerate().find_map(|(at, word)| Some((at, tool_of(word)?))))
        .context(
            "expected a command of `vllm bench serve`, SGLang's bench_serving, `aiperf profile` or GuideLLM",
        )?;
    let (mut line, mut translation) = (Line::parse(&words[position + 1..]), Translation::default());
    (tool.translate)(&mut line, &mut translation)?;
    translation.finish(&line, tool.needless);
    Ok(translation)
}
