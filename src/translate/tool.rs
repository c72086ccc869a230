//! What is known of a tool whose commands are translated.

use super::line::Line;
use super::translation::Translation;

pub struct Tool {
    /// Parts of the words by which it is started.
    pub names: &'static [&'static str],
    pub translate: fn(&mut Line, &mut Translation) -> anyhow::Result<()>,
    /// Its flags for what every run does anyway.
    pub needless: &'static [&'static str],
}
