//! Terminal tables, the live view, Markdown and HTML.
