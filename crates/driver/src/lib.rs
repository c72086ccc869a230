//! Sends the load and times the replies.
