//! The checks by which an engine is identified.

use super::page::Page;

/// One observable fact about a server that points to an engine.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Signature {
    /// Every listed model has this `owned_by`.
    OwnedBy(&'static str),
    /// Every listed model has this `created` time.
    CreatedAt(u64),
    /// Some reply has the header with this name, and its value starts with this prefix.
    Header(&'static str, &'static str),
    /// The page has a value at this JSON pointer.
    HasField(Page, &'static str),
    /// The value at this JSON pointer is this text.
    FieldEquals(Page, &'static str, &'static str),
    /// The page is not HTML. This rules out web applications that answer every route with their front page.
    NotHtml(Page),
}
