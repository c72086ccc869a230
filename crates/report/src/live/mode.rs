//! The ways of showing progress.

/// How much of the terminal the display takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Figures and charts over the whole terminal.
    Full,
    /// One line that is redrawn in place.
    Bar,
    /// A plain line every few seconds, for logs.
    Lines,
    /// Notices only.
    Quiet,
}
